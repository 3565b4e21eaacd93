#include "vmm/linux/task_fields.h"

#include "vmm/base/error.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/tasks.h"

struct field task_field(const struct kernel *kernel, const char *path, const char *older)
{
	struct field field = field_find(kernel, "task_struct", path);

	return field.size || !older ? field : field_find(kernel, "task_struct", older);
}

static uint64_t task_span(const struct task_fields *task)
{
	const struct field fields[] = {
		task->tid,     task->pid,	 task->comm,	 task->stack,	task->flags,
		task->state,   task->exit_state, task->on_cpu,	 task->cpu,	task->parent,
		task->cred,    task->start_time, task->mm,	 task->signal,	task->thread_node,
		task->runtime, task->ran_at,	 task->handlers, task->cgroups, task->ids
	};
	uint64_t span = 0;

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		span = MAX(span, (uint64_t)fields[i].offset + fields[i].size);
	return span;
}

struct task_fields *task_fields_find(const struct kernel *kernel)
{
	struct task_fields *fields = allocate(1, sizeof(*fields));

	if (!fields)
		return NULL;
	*fields = (struct task_fields){
		.tid = task_field(kernel, "pid", NULL),
		.pid = task_field(kernel, "tgid", NULL),
		.comm = task_field(kernel, "comm", NULL),
		.stack = task_field(kernel, "stack", NULL),
		.flags = task_field(kernel, "flags", NULL),
		.state = task_field(kernel, "__state", "state"),
		.exit_state = task_field(kernel, "exit_state", NULL),
		.on_cpu = task_field(kernel, "on_cpu", NULL),
		.cpu = task_field(kernel, "cpu", "thread_info.cpu"),
		.parent = task_field(kernel, "real_parent", NULL),
		.cred = task_field(kernel, "real_cred", NULL),
		.mm = task_field(kernel, "mm", NULL),
		.tasks = task_field(kernel, "tasks", NULL),
		.signal = task_field(kernel, "signal", NULL),
		.thread_node = task_field(kernel, "thread_node", NULL),
		.start_time = task_field(kernel, "start_time", NULL),
		.canary = task_field(kernel, "stack_canary", NULL),
		.kthread = task_field(kernel, "worker_private", "set_child_tid"),
		.voluntary_switches = task_field(kernel, "nvcsw", NULL),
		.forced_switches = task_field(kernel, "nivcsw", NULL),
		.runtime = task_field(kernel, "se.sum_exec_runtime", NULL),
		.ran_at = task_field(kernel, "se.exec_start", NULL),
		.handlers = task_field(kernel, "sighand", NULL),
		.cgroups = task_field(kernel, "cgroups", NULL),
		.ids = task_field(kernel, "thread_pid", NULL),
		.uid = field_find(kernel, "cred", "euid"),
		.pgd = field_find(kernel, "mm_struct", "pgd"),
		.thread_head = field_find(kernel, "signal_struct", "thread_head"),
		.init_task = core_symbol(kernel, "init_task"),
	};
	fields->span = task_span(fields);
	if (fields->span > TASK_MAX_SPAN || !fields->tid.size || !fields->pid.size ||
	    fields->comm.size < TASK_COMM_SIZE || !fields->stack.size || !fields->tasks.size ||
	    !fields->mm.size || !fields->pgd.size) {
		error_of(ERROR_UNSUPPORTED, "the guest's task_struct is in no known form");
		free(fields);
		return NULL;
	}
	return fields;
}
