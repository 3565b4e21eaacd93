/*
 * Events and their parts as JSON or as text, appended to a buffer. What comes out is valid UTF-8
 * without control characters, whatever the guest's strings hold, so a newline always ends a line.
 */
#pragma once

#include "vmm/base/buffer.h"
#include "vmm/trace/event.h"

enum style {
	STYLE_JSON,
	STYLE_TEXT,
	STYLE_COLOR, /* text with a terminal's colours */
};

/* What a user can ask of text. JSON has all rows, and times since the boot. */
struct text_options {
	uint64_t rows; /* the most of a table; 0 for all */
	bool wall_clock;
};

/* Keeps what makes one stream of events fast: names that are already looked up and escaped. */
struct renderer;

struct renderer *renderer_create(enum style style);
struct renderer *renderer_create_with(enum style style, struct text_options options);
void renderer_destroy(struct renderer *renderer);

/*
 * Appends whole lines: one for most events, one per row for an aggregate in JSON, none for
 * EVENT_RETIRE. In JSON each line is one object. A renderer may be spared any events but
 * EVENT_RETIRE.
 */
void render_event(struct renderer *renderer, struct buffer *out, const struct event *event);

/* A value, without a newline. `kernel` may be NULL; with it, text names pointers to functions. */
void render_value(struct buffer *out, enum style style, const struct kernel *kernel,
		  const struct value *value);

/* A quoted JSON string, or text that is safe on a terminal, without a newline. */
void render_string(struct buffer *out, enum style style, const char *bytes, size_t size);

/*
 * One line. In JSON an object with `id`, the spec's keys, `sites`, `muted`, and the counters under
 * the names that a summary gives them.
 */
void render_tracer(struct buffer *out, enum style style, const struct tracer_info *tracer);

/* One line of --list. */
void render_function(struct buffer *out, enum style style, const struct function *function);
