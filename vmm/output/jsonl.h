/* Events as JSON lines. docs/output.md lists every type and key. */
#pragma once

#include "vmm/output/record.h"

struct jsonl;

/* `labels` may be NULL. */
struct jsonl *jsonl_create(const struct spec_list *labels);
void jsonl_destroy(struct jsonl *jsonl);
void jsonl_render(struct jsonl *jsonl, struct buffer *out, const struct record *record);

/* An object, without a newline. */
void jsonl_tracer(struct buffer *out, const struct tracer_info *tracer, bool with_counters);

/* Members, each behind a comma. */
void jsonl_function(struct buffer *out, const struct function *function);
