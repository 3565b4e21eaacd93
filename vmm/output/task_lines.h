/* Threads and processes as JSON lines, or as a table that is no wider than its contents need. */
#pragma once

#include "vmm/linux/task_table.h"
#include "vmm/output/view.h"

enum task_column {
	COLUMN_PID,
	COLUMN_TID,
	COLUMN_INNER_PID,
	COLUMN_PPID,
	COLUMN_UID,
	COLUMN_CPU,
	COLUMN_STATE,
	COLUMN_THREADS,
	COLUMN_PERCENT,
	COLUMN_RESIDENT,
	COLUMN_SWAPPED,
	COLUMN_TIME,
	COLUMN_CGROUP,
	TASK_COLUMNS,
};

/* Start with `scope` set, and `measured` if the rows have a `cpu_percent`. */
struct task_lines {
	enum task_scope scope;
	bool measured;
	size_t widths[TASK_COLUMNS]; /* 0 for a column that no row has a use for */
	struct buffer cell;
};

/* Each row is fitted before the first line is written. */
void task_lines_fit(struct task_lines *lines, const struct task_row *row);
void task_lines_heading(struct task_lines *lines, struct sheet *sheet);
void task_lines_row(struct task_lines *lines, struct sheet *sheet, const struct task_row *row);
void task_lines_free(struct task_lines *lines);

/* All of that, for a few processes. */
void task_lines_write(struct sheet *sheet, bool measured, const struct task_row *const *rows,
		      size_t count);

/* A malloc'ed array of all the table's rows, the largest first. */
const struct task_row **task_rows_rank(const struct task_table *table, enum task_order order);

/* The members `pid`, `tid`, `comm` and `state`, each behind a comma. */
void task_emit_json(struct buffer *out, const struct task *task);
