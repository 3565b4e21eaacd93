#include "vmm/linux/task_names.h"

#include "vmm/linux/parts.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/task_fields.h"

#define FLAG_WORKER 0x20 /* PF_WQ_WORKER */

static void use_full_name(const struct kernel *kernel, gva_t thread, char name[TASK_NAME_SIZE])
{
	gva_t address = member_read(kernel, thread, "kthread", "full_name");
	char full[TASK_NAME_SIZE];

	if (address && kernel_read_string(kernel, 0, address, full, sizeof(full)) > 0)
		memcpy(name, full, sizeof(full));
}

/* "+events" while it works for that queue, and "-events" afterwards. */
static void append_last_work(const struct kernel *kernel, gva_t worker, char name[TASK_NAME_SIZE])
{
	struct field description = field_find(kernel, "worker", "desc");
	size_t length = strlen(name);
	char *text = name + length + 1;

	if (length + 1 < TASK_NAME_SIZE && member_read(kernel, worker, "worker", "pool") &&
	    kernel_read_string(kernel, 0, worker + description.offset, text,
			       MIN(description.size, TASK_NAME_SIZE - length - 1)) > 0)
		name[length] = member_read(kernel, worker, "worker", "current_work") ? '+' : '-';
}

void kernel_thread_name(const struct kernel *kernel, gva_t task, uint64_t flags,
			char name[TASK_NAME_SIZE])
{
	gva_t thread = field_read(kernel, task, kernel->task->kthread);
	bool is_worker = flags & FLAG_WORKER;

	/* Before it had this function, /proc began a worker's name with the short one. */
	if (!is_worker || core_symbol(kernel, "format_worker_id"))
		use_full_name(kernel, thread, name);
	if (is_worker)
		append_last_work(kernel, member_read(kernel, thread, "kthread", "data"), name);
}
