#include "vmm/output/triage.h"

#include "vmm/output/findings.h"
#include "vmm/output/log_lines.h"
#include "vmm/output/overview.h"
#include "vmm/output/task_lines.h"
#include "vmm/output/text.h"

#define USUAL_ROWS 5
#define CPUS_PER_ROW 2
#define QUIET_PERCENT 95

static void write_line(struct sheet *sheet, const char *text)
{
	if (!sheet->json)
		buffer_printf(sheet->out, "%s\n", text);
}

static bool write_problem(struct sheet *sheet, const struct triage_facts *facts,
			  enum triage_phase phase)
{
	if (facts->problems[phase][0])
		sheet_unreadable(sheet, facts->problems[phase]);
	return facts->problems[phase][0];
}

static bool is_among(const struct task_row *row, const struct task_row *const *rows, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (rows[i] == row)
			return true;
	}
	return false;
}

static int write_processes(struct sheet *sheet, const struct sample *sample, size_t rows)
{
	AUTO_FREE const struct task_row **busiest = task_rows_rank(&sample->processes, ORDER_CPU);
	AUTO_FREE const struct task_row **largest =
		task_rows_rank(&sample->processes, ORDER_MEMORY);
	size_t count = MIN(rows, sample->processes.rows.count), large = 0;

	if (!busiest || !largest || !count)
		return busiest && largest ? 0 : -1;
	/* In JSON, a process has one line. */
	for (size_t i = 0; i < count && largest[i]->resident; i++) {
		if (!sheet->json || !is_among(largest[i], busiest, count))
			largest[large++] = largest[i];
	}
	sheet_heading(sheet, sample->interval ? "Who uses the CPU" : "Who has used the CPU");
	task_lines_write(sheet, sample->interval, busiest, count);
	if (!large)
		return 0;
	sheet_heading(sheet, "Who holds the memory");
	task_lines_write(sheet, sample->interval, largest, large);
	return 0;
}

static void write_blocked(struct sheet *sheet, const struct triage_facts *facts, size_t rows)
{
	const struct stack_groups *groups = &facts->groups;
	size_t count = groups->list.count;

	sheet_heading(sheet, "Blocked tasks");
	if (write_problem(sheet, facts, TRIAGE_BLOCKED))
		return;
	if (!count)
		write_line(sheet, "none");
	for (size_t i = 0; sheet->json && i < facts->blocked.tasks.count; i++)
		stack_lines_task(sheet, groups, &facts->blocked.tasks.items[i]);
	for (size_t i = 0; !sheet->json && i < MIN(count, rows); i++)
		stack_lines_group(sheet, groups, i, true);
	sheet_more(sheet, count - MIN(count, rows), "stacks: see --stacks --state D");
}

/* What a CPU is doing. `task` has the address 0 if there is no telling. */
struct activity {
	size_t cpu;
	const struct runqueue *queue;
	const struct cpu_shares *shares;
	const struct stack *stack; /* may be NULL */
	struct task task;
};

static struct activity activity_of(const struct triage_facts *facts, size_t cpu)
{
	struct activity activity = { .cpu = cpu,
				     .queue = &facts->sample->vitals.cpus.items[cpu].queue,
				     .shares = &facts->sample->cpus.items[cpu],
				     .stack = triage_facts_stack(facts, cpu) };

	if (activity.stack)
		activity.task = activity.stack->task;
	else if (task_read(facts->kernel, activity.queue->current, &activity.task))
		activity.task.address = 0;
	return activity;
}

/* A panic takes the other CPUs offline, wherever they are. */
static bool is_present(const struct triage_facts *facts, const struct activity *activity)
{
	return activity->queue->online ||
	       (facts->sample->vitals.panicked && activity->queue->clock);
}

/* An idle task may be stuck in an interrupt, or have crashed there. */
static bool is_quiet(const struct triage_facts *facts, const struct activity *activity)
{
	const double *percent = activity->shares->percent;

	return activity->task.address && !activity->task.tid && !facts->sample->vitals.panicked &&
	       activity->shares->known && percent[CPU_IDLE] >= QUIET_PERCENT &&
	       !activity->queue->runnable;
}

static void write_cpu_json(struct sheet *sheet, const struct triage_facts *facts,
			   const struct activity *activity)
{
	const struct stack *stack = activity->stack;

	overview_begin_cpu(sheet, facts->sample, activity->cpu);
	if (activity->task.address)
		task_emit_json(sheet->out, &activity->task);
	if (stack)
		stack_lines_frames(sheet, facts->kernel, &facts->cpus, stack, false);
	sheet_end(sheet);
}

static void write_cpu_text(struct sheet *sheet, const struct triage_facts *facts,
			   const struct activity *activity)
{
	const struct stack *stack = activity->stack;
	const struct task *task = &activity->task;
	struct buffer *out = sheet->out;

	sheet_begin(sheet, NULL);
	buffer_printf(out, "CPU %zu%s: ", activity->cpu,
		      activity->queue->online ? "" : ", stopped");
	if (task->address && task->tid) {
		emit_name(out, ESCAPE_TEXT, task->comm);
		buffer_printf(out, " (tid %d)", task->tid);
	} else {
		buffer_puts(out, task->address ? "the idle task" : "task unknown");
	}
	buffer_puts(out, stack && stack->user ? " in user space" : "");
	if (activity->queue->runnable > 1)
		buffer_printf(out, ", %u runnable", activity->queue->runnable);
	if (activity->shares->known) {
		buffer_puts(out, "; ");
		overview_emit_shares(out, activity->shares, false);
	}
	sheet_end(sheet);
	if (stack)
		stack_lines_frames(sheet, facts->kernel, &facts->cpus, stack, true);
}

static void write_quiet_cpus(struct sheet *sheet, struct buffer *numbers)
{
	if (!numbers->size)
		return;
	sheet_begin(sheet, NULL);
	buffer_printf(sheet->out, "Idle: CPU %s", buffer_text(numbers));
	sheet_end(sheet);
}

/* Where the rows are too few for all CPUs, those with a stalled or a kernel task come first. */
static bool is_urgent(const struct activity *activity)
{
	return activity->shares->percent[CPU_STALLED] > 0 ||
	       (activity->stack && activity->stack->depth && activity->queue->online &&
		activity->task.tid);
}

static size_t write_cpus_of_kind(struct sheet *sheet, const struct triage_facts *facts, bool urgent,
				 size_t *room, struct buffer *quiet)
{
	size_t left_out = 0;

	for (size_t cpu = 0; cpu < facts->sample->vitals.cpus.count; cpu++) {
		struct activity activity = activity_of(facts, cpu);

		if (!is_present(facts, &activity) ||
		    (!sheet->json && is_urgent(&activity) != urgent))
			continue;
		if (sheet->json)
			write_cpu_json(sheet, facts, &activity);
		else if (is_quiet(facts, &activity))
			buffer_printf(quiet, "%s%zu", quiet->size ? ", " : "", cpu);
		else if (!*room)
			left_out++;
		else {
			write_cpu_text(sheet, facts, &activity);
			--*room;
		}
	}
	return left_out;
}

static void write_cpus(struct sheet *sheet, const struct triage_facts *facts, size_t rows)
{
	size_t room = CPUS_PER_ROW * rows, left_out = 0;
	AUTO_BUFFER quiet = { 0 };

	sheet_heading(sheet, "What each CPU is doing");
	write_problem(sheet, facts, TRIAGE_CPUS);
	write_problem(sheet, facts, TRIAGE_PAUSED_CPUS);
	/* Without the runqueues, the registers of a machine that stands still tell as much. */
	for (size_t i = 0; !facts->sample->vitals.cpus.count && i < facts->cpus.vcpus.count; i++)
		stack_lines_vcpu(sheet, facts->kernel, &facts->cpus, i);
	if (!sheet->json)
		left_out = write_cpus_of_kind(sheet, facts, true, &room, &quiet);
	left_out += write_cpus_of_kind(sheet, facts, false, &room, &quiet);
	sheet_more(sheet, left_out, "CPUs: see --stacks --state R");
	write_quiet_cpus(sheet, &quiet);
}

static void write_record(struct sheet *sheet, const struct kept_record *kept)
{
	static const char *const reports[] = {
		[TROUBLE_NONE] = "oom",
		[TROUBLE_WARNING] = "warn",
		[TROUBLE_OOPS] = "oops",
		[TROUBLE_PANIC] = "panic",
	};
	struct printk_record record = kept->record;

	if (sheet->json) {
		log_lines_write(sheet, &record, reports[kept->trouble]);
		return;
	}
	record.length = strcspn(kept->text, "\n");
	sheet_begin(sheet, NULL);
	log_lines_write(sheet, &record, NULL);
	sheet->out->size -= !sheet->out->failed;
	sheet_end(sheet);
}

static void write_excerpt(struct sheet *sheet, const struct log_excerpt *excerpt)
{
	size_t count = log_excerpt_count(excerpt);

	for (size_t i = 0; i < count; i++) {
		write_record(sheet, &excerpt->kept[i]);
		if (!i)
			sheet_more(sheet, excerpt->total - count, "before these: see --dmesg");
	}
}

static void write_log(struct sheet *sheet, const struct triage_facts *facts)
{
	sheet_heading(sheet, "OOM kills and kernel reports");
	if (!write_problem(sheet, facts, TRIAGE_LOG) && !facts->kills.total &&
	    !facts->reports.total)
		write_line(sheet, "none in the log");
	write_excerpt(sheet, &facts->kills);
	write_excerpt(sheet, &facts->reports);
}

int triage_write(struct sheet *sheet, const struct triage_facts *facts, size_t rows)
{
	rows = rows ?: USUAL_ROWS;
	overview_write(sheet, facts->sample);
	overview_write_taint(sheet, facts->sample);
	findings_write(sheet, facts);
	if (write_processes(sheet, facts->sample, rows))
		return -1;
	write_blocked(sheet, facts, rows);
	write_cpus(sheet, facts, rows);
	write_log(sheet, facts);
	return 0;
}
