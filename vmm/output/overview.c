#include "vmm/output/overview.h"

#include "vmm/base/error.h"
#include "vmm/output/task_lines.h"
#include "vmm/output/text.h"

#define DEFAULT_ROWS 20
#define LEAST_SHARE 0.05

static const char *const cpu_kinds[CPU_KINDS] = {
	[CPU_USER] = "user",	 [CPU_NICE] = "nice",	    [CPU_SYSTEM] = "system",
	[CPU_IRQ] = "irq",	 [CPU_SOFTIRQ] = "softirq", [CPU_STEAL] = "steal",
	[CPU_IOWAIT] = "iowait", [CPU_IDLE] = "idle",	    [CPU_STALLED] = "stalled",
};

static const char *const memory_kinds[MEMORY_KINDS] = {
	[MEMORY_TOTAL] = "total",
	[MEMORY_FREE] = "free",
	[MEMORY_AVAILABLE] = "available",
	[MEMORY_BUFFERS] = "buffers",
	[MEMORY_CACHED] = "cached",
	[MEMORY_SHARED] = "shmem",
	[MEMORY_DIRTY] = "dirty",
	[MEMORY_ANONYMOUS] = "anonymous",
	[MEMORY_SLAB_RECLAIMABLE] = "slab_reclaimable",
	[MEMORY_SLAB_UNRECLAIMABLE] = "slab_unreclaimable",
	[MEMORY_PAGE_TABLES] = "page_tables",
	[MEMORY_KERNEL_STACKS] = "kernel_stacks",
	[MEMORY_OTHER] = "other",
	[MEMORY_SWAP_TOTAL] = "swap_total",
	[MEMORY_SWAP_FREE] = "swap_free",
};

/* By their bits in /proc/sys/kernel/tainted. */
static const struct taint {
	char letter;
	const char *cause;
} taints[] = {
	{ 'P', "proprietary module" },	{ 'F', "forced module" },
	{ 'S', "unsupported CPU" },	{ 'R', "forced unload" },
	{ 'M', "machine check" },	{ 'B', "bad page" },
	{ 'U', "on request" },		{ 'D', "oops" },
	{ 'A', "ACPI table replaced" }, { 'W', "warning" },
	{ 'C', "staging driver" },	{ 'I', "firmware bug" },
	{ 'O', "out-of-tree module" },	{ 'E', "unsigned module" },
	{ 'L', "soft lockup" },		{ 'K', "live patch" },
	{ 'X', "distribution's own" },	{ 'T', "randomized structs" },
	{ 'N', "in-kernel test" },	{ 'J', "firmware debugging" },
};

static const char *state_of(const struct sample *sample)
{
	if (sample->vitals.panicked)
		return "panicked";
	if (kernel_machine(sample->kernel)->dump)
		return "dumped";
	return sample->held ? "paused" : "running";
}

static void emit_taint_letters(struct buffer *out, uint64_t taint)
{
	for (size_t bit = 0; bit < 64; bit++) {
		if (taint >> bit & 1)
			buffer_putc(out, bit < ARRAY_SIZE(taints) ? taints[bit].letter : '?');
	}
}

static void emit_load(struct buffer *out, const struct vitals *vitals, const char *separator)
{
	for (size_t i = 0; i < ARRAY_SIZE(vitals->load); i++) {
		buffer_puts(out, i ? separator : "");
		emit_fraction(out, vitals->load[i], 2);
	}
}

static void emit_shares_json(struct buffer *out, const struct cpu_shares *shares)
{
	if (!shares->known)
		return;
	buffer_puts(out, ",\"cpu_time\":");
	for (size_t kind = 0; kind < CPU_KINDS; kind++) {
		buffer_printf(out, "%c\"%s\":", kind ? ',' : '{', cpu_kinds[kind]);
		emit_fraction(out, shares->percent[kind], 1);
	}
	buffer_putc(out, '}');
}

static void emit_counts_json(struct buffer *out, const struct task_counts *counts)
{
	emit_member_number(out, "processes", counts->processes);
	emit_member_number(out, "threads", counts->threads);
	emit_member_number(out, "running", counts->running);
	emit_member_number(out, "blocked", counts->blocked);
	emit_member_number(out, "zombies", counts->zombies);
}

static void write_system_json(struct sheet *sheet, const struct sample *sample)
{
	const struct vitals *vitals = &sample->vitals;
	struct buffer *out = sheet->out;

	sheet_begin_object(sheet, "system");
	emit_member_string(out, "state", state_of(sample));
	emit_member_string(out, "hostname", vitals->hostname);
	emit_member_string(out, "kernel", kernel_release(sample->kernel));
	emit_member_string(out, "arch", kernel_arch(sample->kernel)->name);
	if (vitals_have(vitals, VITAL_CLOCK))
		emit_member_known(out, "uptime_ns", (int64_t)vitals->uptime);
	if (vitals_have(vitals, VITAL_TAINT)) {
		emit_member_known(out, "taint", (int64_t)vitals->taint);
		buffer_puts(out, ",\"taint_flags\":\"");
		emit_taint_letters(out, vitals->taint);
		buffer_putc(out, '"');
	}
	if (vitals_have(vitals, VITAL_LOAD)) {
		buffer_puts(out, ",\"load\":[");
		emit_load(out, vitals, ",");
		buffer_putc(out, ']');
	}
	if (!sample->tasks_problem[0])
		emit_counts_json(out, &sample->processes.counts);
	if (vitals_have(vitals, VITAL_CPUS))
		emit_member_number(out, "cpus", vitals_cpus_online(vitals));
	emit_member_known(out, "interval_ns", (int64_t)sample->interval);
	emit_shares_json(out, &sample->all_cpus);
	sheet_end(sheet);
}

static void write_memory_json(struct sheet *sheet, const struct memory_use *memory)
{
	sheet_begin_object(sheet, "memory");
	for (size_t kind = 0; kind < MEMORY_KINDS; kind++)
		emit_member_known(sheet->out, memory_kinds[kind], memory->bytes[kind]);
	sheet_end(sheet);
}

static void write_guest(struct sheet *sheet, const struct sample *sample)
{
	const struct vitals *vitals = &sample->vitals;
	struct buffer *out = sheet->out;

	sheet_begin(sheet, "Guest");
	buffer_puts(out, state_of(sample));
	if (vitals_have(vitals, VITAL_CLOCK)) {
		buffer_puts(out, ", up ");
		emit_span(out, (int64_t)vitals->uptime);
	}
	if (vitals_have(vitals, VITAL_TAINT) && vitals->taint) {
		buffer_puts(out, ", tainted ");
		emit_taint_letters(out, vitals->taint);
	}
	buffer_puts(out, ", Linux ");
	emit_name(out, ESCAPE_TEXT, kernel_release(sample->kernel));
	buffer_printf(out, " (%s)", kernel_arch(sample->kernel)->name);
	if (vitals->hostname[0] && strcmp(vitals->hostname, "(none)") != 0) {
		buffer_puts(out, ", ");
		emit_name(out, ESCAPE_TEXT, vitals->hostname);
	}
	sheet_end(sheet);
}

static void write_load(struct sheet *sheet, const struct sample *sample)
{
	const struct task_counts *counts = &sample->processes.counts;
	struct buffer *out = sheet->out;

	sheet_begin(sheet, "Load");
	if (vitals_have(&sample->vitals, VITAL_LOAD))
		emit_load(out, &sample->vitals, " ");
	else
		buffer_putc(out, '?');
	if (!sample->tasks_problem[0]) {
		buffer_printf(out, "; %u running and %u blocked of ", counts->running,
			      counts->blocked);
		emit_count(out, counts->threads, "thread in ", "threads in ");
		emit_count(out, counts->processes, "process", "processes");
	}
	if (counts->zombies) {
		buffer_puts(out, ", ");
		emit_count(out, counts->zombies, "zombie", "zombies");
	}
	sheet_end(sheet);
}

void overview_emit_shares(struct buffer *out, const struct cpu_shares *shares, bool all)
{
	const char *separator = "";

	for (size_t kind = 0; kind < CPU_KINDS; kind++) {
		bool is_usual = kind == CPU_USER || kind == CPU_SYSTEM || kind == CPU_IDLE;

		if (shares->percent[kind] < LEAST_SHARE && !(all && is_usual))
			continue;
		buffer_puts(out, separator);
		emit_fraction(out, shares->percent[kind], 1);
		buffer_printf(out, "%% %s", cpu_kinds[kind]);
		separator = ", ";
	}
}

static void write_cpus(struct sheet *sheet, const struct sample *sample)
{
	sheet_begin(sheet, "CPUs");
	buffer_printf(sheet->out, "%zu online", vitals_cpus_online(&sample->vitals));
	if (sample->all_cpus.known) {
		buffer_puts(sheet->out, ": ");
		overview_emit_shares(sheet->out, &sample->all_cpus, true);
	}
	sheet_end(sheet);
}

static void emit_amount(struct buffer *out, int64_t bytes, const char *words)
{
	emit_size(out, bytes);
	buffer_puts(out, words);
}

static int64_t sum_of(int64_t a, int64_t b)
{
	return a < 0 || b < 0 ? -1 : a + b;
}

static int64_t used_of(int64_t total, int64_t left)
{
	return total < 0 || left < 0 ? -1 : MAX(total - left, 0);
}

/* As procps' free, which takes for used all that is not available. */
static void write_memory(struct sheet *sheet, const int64_t *bytes)
{
	struct buffer *out = sheet->out;

	sheet_begin(sheet, "Memory");
	emit_amount(out, used_of(bytes[MEMORY_TOTAL], bytes[MEMORY_AVAILABLE]), " of ");
	emit_amount(out, bytes[MEMORY_TOTAL], " used, ");
	emit_amount(out, bytes[MEMORY_AVAILABLE], " available, ");
	emit_amount(out, bytes[MEMORY_FREE], " free; ");
	if (bytes[MEMORY_SWAP_TOTAL]) {
		emit_amount(out, used_of(bytes[MEMORY_SWAP_TOTAL], bytes[MEMORY_SWAP_FREE]),
			    " of ");
		emit_amount(out, bytes[MEMORY_SWAP_TOTAL], " swap used");
	} else {
		buffer_puts(out, "no swap");
	}
	sheet_end(sheet);
	sheet_begin(sheet, "");
	emit_amount(out, bytes[MEMORY_ANONYMOUS], " anonymous, ");
	emit_amount(
		out,
		used_of(sum_of(bytes[MEMORY_CACHED], bytes[MEMORY_BUFFERS]), bytes[MEMORY_SHARED]),
		" files, ");
	emit_amount(out, bytes[MEMORY_SHARED], " shmem, ");
	emit_amount(out, sum_of(bytes[MEMORY_SLAB_RECLAIMABLE], bytes[MEMORY_SLAB_UNRECLAIMABLE]),
		    " slab, ");
	emit_amount(out,
		    sum_of(bytes[MEMORY_OTHER],
			   sum_of(bytes[MEMORY_PAGE_TABLES], bytes[MEMORY_KERNEL_STACKS])),
		    " other");
	sheet_end(sheet);
}

void overview_write(struct sheet *sheet, const struct sample *sample)
{
	const struct vitals *vitals = &sample->vitals;

	if (sheet->json) {
		write_system_json(sheet, sample);
		if (vitals_have(vitals, VITAL_MEMORY))
			write_memory_json(sheet, &vitals->memory);
	} else {
		write_guest(sheet, sample);
		write_load(sheet, sample);
		if (vitals_have(vitals, VITAL_CPUS))
			write_cpus(sheet, sample);
		if (vitals_have(vitals, VITAL_MEMORY))
			write_memory(sheet, vitals->memory.bytes);
	}
	for (size_t part = 0; part < VITALS; part++) {
		if (!vitals_have(vitals, part))
			sheet_unreadable(sheet, vitals->problems[part]);
	}
	if (sample->tasks_problem[0])
		sheet_unreadable(sheet, sample->tasks_problem);
}

void overview_write_taint(struct sheet *sheet, const struct sample *sample)
{
	uint64_t taint = sample->vitals.taint;
	const char *separator = "";

	if (sheet->json || !vitals_have(&sample->vitals, VITAL_TAINT))
		return;
	sheet_begin(sheet, "Taint");
	buffer_puts(sheet->out, taint ? "" : "none");
	for (size_t bit = 0; bit < 64; bit++) {
		if (!(taint >> bit & 1))
			continue;
		if (bit < ARRAY_SIZE(taints))
			buffer_printf(sheet->out, "%s%s (%c)", separator, taints[bit].cause,
				      taints[bit].letter);
		else
			buffer_printf(sheet->out, "%sbit %zu", separator, bit);
		separator = ", ";
	}
	sheet_end(sheet);
}

void overview_begin_cpu(struct sheet *sheet, const struct sample *sample, size_t cpu)
{
	const struct runqueue *queue = &sample->vitals.cpus.items[cpu].queue;

	sheet_begin_object(sheet, "cpu");
	emit_member_number(sheet->out, "cpu", cpu);
	emit_member_bool(sheet->out, "online", queue->online);
	emit_member_number(sheet->out, "runnable", queue->runnable);
	emit_shares_json(sheet->out, &sample->cpus.items[cpu]);
}

static size_t lines_since(const struct buffer *out, size_t start)
{
	size_t count = 0;

	for (size_t i = start; i < out->size; i++)
		count += out->data[i] == '\n';
	return count;
}

static size_t rows_wanted(const struct sheet *sheet, const struct view *view, size_t lines_used)
{
	size_t rows = view->rows ?: SIZE_MAX;

	if (sheet->json)
		return rows;
	if (view->lines)
		return MIN(rows, view->lines - MIN(view->lines, lines_used));
	return view->rows ?: DEFAULT_ROWS;
}

int overview_write_frame(struct buffer *out, enum style style, const struct sample *sample,
			 const struct view *view)
{
	AUTO_FREE const struct task_row **rows = task_rows_rank(&sample->processes, view->order);
	struct sheet sheet = sheet_of(out, style, view);
	size_t start = out->size, count = sample->processes.rows.count;

	if (!rows)
		return -1;
	overview_write(&sheet, sample);
	for (size_t cpu = 0; sheet.json && cpu < sample->vitals.cpus.count; cpu++) {
		if (!sample->vitals.cpus.items[cpu].queue.online)
			continue;
		overview_begin_cpu(&sheet, sample, cpu);
		sheet_end(&sheet);
	}
	buffer_puts(out, sheet.json ? "" : "\n");
	if (count)
		task_lines_write(
			&sheet, true, rows,
			MIN(count, rows_wanted(&sheet, view, lines_since(out, start) + 1)));
	return out->failed ? error_set("out of memory") : 0;
}
