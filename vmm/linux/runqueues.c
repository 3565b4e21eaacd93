#include "vmm/linux/runqueues.h"

#include "vmm/base/error.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/variables.h"

int runqueues_find(const struct kernel *kernel, struct runqueues *out)
{
	out->current = field_find(kernel, "rq", "curr");
	out->idle = field_find(kernel, "rq", "idle");
	out->clock = field_find(kernel, "rq", "clock");
	out->task_clock = field_find(kernel, "rq", "clock_task");
	out->runnable = field_find(kernel, "rq", "nr_running");
	out->awaiting_io = field_find(kernel, "rq", "nr_iowait");
	if (!out->current.size || !out->idle.size || !out->clock.size || !out->task_clock.size ||
	    !out->runnable.size || !out->awaiting_io.size)
		return error_of(ERROR_UNSUPPORTED, "the guest's runqueues are in no known form");
	out->variable = variable_find(kernel, VARIABLE_RUNQUEUES);
	return out->variable ? 0 : -1;
}

bool runqueues_is_online(struct reader *reader, unsigned int cpu)
{
	gva_t mask = core_symbol(reader->kernel, "__cpu_online_mask");
	uint8_t bits;

	return !mask || reader_read(reader, mask + cpu / 8, &bits, 1) || bits >> cpu % 8 & 1;
}

/* A guest may have room for hundreds of CPUs that it has never had. */
static struct runqueue read_one(struct reader *reader, const struct runqueues *queues,
				unsigned int cpu)
{
	gva_t bases = core_symbol(reader->kernel, "__per_cpu_offset");
	gva_t base =
		reader_field(reader, bases, (struct field){ cpu * sizeof(base), sizeof(base) });
	gva_t queue = base + queues->variable;
	uint64_t clock = reader_field(reader, queue, queues->clock);
	bool online = runqueues_is_online(reader, cpu);

	if (!online && !clock)
		return (struct runqueue){ .base = base };

	gva_t current = reader_field(reader, queue, queues->current);

	return (struct runqueue){
		.base = base,
		.current = current,
		.clock = clock,
		.online = online,
		.task_clock = reader_field(reader, queue, queues->task_clock),
		.runnable = reader_field(reader, queue, queues->runnable),
		.idle = current == reader_field(reader, queue, queues->idle),
		.awaits_io = (int32_t)reader_field(reader, queue, queues->awaiting_io) > 0,
	};
}

int runqueues_read(struct reader *reader, struct runqueues *queues)
{
	const struct kernel *kernel = reader->kernel;
	int count = cpus_possible(kernel);

	queues->cpus.count = queues->now = 0;
	if (count < 0 || vector_reserve(&queues->cpus, count))
		return -1;
	for (int cpu = 0; cpu < count; cpu++) {
		struct runqueue *queue = &queues->cpus.items[cpu];

		*queue = read_one(reader, queues, cpu);
		if (queue->online && !queue->current)
			return error_set("cannot read the runqueue of CPU %d", cpu);
		queues->now = MAX(queues->now, queue->clock);
	}
	queues->cpus.count = count;
	return 0;
}

void runqueues_free(struct runqueues *queues)
{
	free(queues->cpus.items);
}

bool runqueues_are_idle(const struct kernel *kernel)
{
	struct reader reader = { .kernel = kernel };
	struct runqueues queues = { 0 };
	bool idle = !runqueues_find(kernel, &queues) && !runqueues_read(&reader, &queues);

	for (size_t i = 0; idle && i < queues.cpus.count; i++)
		idle = queues.cpus.items[i].idle || !queues.cpus.items[i].online;
	runqueues_free(&queues);
	return idle;
}

int64_t runqueue_time_since(const struct runqueue *queue, uint64_t now, const struct task *task)
{
	/* It may have run since the clocks were read. */
	return MAX((int64_t)(queue->task_clock + (now - queue->clock) - task->ran_at), 0);
}

/*
 * A task may stay queued for a moment after it blocks. If the scheduler moves it then, it clears
 * `ran_at` and notes when the task joined its new queue. SysRq-N clears `ran_at` and notes nothing.
 */
static int64_t time_since_move(const struct kernel *kernel, gva_t task, uint64_t now)
{
	uint64_t moved = member_read(kernel, task, "task_struct", "sched_info.last_queued");

	return moved ? MAX((int64_t)(now - moved), 0) : -1;
}

int64_t runqueues_time_off_cpu(const struct kernel *kernel, const struct runqueues *queues,
			       const struct task *task)
{
	if (task->state == 'R' || task->cpu >= queues->cpus.count)
		return -1;
	if (!task->ran_at)
		return time_since_move(kernel, task->address, queues->now);
	return runqueue_time_since(&queues->cpus.items[task->cpu], queues->now, task);
}
