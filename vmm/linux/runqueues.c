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

static struct runqueue read_one(struct reader *reader, const struct runqueues *queues, gva_t base)
{
	gva_t queue = base + queues->variable;
	gva_t current = reader_field(reader, queue, queues->current);

	return (struct runqueue){
		.base = base,
		.current = current,
		.clock = reader_field(reader, queue, queues->clock),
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

		*queue = read_one(reader, queues, per_cpu_base(kernel, cpu));
		queue->online = !cpu_is_offline(kernel, cpu);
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

int64_t runqueues_time_off_cpu(const struct runqueues *queues, const struct task *task)
{
	if (task->state == 'R' || !task->ran_at || task->cpu >= queues->cpus.count)
		return -1;

	const struct runqueue *queue = &queues->cpus.items[task->cpu];
	uint64_t now = queue->task_clock + (queues->now - queue->clock);

	/* It may have run since the clocks were read. */
	return MAX((int64_t)(now - task->ran_at), 0);
}
