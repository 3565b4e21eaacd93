#include "vmm/linux/lock_holder.h"

/* Macros of linux/hung_task.h and kernel/locking/, which BTF lacks. */
#define BLOCKER_KIND 3
#define BLOCKER_MUTEX 0
#define BLOCKER_COUNTING_SEMAPHORE 1
#define OWNER_FLAGS 7
#define OWNED_BY_READERS 1

void lock_fields_find(const struct kernel *kernel, struct lock_fields *out)
{
	out->blocker = field_find(kernel, "task_struct", "blocker");
	out->mutex_owner = field_find(kernel, "mutex", "owner");
	out->semaphore_owner = field_find(kernel, "rw_semaphore", "owner");
}

/* Readers leave only a hint, of one that may long have gone. */
static gva_t owner_of(struct reader *reader, const struct lock_fields *fields, uint64_t blocker)
{
	uint64_t kind = blocker & BLOCKER_KIND;
	uint64_t owner =
		reader_field(reader, blocker - kind,
			     kind == BLOCKER_MUTEX ? fields->mutex_owner : fields->semaphore_owner);

	if (kind == BLOCKER_COUNTING_SEMAPHORE ||
	    (kind != BLOCKER_MUTEX && owner & OWNED_BY_READERS))
		return 0;
	return owner & ~(uint64_t)OWNER_FLAGS;
}

struct lock_holder lock_holder_read(struct reader *reader, const struct lock_fields *fields,
				    const struct task *task)
{
	uint64_t blocker = fields->blocker.size && task->state == 'D' ?
				   reader_field(reader, task->address, fields->blocker) :
				   0;
	gva_t owner = blocker ? owner_of(reader, fields, blocker) : 0;
	struct lock_holder holder = { 0 };
	struct task found;

	if (owner && !task_glimpse(reader, owner, &found) && !found.released &&
	    owner_of(reader, fields, blocker) == owner) {
		holder.tid = found.tid;
		memcpy(holder.comm, found.comm, TASK_COMM_SIZE);
	}
	return holder;
}
