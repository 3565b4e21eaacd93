#include "vmm/linux/cpu_times.h"

#include "vmm/base/error.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/variables.h"

#define FLAG_IDLE_ACTIVE 0x4 /* TS_FLAG_IDLE_ACTIVE, a macro */
#define PRIORITY_OF_NICE_0 120
#define STATISTICS_MOST_BYTES 512

static bool find_kinds(const struct kernel *kernel, struct cpu_time_fields *out)
{
	static const char *const names[CPU_STALLED] = {
		[CPU_USER] = "CPUTIME_USER",	   [CPU_NICE] = "CPUTIME_NICE",
		[CPU_SYSTEM] = "CPUTIME_SYSTEM",   [CPU_IRQ] = "CPUTIME_IRQ",
		[CPU_SOFTIRQ] = "CPUTIME_SOFTIRQ", [CPU_STEAL] = "CPUTIME_STEAL",
		[CPU_IOWAIT] = "CPUTIME_IOWAIT",   [CPU_IDLE] = "CPUTIME_IDLE",
	};
	struct field all = field_find(kernel, "kernel_cpustat", "cpustat");
	struct type type;
	int64_t index;

	if (!field_fits(all, STATISTICS_MOST_BYTES) ||
	    !type_find(kernel, "enum cpu_usage_stat", &type))
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (!enumerator_of(type, names[i], &index) || (uint64_t)index >= all.size / 8)
			return false;
		out->kinds[i] = (struct field){ all.offset + 8 * index, 8 };
	}
	return true;
}

/* Newer kernels have this in the statistics, older ones in the state of the tick. */
static int find_sleep(const struct kernel *kernel, struct cpu_time_fields *out)
{
	struct member flag;

	out->asleep = field_find(kernel, "kernel_cpustat", "idle_elapse");
	out->asleep_since = field_find(kernel, "kernel_cpustat", "idle_entrytime");
	out->asleep_mask = 1;
	if (out->asleep.size) {
		out->sleep = out->statistics;
		return 0;
	}
	if (!core_symbol(kernel, "tick_nohz_idle_enter"))
		return 0;
	out->asleep_since = field_find(kernel, "tick_sched", "idle_entrytime");
	out->idle_sum = field_find(kernel, "tick_sched", "idle_sleeptime");
	out->iowait_sum = field_find(kernel, "tick_sched", "iowait_sleeptime");
	out->asleep = field_find(kernel, "tick_sched", "flags");
	out->asleep_mask = FLAG_IDLE_ACTIVE;
	if (!struct_member(kernel, "tick_sched", "idle_active", &flag)) {
		out->asleep = (struct field){ flag.offset, flag.size };
		out->asleep_mask = 1ULL << flag.bit_offset % 64;
	}
	if (!out->asleep.size || !out->asleep_since.size || !out->idle_sum.size)
		return error_of(ERROR_UNSUPPORTED, "the guest counts idle time in no known way");
	out->sleep = variable_find(kernel, VARIABLE_TICK_STATE);
	return out->sleep ? 0 : -1;
}

static void find_modes(const struct kernel *kernel, struct cpu_time_fields *out)
{
	struct type type;

	if (!type_find(kernel, "enum vtime_state", &type) ||
	    !enumerator_of(type, "VTIME_SYS", &out->mode_system))
		return;
	out->mode = field_find(kernel, "task_struct", "vtime.state");
	out->mode_since = field_find(kernel, "task_struct", "vtime.starttime");
	out->user_pending = field_find(kernel, "task_struct", "vtime.utime");
	out->system_pending = field_find(kernel, "task_struct", "vtime.stime");
	out->priority = field_find(kernel, "task_struct", "static_prio");
}

int cpu_time_fields_find(const struct kernel *kernel, struct cpu_time_fields *out)
{
	*out = (struct cpu_time_fields){ 0 };
	if (!per_cpu_find(kernel, "kernel_cpustat", "", &out->statistics) ||
	    !find_kinds(kernel, out))
		return error_of(ERROR_UNSUPPORTED, "the guest counts CPU time in no known way");
	find_modes(kernel, out);
	return find_sleep(kernel, out);
}

static uint64_t time_since(uint64_t then, uint64_t now)
{
	return now > then ? now - then : 0;
}

static void add_sleep(struct reader *reader, const struct cpu_time_fields *fields,
		      const struct runqueue *queue, uint64_t now, struct cpu_times *out)
{
	gva_t sleep = queue->base + fields->sleep;

	if (fields->idle_sum.size) {
		out->ns[CPU_IDLE] = reader_field(reader, sleep, fields->idle_sum);
		out->ns[CPU_IOWAIT] = reader_field(reader, sleep, fields->iowait_sum);
	}
	if (reader_field(reader, sleep, fields->asleep) & fields->asleep_mask)
		out->ns[queue->awaits_io ? CPU_IOWAIT : CPU_IDLE] +=
			time_since(reader_field(reader, sleep, fields->asleep_since), now);
}

/* The modes after VTIME_SYS are user space and a nested guest, which counts as user time. */
static void add_tickless_work(struct reader *reader, const struct cpu_time_fields *fields,
			      gva_t task, uint64_t now, struct cpu_times *out)
{
	int64_t mode = (int64_t)reader_field(reader, task, fields->mode);

	if (mode < fields->mode_system)
		return;

	bool is_nice = reader_field(reader, task, fields->priority) > PRIORITY_OF_NICE_0;
	enum cpu_kind user = is_nice ? CPU_NICE : CPU_USER;

	out->ns[user] += reader_field(reader, task, fields->user_pending);
	out->ns[CPU_SYSTEM] += reader_field(reader, task, fields->system_pending);
	out->ns[mode == fields->mode_system ? CPU_SYSTEM : user] +=
		time_since(reader_field(reader, task, fields->mode_since), now);
}

int cpu_times_read(struct reader *reader, const struct cpu_time_fields *fields,
		   const struct runqueues *queues, unsigned int cpu, uint64_t now,
		   struct cpu_times *out)
{
	const struct runqueue *queue = &queues->cpus.items[cpu];
	uint8_t copy[STATISTICS_MOST_BYTES];
	size_t size = 0;

	*out = (struct cpu_times){ 0 };
	for (size_t i = 0; i < ARRAY_SIZE(fields->kinds); i++)
		size = MAX(size, fields->kinds[i].offset + fields->kinds[i].size);
	if (reader_read(reader, queue->base + fields->statistics, copy, size))
		return error_context("cannot read the times of CPU %u", cpu);
	for (size_t i = 0; i < ARRAY_SIZE(fields->kinds); i++)
		out->ns[i] = field_get(copy, fields->kinds[i]);
	if (fields->sleep)
		add_sleep(reader, fields, queue, now, out);
	if (fields->mode.size)
		add_tickless_work(reader, fields, queue->current, queues->now, out);
	return 0;
}
