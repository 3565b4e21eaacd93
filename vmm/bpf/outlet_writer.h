/* The side of an outlet that maps and programs use. */
#pragma once

#include "vmm/bpf/outlet.h"

/* `size` is a power of two of pages. Gives 0, or a negative errno with the error set. */
int outlet_create_ring(size_t size, struct outlet **out);

/* Of a perf buffer: 0 or a negative errno, as bpf_perf_event_output() gives. */
int outlet_put_sample(struct outlet *outlet, const void *data, size_t size);

/* Of a ring buffer; NULL if there is no room. The tool reads no further until the commit. */
void *outlet_reserve(struct outlet *outlet, uint64_t size);
void outlet_commit(struct outlet *outlet, void *record, size_t size, bool discards);

/* Of a ring buffer, as bpf_ringbuf_query(). */
uint64_t outlet_query(const struct outlet *outlet, uint64_t what);
