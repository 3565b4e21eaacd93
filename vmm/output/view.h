/* What a user wants to see of a guest, and the sheet that it is written on. */
#pragma once

#include "vmm/output/render.h"

enum task_order {
	ORDER_CPU,
	ORDER_MEMORY,
	ORDER_TIME, /* CPU time in all */
};

/* In each member, 0 stands for the default. */
struct view {
	uint32_t states; /* of the tasks to show, as for task_is_in() */
	enum task_order order;
	uint64_t rows;
	uint64_t interval; /* over which CPU time is measured */
	size_t columns;
	size_t lines; /* of a screen, which the text fills */
};

/* Adds states as people type them: "D", "d,r", "DR", "blocked". `flag` is for errors. */
int view_add_states(struct view *view, const char *flag, const char *text);
int view_set_order(struct view *view, const char *flag, const char *text);

struct sheet {
	struct buffer *out;
	bool json;
	bool color;
	size_t columns;
	size_t line_start; /* in `out` */
};

struct sheet sheet_of(struct buffer *out, enum style style, const struct view *view);

/* Begins a line of text, and with `label` sets that off in a column of its own. */
void sheet_begin(struct sheet *sheet, const char *label);
/* Begins a JSON line. */
void sheet_begin_object(struct sheet *sheet, const char *type);
/* Ends either. Text that is too wide is cut, and marked with a '+'. */
void sheet_end(struct sheet *sheet);

/* These write only text: an empty line and a title; a line that says how many rows are left out. */
void sheet_heading(struct sheet *sheet, const char *title);
void sheet_more(struct sheet *sheet, size_t count, const char *what);

/* A line that says what could not be read. */
void sheet_unreadable(struct sheet *sheet, const char *message);

/* In at most five characters, as "512K" or "1.5G". Below 0 it is "?". */
void emit_size(struct buffer *out, int64_t bytes);
/* In its two largest units, as "0.25s", "3m05s" or "12d04h". Below 0 it is "?". */
void emit_span(struct buffer *out, int64_t nanoseconds);
/* "1 task", "2 tasks". */
void emit_count(struct buffer *out, uint64_t count, const char *one, const char *many);

/* `,"key":number`, with null for a number below 0. */
void emit_member_known(struct buffer *out, const char *key, int64_t number);
/* The same with one or two decimal places. */
void emit_member_fraction(struct buffer *out, const char *key, double number, unsigned int places);
/* The number alone. Unlike printf, it is the same in any locale. */
void emit_fraction(struct buffer *out, double number, unsigned int places);
