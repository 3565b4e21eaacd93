/* Tells the user what a tool's maps and records lack, since the tool cannot know. */
#pragma once

#include "vmm/bpf/estate.h"

/* What has been told so far. Start with zeros. */
struct shortfall {
	uint64_t lost, records, damaged, muted_ns;
	bool muted;
	bool user_stacks;
	uint64_t due_at;
};

/* These append lines to `out`, each with a NUL. Hold the runner's lock. */
void shortfall_news(struct shortfall *told, struct estate *estate, struct buffer *out);

/* Once every placement has ended. */
void shortfall_total(const struct estate *estate, struct buffer *out);
