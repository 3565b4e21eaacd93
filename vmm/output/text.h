/* Events as text for people. Scripts should read JSON lines instead. */
#pragma once

#include "vmm/output/record.h"
#include "vmm/output/wall_clock.h"

#define TEXT_WIDTH 100

struct text;

struct text_settings {
	bool color;
	uint64_t rows; /* the most of a table; 0 for all */
	const struct wall_clock *clock; /* NULL for times since the boot. It outlives the text. */
};

struct text *text_create(struct text_settings settings);
void text_destroy(struct text *text);
void text_render(struct text *text, struct buffer *out, const struct record *record);

/* A loss, a notice, a summary, a new kernel or the end, in words and without a newline. */
void text_note(struct buffer *out, bool color, const struct event *event);

/* A tracer's table, with bars. */
void text_aggregate(struct buffer *out, const struct text_settings *settings,
		    const struct event *event);

/* "tracer 1 (vfs_*)", without a newline. */
void text_tracer_title(struct buffer *out, const struct tracer_info *tracer);

/* What the counters come to, in words and without a newline. */
void text_counters(struct buffer *out, bool color, const struct tracer_info *tracer);

#define PAINT_OFF "\033[0m"
#define PAINT_BOLD "\033[1m"
#define PAINT_DIM "\033[2m"
#define PAINT_RED "\033[31m"
#define PAINT_YELLOW "\033[33m"
#define PAINT_CYAN "\033[36m"

static inline void paint(struct buffer *out, bool color, const char *code)
{
	if (color)
		buffer_puts(out, code);
}

/* The characters from offset `start` on. Only our colours hold an escape, and they take no room. */
static inline size_t text_width(const struct buffer *out, size_t start)
{
	bool in_code = false;
	size_t width = 0;

	for (size_t i = start; i < out->size; i++) {
		in_code |= out->data[i] == '\033';
		width += !in_code && (out->data[i] & 0xc0) != 0x80;
		in_code &= out->data[i] != 'm';
	}
	return width;
}
