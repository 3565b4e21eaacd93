#include "vmm/output/findings.h"

#include "vmm/output/text.h"

/* docs/inspect.md states these. */
#define LONG_BLOCK_NS (5 * NS_PER_SECOND)
#define LOW_MEMORY_PERCENT 5
#define LOW_SWAP_PERCENT 5
#define HIGH_LOAD_PER_CPU 2
#define BUSY_PERCENT 90
#define HIGH_STEAL_PERCENT 10
#define HIGH_IOWAIT_PERCENT 25

/* Each of these says what it has found, or nothing. */

static void find_panic(const struct triage_facts *facts, struct buffer *words)
{
	if (facts->panic.trouble)
		buffer_puts(words, facts->panic.text);
	else if (facts->sample->vitals.panicked)
		buffer_puts(words, "the kernel has panicked");
}

static void find_pause(const struct triage_facts *facts, struct buffer *words)
{
	if (facts->sample->held && !kernel_machine(facts->kernel)->dump)
		buffer_puts(words, "the hypervisor has paused the guest");
}

static void find_stalls(const struct triage_facts *facts, struct buffer *words)
{
	const struct sample *sample = facts->sample;

	for (size_t cpu = 0; cpu < sample->cpus.count && !sample->vitals.panicked; cpu++) {
		if (sample->cpus.items[cpu].percent[CPU_STALLED] > 0)
			buffer_printf(words, "%s%zu", words->size ? ", " : "no tick on CPU ", cpu);
	}
	if (words->size)
		buffer_puts(words, ": stuck with interrupts off, or starved by the host");
}

static void emit_age(struct buffer *words, const struct triage_facts *facts,
		     const struct log_excerpt *excerpt)
{
	uint64_t then = excerpt->kept[log_excerpt_count(excerpt) - 1].record.ts;
	uint64_t now = facts->sample->vitals.log_clock;

	if (!vitals_have(&facts->sample->vitals, VITAL_CPUS))
		return;
	buffer_puts(words, excerpt->total == 1 ? ", " : ", the latest ");
	emit_span(words, now > then ? (int64_t)(now - then) : 0);
	buffer_puts(words, " ago");
}

static void find_reports(const struct triage_facts *facts, struct buffer *words)
{
	if (facts->reports.total <= (facts->panic.trouble != TROUBLE_NONE))
		return;
	emit_count(words, facts->reports.total, "line", "lines");
	buffer_puts(words, " of kernel reports in the log");
	emit_age(words, facts, &facts->reports);
}

static void find_kills(const struct triage_facts *facts, struct buffer *words)
{
	if (!facts->kills.total)
		return;
	emit_count(words, facts->kills.total, "process", "processes");
	buffer_puts(words, " killed for lack of memory");
	emit_age(words, facts, &facts->kills);
}

static void find_blocks(const struct triage_facts *facts, struct buffer *words)
{
	int64_t longest = 0;
	size_t count = 0;

	for (size_t i = 0; facts->groups.list.count && i < facts->blocked.tasks.count; i++) {
		int64_t blocked = facts->blocked.tasks.items[i].blocked_ns;

		count += blocked >= (int64_t)LONG_BLOCK_NS;
		longest = MAX(longest, blocked);
	}
	if (!count)
		return;
	emit_count(words, count, "task blocked for ", "tasks blocked, for up to ");
	emit_span(words, longest);
}

static void say_if_low(struct buffer *words, int64_t left, int64_t total, int percent,
		       const char *what)
{
	if (left < 0 || left >= total / 100 * percent)
		return;
	buffer_puts(words, "only ");
	emit_size(words, left);
	buffer_puts(words, " of ");
	emit_size(words, total);
	buffer_puts(words, what);
}

static void find_low_memory(const struct triage_facts *facts, struct buffer *words)
{
	const int64_t *bytes = facts->sample->vitals.memory.bytes;

	say_if_low(words, bytes[MEMORY_AVAILABLE], bytes[MEMORY_TOTAL], LOW_MEMORY_PERCENT,
		   " of memory is available");
}

static void find_low_swap(const struct triage_facts *facts, struct buffer *words)
{
	const int64_t *bytes = facts->sample->vitals.memory.bytes;

	say_if_low(words, bytes[MEMORY_SWAP_FREE], bytes[MEMORY_SWAP_TOTAL], LOW_SWAP_PERCENT,
		   " of swap is free");
}

static double busy_percent(const struct cpu_shares *shares)
{
	double sum = 0;

	for (size_t kind = 0; kind < CPU_STEAL; kind++)
		sum += shares->percent[kind];
	return sum;
}

static void find_busy_cpus(const struct triage_facts *facts, struct buffer *words)
{
	const struct sample *sample = facts->sample;
	const struct task_row *busiest = NULL;
	size_t count = 0;

	for (size_t cpu = 0; cpu < sample->cpus.count; cpu++)
		count += busy_percent(&sample->cpus.items[cpu]) >= BUSY_PERCENT;
	if (!count || sample->vitals.panicked)
		return;
	emit_count(words, count, "CPU is fully busy", "CPUs are fully busy");
	for (size_t i = 0; i < sample->processes.rows.count; i++) {
		const struct task_row *row = &sample->processes.rows.items[i];

		if (row->cpu_percent > (busiest ? busiest->cpu_percent : 0))
			busiest = row;
	}
	if (busiest)
		buffer_printf(words, "; %s (pid %d) uses most, %d%%", busiest->task.comm,
			      busiest->task.pid, (int)(busiest->cpu_percent + 0.5));
}

static void find_load(const struct triage_facts *facts, struct buffer *words)
{
	const struct vitals *vitals = &facts->sample->vitals;
	size_t cpus = vitals_cpus_online(vitals);

	if (!cpus || vitals->panicked || vitals->load[0] <= (double)(HIGH_LOAD_PER_CPU * cpus))
		return;
	buffer_puts(words, "a load of ");
	emit_fraction(words, vitals->load[0], 1);
	buffer_puts(words, " on ");
	emit_count(words, cpus, "CPU", "CPUs");
}

static void find_steal(const struct triage_facts *facts, struct buffer *words)
{
	double percent = facts->sample->all_cpus.percent[CPU_STEAL];

	if (percent >= HIGH_STEAL_PERCENT)
		buffer_printf(words, "the host takes %d%% of the CPUs' time", (int)percent);
}

static void find_iowait(const struct triage_facts *facts, struct buffer *words)
{
	double percent = facts->sample->all_cpus.percent[CPU_IOWAIT];

	if (percent >= HIGH_IOWAIT_PERCENT)
		buffer_printf(words, "the CPUs wait for I/O %d%% of the time", (int)percent);
}

/* The gravest first. */
static const struct {
	const char *kind;
	void (*find)(const struct triage_facts *facts, struct buffer *words);
} findings[] = {
	{ "panic", find_panic },    { "paused", find_pause },	   { "stall", find_stalls },
	{ "blocked", find_blocks }, { "memory", find_low_memory }, { "swap", find_low_swap },
	{ "oom", find_kills },	    { "report", find_reports },	   { "steal", find_steal },
	{ "iowait", find_iowait },  { "busy", find_busy_cpus },	   { "load", find_load },
};

static void write_finding(struct sheet *sheet, const char *label, const char *kind,
			  const char *words)
{
	if (sheet->json) {
		sheet_begin_object(sheet, "finding");
		emit_member_string(sheet->out, "kind", kind);
		emit_member_string(sheet->out, "message", words);
	} else {
		sheet_begin(sheet, label);
		paint(sheet->out, sheet->color, PAINT_RED);
		emit_name(sheet->out, ESCAPE_TEXT, words);
		paint(sheet->out, sheet->color, PAINT_OFF);
	}
	sheet_end(sheet);
}

static bool is_whole(const struct triage_facts *facts)
{
	bool whole = !facts->sample->tasks_problem[0];

	for (size_t part = 0; part < VITALS; part++)
		whole &= vitals_have(&facts->sample->vitals, part);
	for (size_t phase = 0; phase < TRIAGE_DONE; phase++)
		whole &= !facts->problems[phase][0];
	return whole;
}

void findings_write(struct sheet *sheet, const struct triage_facts *facts)
{
	AUTO_BUFFER words = { 0 };
	size_t count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(findings); i++) {
		words.size = 0;
		findings[i].find(facts, &words);
		if (words.size)
			write_finding(sheet, count++ ? "" : "Found", findings[i].kind,
				      buffer_text(&words));
	}
	if (count || sheet->json)
		return;
	sheet_begin(sheet, "Found");
	buffer_puts(sheet->out,
		    is_whole(facts) ? "nothing amiss" : "nothing amiss in what can be read");
	sheet_end(sheet);
}
