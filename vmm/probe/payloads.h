/* What comes with an entry besides its argument words: an event, a sample, or copies. */
#pragma once

#include "vmm/linux/context.h"
#include "vmm/probe/copies.h"
#include "vmm/probe/table.h"

struct runtime;

/* Collects the pieces of each CPU's next payload. Start with zeros. */
struct payloads {
	VECTOR(struct buffer) by_cpu;
	struct buffer stack;
};

static inline bool site_has_payload(const struct site *site)
{
	return site->function.source == SOURCE_EVENT || function_has_stack(&site->function);
}

void payloads_add(struct payloads *payloads, unsigned int cpu, const struct exo_piece *piece);

/* Completes a decoded entry, for as long as no more is added. False if the pieces do not fit it. */
bool payloads_give(struct payloads *payloads, const struct kernel *kernel, struct call *call);

static inline bool payloads_await(const struct payloads *payloads, unsigned int cpu)
{
	return cpu < payloads->by_cpu.capacity && payloads->by_cpu.items[cpu].size;
}

/* If pieces await this entry of a site without a payload. False if they are not its own. */
bool payloads_give_copies(struct payloads *payloads, unsigned int cpu, const struct site *site,
			  struct copies *out);

/* As payloads_give(), while the vCPU waits, from guest memory into `room`. A sample gets no stack.
 */
bool payload_read(const struct runtime *runtime, struct buffer *room, struct call *call);

void payloads_free(struct payloads *payloads);
