/*
 * A guest sets its clock only while one of its CPUs is awake. So that clock measures an interval
 * only if the guest was busy at both ends, and the host's does otherwise.
 */
#include "vmm/linux/sampler.h"

#include <stdio.h>

#include "vmm/base/error.h"

/* Ten ticks of the slowest kernel. */
#define SHORTEST_STALL_NS (100 * NS_PER_MS)

struct sampler {
	const struct kernel *kernel;
	struct vitals_reader *reader;
	struct sample samples[2];
	struct sample *latest;
	struct sample *next; /* NULL between two samples */
};

static uint64_t growth(uint64_t before, uint64_t after)
{
	return after > before ? after - before : 0;
}

static bool is_awake(const struct vitals *vitals)
{
	for (size_t i = 0; vitals_have(vitals, VITAL_CLOCK) && i < vitals->cpus.count; i++) {
		if (vitals->cpus.items[i].queue.online && !vitals->cpus.items[i].queue.idle)
			return true;
	}
	return false;
}

/* 0 if the guest's clock cannot tell. It may also have stopped, as in a hang. */
static uint64_t interval_by_guest(const struct sample *before, const struct sample *now)
{
	if (before->held || now->held || !is_awake(&before->vitals) || !is_awake(&now->vitals))
		return 0;
	return growth(before->vitals.monotonic, now->vitals.monotonic);
}

/* Where the guest's clock has lagged, all that a CPU was not busy with has been sleep. */
static void settle_sleep(struct cpu_times *spent, const struct runqueue *queue, uint64_t rest,
			 bool clock_is_good)
{
	uint64_t *idle = &spent->ns[CPU_IDLE], *iowait = &spent->ns[CPU_IOWAIT];
	double slept = (double)*idle + (double)*iowait;

	if (slept ? clock_is_good && slept <= (double)rest : !queue->idle)
		return;
	if (slept)
		*iowait = (uint64_t)((double)rest * ((double)*iowait / slept));
	else if (queue->awaits_io)
		*iowait = rest;
	*idle = growth(*iowait, rest);
}

static struct cpu_times time_spent(const struct cpu_vitals *before, const struct cpu_vitals *now,
				   uint64_t interval, bool clock_is_good)
{
	struct cpu_times spent = { 0 };
	uint64_t busy = 0;

	for (size_t kind = 0; kind < CPU_STALLED; kind++) {
		spent.ns[kind] = growth(before->times.ns[kind], now->times.ns[kind]);
		busy += kind < CPU_IOWAIT ? spent.ns[kind] : 0;
	}
	settle_sleep(&spent, &now->queue, growth(busy, interval), clock_is_good);
	if (!busy && !spent.ns[CPU_IDLE] && !spent.ns[CPU_IOWAIT] && !before->queue.idle &&
	    interval >= SHORTEST_STALL_NS)
		spent.ns[CPU_STALLED] = interval;
	return spent;
}

static struct cpu_shares shares_of(const double *amounts)
{
	struct cpu_shares shares = { 0 };
	double total = 0;

	for (size_t kind = 0; kind < CPU_KINDS; kind++)
		total += amounts[kind];
	shares.known = total > 0;
	for (size_t kind = 0; shares.known && kind < CPU_KINDS; kind++)
		shares.percent[kind] = 100 * amounts[kind] / total;
	return shares;
}

/* Every CPU weighs the same, however many ticks its host has made it miss. */
static void share_cpus(const struct sample *before, struct sample *now, bool clock_is_good)
{
	double sums[CPU_KINDS] = { 0 }, amounts[CPU_KINDS];

	for (size_t i = 0; i < MIN(now->cpus.count, before->vitals.cpus.count); i++) {
		const struct cpu_vitals *old = &before->vitals.cpus.items[i];
		const struct cpu_vitals *new = &now->vitals.cpus.items[i];
		struct cpu_times spent = time_spent(old, new, now->interval, clock_is_good);

		if (!old->queue.online || !new->queue.online)
			continue;
		for (size_t kind = 0; kind < CPU_KINDS; kind++)
			amounts[kind] = (double)spent.ns[kind];
		now->cpus.items[i] = shares_of(amounts);
		for (size_t kind = 0; kind < CPU_KINDS; kind++)
			sums[kind] += now->cpus.items[i].percent[kind];
	}
	now->all_cpus = shares_of(sums);
}

/*
 * A process that the sample before did not have has used all its time since. `pace` is how fast the
 * guest's clock has run against the host's, by which each row was read.
 */
static void share_process(const struct sample *before, const struct sample *now, double pace,
			  struct task_row *row)
{
	const struct task_row *old = task_table_find(&before->processes, &row->task);
	double interval =
		old ? pace * (double)(row->read_at - old->read_at) : (double)now->interval;
	uint64_t used = growth(old ? old->process_ns + old->uncounted_ns : 0,
			       row->process_ns + row->uncounted_ns);
	bool has_had_threads = (uint64_t)row->process_ns != row->task.cpu_ns;
	size_t cpus = has_had_threads ? vitals_cpus_online(&now->vitals) ?: row->threads : 1;

	if (row->process_ns >= 0 && !before->tasks_problem[0] && interval > 0)
		row->cpu_percent = MIN(100 * (double)used / interval, 100 * (double)cpus);
}

/* A nohz_full CPU has its task's time counted once a second, and a stalled one never. */
static void add_uncounted_time(struct sample *sample)
{
	const struct vitals *vitals = &sample->vitals;

	for (size_t i = 0; i < sample->processes.on_cpus.count; i++) {
		const struct task *task = &sample->processes.on_cpus.items[i];
		struct task_row *row = task_table_row(&sample->processes, task->pid);

		if (row && task->cpu < vitals->cpus.count &&
		    vitals->cpus.items[task->cpu].queue.online &&
		    vitals->cpus.items[task->cpu].queue.current == task->address)
			row->uncounted_ns += runqueue_time_since(
				&vitals->cpus.items[task->cpu].queue, vitals->log_clock, task);
	}
}

static void compare(const struct sample *before, struct sample *now)
{
	uint64_t by_host = MAX(now->vitals.read_at - before->vitals.read_at, 1);
	uint64_t by_guest = interval_by_guest(before, now);

	now->interval = by_guest ?: by_host;
	if (!before->held && !now->held)
		share_cpus(before, now, by_guest);
	for (size_t i = 0; !(before->held && now->held) && i < now->processes.rows.count; i++)
		share_process(before, now, (double)now->interval / (double)by_host,
			      &now->processes.rows.items[i]);
}

static int begin_sample(struct sampler *sampler)
{
	struct sample *sample = &sampler->samples[sampler->latest == &sampler->samples[0]];
	struct machine_status status;

	task_table_free(&sample->processes);
	machine_status(kernel_machine(sampler->kernel), &status);
	*sample = (struct sample){ .kernel = sampler->kernel,
				   .held = status.held,
				   .vitals.cpus = sample->vitals.cpus,
				   .cpus = sample->cpus };
	vitals_read(sampler->reader, &sample->vitals);
	if (vector_reserve(&sample->cpus, sample->vitals.cpus.count))
		return -1;
	for (sample->cpus.count = 0; sample->cpus.count < sample->vitals.cpus.count;)
		sample->cpus.items[sample->cpus.count++] = (struct cpu_shares){ 0 };
	if (task_table_begin(&sample->processes, sampler->kernel, TASKS_BY_PROCESS,
			     sampler->latest ? &sampler->latest->processes : NULL))
		return -1;
	sampler->next = sample;
	return 0;
}

enum progress sampler_step(struct sampler *sampler)
{
	struct sample *sample = sampler->next;

	if (!sample)
		return begin_sample(sampler) ?: PROGRESS_MORE;

	enum progress progress = task_table_step(&sample->processes);

	if (progress > PROGRESS_DONE)
		return progress;
	if (progress == PROGRESS_FAILED) {
		snprintf(sample->tasks_problem, sizeof(sample->tasks_problem), "%s", error_text());
		task_table_free(&sample->processes);
	}
	add_uncounted_time(sample);
	if (sampler->latest)
		compare(sampler->latest, sample);
	sampler->latest = sample;
	sampler->next = NULL;
	return PROGRESS_DONE;
}

const struct sample *sampler_latest(const struct sampler *sampler)
{
	return sampler->latest;
}

struct sampler *sampler_open(const struct kernel *kernel)
{
	struct sampler *sampler = allocate(1, sizeof(*sampler));

	if (!sampler || !(sampler->reader = vitals_reader_open(kernel))) {
		free(sampler);
		return NULL;
	}
	sampler->kernel = kernel;
	return sampler;
}

void sampler_close(struct sampler *sampler)
{
	if (!sampler)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(sampler->samples); i++) {
		task_table_free(&sampler->samples[i].processes);
		free(sampler->samples[i].vitals.cpus.items);
		free(sampler->samples[i].cpus.items);
	}
	vitals_reader_close(sampler->reader);
	free(sampler);
}
