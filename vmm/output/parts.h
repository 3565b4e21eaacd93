/* The parts of a call that several formats write alike. */
#pragma once

#include "vmm/output/values.h"

/* `"fd":9,"count":1`, without braces. */
void arguments_emit_json(struct buffer *out, const struct call *call);

/* The members `ret` and `err`, each behind a comma, where the call has them. */
void result_emit_json(struct buffer *out, const struct call *call);

/* The member `show`, behind a comma, if the event has any such value. */
void shown_emit_json(struct buffer *out, const struct event *event);

/* Each value as " expression=value". */
void shown_emit_text(struct buffer *out, const struct event *event);

/* A member with an array of lines, behind a comma; nothing for NULL. */
void lines_emit_json(struct buffer *out, const char *key, const struct source_lines *lines);

/* As "function file:line". `function` stands in for a line that has none. */
void line_emit_text(struct buffer *out, const struct source_line *line, const char *function);

/* The member `stack` and those that go with it, each behind a comma. */
void stack_emit_json(struct buffer *out, const struct place *frames, size_t depth);

/* One indented line a frame, and one before it for each call that is inlined there. */
void stack_emit_text(struct buffer *out, size_t indent, const struct place *frames, size_t depth);

/* " [name]", or nothing for NULL. */
void module_emit_text(struct buffer *out, const char *module);

/* "task", "softirq", "hardirq" or "nmi". */
const char *context_name(enum context context);
