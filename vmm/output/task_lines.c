#include "vmm/output/task_lines.h"

#include "vmm/output/text.h"

#define CGROUP_WIDTH 18
/* Below this, columns that matter least make way for the command. */
#define LEAST_COMMAND_WIDTH 24

static const struct column {
	const char *title;
	bool for_threads, for_processes;
} columns[TASK_COLUMNS] = {
	[COLUMN_PID] = { "PID", true, true },	      [COLUMN_TID] = { "TID", true, false },
	[COLUMN_INNER_PID] = { "NSPID", true, true }, [COLUMN_PPID] = { "PPID", true, false },
	[COLUMN_UID] = { "UID", true, true },	      [COLUMN_CPU] = { "CPU", true, false },
	[COLUMN_STATE] = { "S", true, true },	      [COLUMN_THREADS] = { "THR", false, true },
	[COLUMN_PERCENT] = { "%CPU", false, true },   [COLUMN_RESIDENT] = { "RSS", true, true },
	[COLUMN_SWAPPED] = { "SWAP", false, true },   [COLUMN_TIME] = { "TIME", true, true },
	[COLUMN_CGROUP] = { "CGROUP", true, true },
};

void task_emit_json(struct buffer *out, const struct task *task)
{
	emit_member_number(out, "pid", task->pid);
	emit_member_number(out, "tid", task->tid);
	emit_member_string(out, "comm", task->comm);
	emit_member_string(out, "state", (char[]){ task->state, '\0' });
}

static int64_t time_of(const struct task_lines *lines, const struct task_row *row)
{
	return lines->scope == TASKS_BY_PROCESS ? row->process_ns :
						  (int64_t)(row->task.cpu_ns & INT64_MAX);
}

static void emit_member_text(struct buffer *out, const char *key, const char *text)
{
	if (text)
		emit_member_string(out, key, text);
	else
		emit_member_known(out, key, -1);
}

static void write_json(const struct task_lines *lines, struct sheet *sheet,
		       const struct task_row *row)
{
	const struct task *task = &row->task;
	struct buffer *out = sheet->out;

	sheet_begin_object(sheet, "task");
	task_emit_json(out, task);
	emit_member_number(out, "ppid", task->ppid);
	emit_member_number(out, "uid", task->uid);
	emit_member_number(out, "cpu", task->cpu);
	emit_member_bool(out, "kernel_thread", task->kernel_thread);
	buffer_puts(out, ",\"address\":");
	emit_json_address(out, task->address);
	emit_member_known(out, "ns_pid", row->inner_pid);
	emit_member_known(out, "ns_tid", row->inner_tid);
	emit_member_number(out, "threads", row->threads);
	if (lines->measured)
		emit_member_fraction(out, "cpu_percent", row->cpu_percent, 1);
	emit_member_known(out, "cpu_ns", time_of(lines, row));
	if (task->tid == task->pid)
		emit_member_known(out, "process_cpu_ns", row->process_ns);
	emit_member_known(out, "rss", row->resident);
	emit_member_known(out, "swap", row->swapped);
	emit_member_text(out, "cgroup", row->cgroup);
	emit_member_text(out, "cmdline", row->command_line);
	if (row->command_line_is_cut)
		emit_member_bool(out, "cmdline_truncated", true);
	sheet_end(sheet);
}

/* The last part of a path names the service or the container. */
static void emit_cgroup(struct buffer *out, const char *path)
{
	const char *slash = strrchr(path, '/');
	struct sheet cell = { out, .columns = CGROUP_WIDTH, .line_start = out->size };

	emit_name(out, ESCAPE_TEXT, slash && slash[1] ? slash + 1 : path);
	sheet_end(&cell);
	out->size -= !out->failed;
}

static void emit_number(struct buffer *out, int64_t number)
{
	if (number < 0)
		buffer_putc(out, '?');
	else
		emit_unsigned(out, number);
}

static void emit_cell(const struct task_lines *lines, struct buffer *out,
		      const struct task_row *row, enum task_column column)
{
	const struct task *task = &row->task;
	const int64_t numbers[TASK_COLUMNS] = {
		[COLUMN_PID] = task->pid,
		[COLUMN_TID] = task->tid,
		[COLUMN_INNER_PID] = row->inner_pid,
		[COLUMN_PPID] = task->ppid,
		[COLUMN_UID] = task->uid,
		[COLUMN_CPU] = task->cpu,
		[COLUMN_THREADS] = row->threads,
		[COLUMN_PERCENT] = -1,
		[COLUMN_CGROUP] = -1,
	};

	if (column == COLUMN_INNER_PID && row->inner_pid == task->pid)
		buffer_putc(out, '-');
	else if (column == COLUMN_STATE)
		buffer_putc(out, task->state);
	else if (column == COLUMN_PERCENT && row->cpu_percent >= 0)
		emit_fraction(out, row->cpu_percent, 1);
	else if (column == COLUMN_RESIDENT || column == COLUMN_SWAPPED)
		emit_size(out, column == COLUMN_RESIDENT ? row->resident : row->swapped);
	else if (column == COLUMN_TIME)
		emit_span(out, time_of(lines, row));
	else if (column == COLUMN_CGROUP && row->cgroup)
		emit_cgroup(out, row->cgroup);
	else
		emit_number(out, numbers[column]);
}

static bool has_use_for(const struct task_lines *lines, const struct task_row *row,
			enum task_column column)
{
	if (!(lines->scope == TASKS_BY_PROCESS ? columns[column].for_processes :
						 columns[column].for_threads))
		return false;
	switch (column) {
	case COLUMN_INNER_PID:
		return row->inner_pid != row->task.pid && row->inner_pid >= 0;
	case COLUMN_PERCENT:
		return lines->measured;
	case COLUMN_SWAPPED:
		return row->swapped > 0;
	case COLUMN_CGROUP:
		return row->cgroup && strcmp(row->cgroup, "/") != 0;
	default:
		return true;
	}
}

/* So that the columns of a live table stand still. */
static size_t least_width(enum task_column column)
{
	static const size_t widths[TASK_COLUMNS] = {
		[COLUMN_PID] = 5,      [COLUMN_TID] = 5,  [COLUMN_PERCENT] = 5,
		[COLUMN_RESIDENT] = 5, [COLUMN_TIME] = 6,
	};

	return MAX(widths[column], strlen(columns[column].title));
}

void task_lines_fit(struct task_lines *lines, const struct task_row *row)
{
	for (enum task_column column = 0; column < TASK_COLUMNS; column++) {
		if (!has_use_for(lines, row, column))
			continue;
		lines->cell.size = 0;
		emit_cell(lines, &lines->cell, row, column);
		lines->widths[column] = MAX(MAX(lines->widths[column], least_width(column)),
					    emit_width(lines->cell.data, lines->cell.size));
	}
}

static void make_room(struct task_lines *lines, size_t available)
{
	static const enum task_column spare[] = { COLUMN_CGROUP, COLUMN_THREADS, COLUMN_INNER_PID,
						  COLUMN_SWAPPED, COLUMN_UID };
	size_t used = LEAST_COMMAND_WIDTH;

	for (size_t i = 0; i < TASK_COLUMNS; i++)
		used += lines->widths[i] + !!lines->widths[i];
	for (size_t i = 0; i < ARRAY_SIZE(spare) && used > available; i++) {
		used -= lines->widths[spare[i]] + !!lines->widths[spare[i]];
		lines->widths[spare[i]] = 0;
	}
}

static void end_cell(const struct task_lines *lines, struct buffer *out, enum task_column column,
		     size_t start)
{
	(column == COLUMN_CGROUP ? emit_pad : emit_align_right)(out, start, lines->widths[column]);
	buffer_putc(out, ' ');
}

void task_lines_heading(struct task_lines *lines, struct sheet *sheet)
{
	struct buffer *out = sheet->out;

	if (sheet->json)
		return;
	make_room(lines, sheet->columns);
	sheet_begin(sheet, NULL);
	paint(out, sheet->color, PAINT_BOLD);
	for (enum task_column column = 0; column < TASK_COLUMNS; column++) {
		size_t start = out->size;

		if (!lines->widths[column])
			continue;
		buffer_puts(out, columns[column].title);
		end_cell(lines, out, column, start);
	}
	buffer_puts(out, "COMMAND");
	paint(out, sheet->color, PAINT_OFF);
	sheet_end(sheet);
}

/* The kernel names a task after the first 15 bytes of its program's file. */
static bool names_its_program(const char *command_line, const char *comm)
{
	size_t length = strcspn(command_line, " ");
	const char *slash = memrchr(command_line, '/', length);
	const char *program = slash ? slash + 1 : command_line;

	return !strncmp(program, comm, strlen(comm));
}

static void emit_command(struct buffer *out, const struct task_row *row)
{
	const char *line = row->command_line, *comm = row->task.comm;
	bool has_none = line && !*line;

	if (!line || has_none || !names_its_program(line, comm)) {
		buffer_putc(out, has_none ? '[' : '{');
		emit_name(out, ESCAPE_TEXT, comm);
		buffer_puts(out, has_none ? "]" : "} ");
	}
	emit_name(out, ESCAPE_TEXT, line ?: "(its arguments cannot be read)");
}

void task_lines_row(struct task_lines *lines, struct sheet *sheet, const struct task_row *row)
{
	if (sheet->json) {
		write_json(lines, sheet, row);
		return;
	}
	sheet_begin(sheet, NULL);
	for (enum task_column column = 0; column < TASK_COLUMNS; column++) {
		size_t start = sheet->out->size;

		if (!lines->widths[column])
			continue;
		emit_cell(lines, sheet->out, row, column);
		end_cell(lines, sheet->out, column, start);
	}
	emit_command(sheet->out, row);
	sheet_end(sheet);
}

void task_lines_free(struct task_lines *lines)
{
	buffer_free(&lines->cell);
}

void task_lines_write(struct sheet *sheet, bool measured, const struct task_row *const *rows,
		      size_t count)
{
	struct task_lines lines = { .scope = TASKS_BY_PROCESS, .measured = measured };

	for (size_t i = 0; i < count && !sheet->json; i++)
		task_lines_fit(&lines, rows[i]);
	task_lines_heading(&lines, sheet);
	for (size_t i = 0; i < count; i++)
		task_lines_row(&lines, sheet, rows[i]);
	task_lines_free(&lines);
}

static int descending(double a, double b)
{
	return (a < b) - (a > b);
}

static int compare_rows(const void *first, const void *second, void *context)
{
	const struct task_row *a = *(const struct task_row *const *)first;
	const struct task_row *b = *(const struct task_row *const *)second;
	enum task_order order = *(enum task_order *)context;
	int result = 0;

	if (order == ORDER_CPU)
		result = descending(a->cpu_percent, b->cpu_percent);
	else if (order == ORDER_MEMORY)
		result = descending((double)a->resident, (double)b->resident);
	return result								?:
		       descending((double)a->process_ns, (double)b->process_ns) ?:
		       order_of(a->task.pid, b->task.pid);
}

const struct task_row **task_rows_rank(const struct task_table *table, enum task_order order)
{
	size_t count = table->rows.count;
	const struct task_row **rows = (const struct task_row **)allocate(count + 1, sizeof(*rows));

	for (size_t i = 0; rows && i < count; i++)
		rows[i] = &table->rows.items[i];
	if (rows)
		qsort_r((void *)rows, count, sizeof(*rows), compare_rows, &order);
	return rows;
}
