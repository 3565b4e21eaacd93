#include "vmm/linux/tasks.h"

#include <inttypes.h>

#include "vmm/base/error.h"
#include "vmm/linux/live_list.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/task_fields.h"
#include "vmm/linux/task_names.h"

#define MAX_TASKS (1U << 20)
#define READ_ATTEMPTS 4

/* Macros of linux/sched.h, which BTF lacks. state_letter() follows its task_state_index(). */
#define FLAG_KERNEL_THREAD 0x00200000 /* PF_KTHREAD */
#define STATE_REPORTED 0x7f /* TASK_REPORT */
#define STATE_UNINTERRUPTIBLE 0x2
#define STATE_IDLE (STATE_UNINTERRUPTIBLE | 0x400) /* with TASK_NOLOAD */
/* TASK_RTLOCK_WAIT, on a sleeping spinlock, and TASK_FROZEN. */
#define STATE_SHOWN_AS_UNINTERRUPTIBLE (0x1000 | 0x8000)

struct task_walk {
	struct reader reader;
	struct live_walk processes;
	struct live_walk threads; /* of the last process */
	enum {
		AT_PROCESS,
		AT_THREAD
	} next;
	bool brief;
	struct tasks *out;
};

static char state_letter(uint64_t state, uint64_t exit_state)
{
	uint32_t reported = (state | exit_state) & STATE_REPORTED;

	if ((state & STATE_IDLE) == STATE_IDLE)
		return 'I';
	if (state & STATE_SHOWN_AS_UNINTERRUPTIBLE)
		return 'D';
	return "RSDTtXZP"[reported ? 32 - __builtin_clz(reported) : 0];
}

/* A field of what the task points to. That may be freed as soon as the task points elsewhere. */
static uint64_t field_behind(struct reader *reader, gva_t task, gva_t object, struct field pointer,
			     struct field field)
{
	for (int attempt = 1;; attempt++) {
		uint64_t value = reader_field(reader, object, field);
		gva_t now = reader_field(reader, task, pointer);

		if (now == object || attempt == READ_ATTEMPTS)
			return value;
		object = now;
	}
}

/* Both links of a list's only member lead to the head. */
static bool is_only_member(const uint8_t *copy, struct field node)
{
	return node.size == 2 * sizeof(gva_t) &&
	       !memcmp(copy + node.offset, copy + node.offset + sizeof(gva_t), sizeof(gva_t));
}

/* list_del_rcu() leaves a poison, which is no aligned address, in the link back. */
static bool is_unlisted(const uint8_t *copy, struct field node)
{
	return node.size == 2 * sizeof(gva_t) &&
	       number_at(copy + node.offset + sizeof(gva_t), sizeof(gva_t)) % sizeof(gva_t);
}

int task_glimpse(struct reader *reader, gva_t address, struct task *out)
{
	const struct task_fields *fields = reader->kernel->task;
	uint8_t copy[TASK_MAX_SPAN];

	if (reader_read(reader, address, copy, fields->span))
		return error_context("cannot read the task at 0x%" PRIx64, address);
	*out = (struct task){
		.address = address,
		.stack = field_get(copy, fields->stack),
		.mm = field_get(copy, fields->mm),
		.signal = field_get(copy, fields->signal),
		.parent = field_get(copy, fields->parent),
		.cred = field_get(copy, fields->cred),
		.cgroups = field_get(copy, fields->cgroups),
		.ids = field_get(copy, fields->ids),
		.start_time = field_get(copy, fields->start_time),
		.cpu_ns = field_get(copy, fields->runtime),
		.ran_at = field_get(copy, fields->ran_at),
		.pid = (int32_t)field_get(copy, fields->pid),
		.tid = (int32_t)field_get(copy, fields->tid),
		.flags = field_get(copy, fields->flags),
		.cpu = field_get(copy, fields->cpu),
		.state = state_letter(field_get(copy, fields->state),
				      field_get(copy, fields->exit_state)),
		.kernel_thread = field_get(copy, fields->flags) & FLAG_KERNEL_THREAD,
		.on_cpu = field_get(copy, fields->on_cpu),
		.alone = is_only_member(copy, fields->thread_node),
		.released = is_unlisted(copy, fields->thread_node) ||
			    (fields->handlers.size && !field_get(copy, fields->handlers)),
	};
	memcpy(out->comm, copy + fields->comm.offset, TASK_COMM_SIZE);
	return 0;
}

void task_complete(struct reader *reader, struct task *task)
{
	const struct task_fields *fields = reader->kernel->task;

	task->ppid = (int32_t)field_behind(reader, task->address, task->parent, fields->parent,
					   fields->pid);
	task->uid = field_behind(reader, task->address, task->cred, fields->cred, fields->uid);
	if (task->kernel_thread)
		kernel_thread_name(reader->kernel, task->address, task->flags, task->comm);
}

int task_read_through(struct reader *reader, gva_t address, struct task *out)
{
	if (task_glimpse(reader, address, out))
		return -1;
	task_complete(reader, out);
	return 0;
}

/* A thread that calls execve takes over the id and the start time of its group's leader. */
bool task_is_same(const struct task *earlier, const struct task *now)
{
	if (now->tid == earlier->tid)
		return now->start_time == earlier->start_time;
	return now->tid == earlier->pid && now->pid == earlier->pid;
}

int task_read(const struct kernel *kernel, gva_t address, struct task *out)
{
	return task_read_through(&(struct reader){ .kernel = kernel }, address, out);
}

static void start_list(struct task_walk *walk, struct live_walk *of, gva_t head, struct field node)
{
	const struct task_fields *fields = walk->reader.kernel->task;
	const struct live_list list = {
		.head = head,
		.node = node.offset,
		.number = fields->tid,
		.birth = fields->start_time,
		.limit = MAX_TASKS,
		.collected = &walk->out->list.count,
	};

	live_walk_start(of, &walk->reader, list);
}

static int add_task(struct task_walk *walk, struct task *task)
{
	if (walk->out->list.count == MAX_TASKS)
		return error_set("the guest has more than %u tasks", MAX_TASKS);
	if (!walk->brief)
		task_complete(&walk->reader, task);
	return vector_push(&walk->out->list, *task);
}

static int add_thread(struct task_walk *walk, gva_t address)
{
	struct task task;

	return task_glimpse(&walk->reader, address, &task) ?: add_task(walk, &task);
}

/* A leader stays on the list, and keeps the head of its threads, until the last of them ends. */
static int enter_process(struct task_walk *walk, gva_t address)
{
	const struct task_fields *fields = walk->reader.kernel->task;
	struct task leader;

	reader_meet_slab(&walk->reader, address);
	if (task_glimpse(&walk->reader, address, &leader))
		return live_walk_excuse(&walk->processes);
	if (leader.alone)
		return add_task(walk, &leader);
	start_list(walk, &walk->threads, leader.signal + fields->thread_head.offset,
		   fields->thread_node);
	walk->next = AT_THREAD;
	return 0;
}

static int step_in_process(struct task_walk *walk)
{
	gva_t thread;
	int found = live_walk_next(&walk->threads, &thread);

	if (found > 0 && (!add_thread(walk, thread) || !live_walk_excuse(&walk->threads)))
		return 0;
	walk->next = AT_PROCESS;
	return found ? live_walk_excuse(&walk->processes) : 0;
}

static int task_compare(const void *a, const void *b)
{
	const struct task *left = a, *right = b;

	return order_of(left->pid, right->pid) ?: order_of(left->tid, right->tid);
}

/* In execve, de_thread() gives a thread its leader's id, which the walk may have met already. */
static void tasks_sort(struct tasks *tasks)
{
	struct task *items = tasks->list.items;
	size_t kept = 0;

	if (tasks->list.count)
		qsort(items, tasks->list.count, sizeof(*items), task_compare);
	for (size_t i = 0; i < tasks->list.count; i++) {
		if (!kept || task_compare(&items[kept - 1], &items[i]))
			items[kept++] = items[i];
	}
	tasks->list.count = kept;
}

struct task_walk *task_walk_open(const struct kernel *kernel, struct tasks *out)
{
	struct task_walk *walk = allocate(1, sizeof(*walk));

	if (!walk)
		return NULL;
	walk->reader.kernel = kernel;
	walk->out = out;
	out->list.count = 0;
	start_list(walk, &walk->processes, kernel->task->init_task + kernel->task->tasks.offset,
		   kernel->task->tasks);
	return walk;
}

struct task_walk *task_walk_open_brief(const struct kernel *kernel, struct tasks *out)
{
	struct task_walk *walk = task_walk_open(kernel, out);

	if (walk)
		walk->brief = true;
	return walk;
}

enum progress task_walk_step(struct task_walk *walk)
{
	gva_t leader = 0;
	int found = walk->next == AT_PROCESS ? live_walk_next(&walk->processes, &leader) : 1;

	if (!found) {
		tasks_sort(walk->out);
		return PROGRESS_DONE;
	}
	if (found < 0 ||
	    (walk->next == AT_PROCESS ? enter_process(walk, leader) : step_in_process(walk)))
		return error_context("cannot list the guest's tasks");
	return PROGRESS_MORE;
}

void task_walk_close(struct task_walk *walk)
{
	if (!walk)
		return;
	live_walk_free(&walk->processes);
	live_walk_free(&walk->threads);
	free(walk);
}

/* A thread group's leader is its own leader. */
static bool is_task(const struct kernel *kernel, gva_t task)
{
	struct field leader = field_find(kernel, "task_struct", "group_leader");
	gva_t first = address_is_kernel(task) ? field_read(kernel, task, leader) : 0;

	return first && field_read(kernel, first, leader) == first;
}

/* From the value of a register that would hold the CPU's per-CPU offset. */
static gva_t task_of_cpu_base(const struct kernel *kernel, uint64_t base)
{
	uint64_t variable;

	if (per_cpu_find(kernel, "current_task", "current_task", &variable) ||
	    per_cpu_find(kernel, "__entry_task", "", &variable))
		return kernel_number(kernel, base + variable, 8);
	return 0;
}

gva_t task_of_cpu(const struct kernel *kernel, unsigned int cpu)
{
	gva_t offsets = core_symbol(kernel, "__per_cpu_offset");
	uint64_t base = per_cpu_base(kernel, cpu), queue;
	gva_t task = task_of_cpu_base(kernel, base);

	if (!task && per_cpu_find(kernel, "runqueues", "", &queue))
		task = member_read(kernel, base + queue, "rq", "curr");
	return offsets && is_task(kernel, task) ? task : 0;
}

int task_of_vcpu(const struct kernel *kernel, const struct vcpu_registers *registers, gva_t *out)
{
	/*
	 * On the way into and out of the kernel, the register is still or already the user's: x86's
	 * GS base around swapgs, arm64's sp_el0, and riscv64's tp around its swap with sscratch.
	 */
	uint64_t values[] = { registers->user ? 0 : registers->task, registers->task_swapped };
	enum arch_id id = kernel_arch(kernel)->id;
	struct page_tables unused[PAGING_MAX_CANDIDATES];
	bool started = kernel_arch(kernel)->paging->candidates(registers, unused);

	for (size_t i = registers->user; started && i < ARRAY_SIZE(values); i++) {
		bool is_base = id == ARCH_X86_64 || (id == ARCH_ARM64 && i == 1);

		*out = is_base ? task_of_cpu_base(kernel, values[i]) : values[i];
		if (is_task(kernel, *out))
			return 0;
	}
	return error_of(ERROR_NOT_FOUND, "the vCPU runs no task of the kernel");
}
