/* Random work for the toy guest, and what a tracer must make of it by the guest's own log. */
#pragma once

#include "tests/support/toy_vmm.h"

#define TOY_SET(function) (1U << (function))
/* The functions that toy_work() calls outside interrupts, and the patterns for them. */
#define TOY_VFS (TOY_SET(TOY_KMALLOC) - 1)
#define TOY_WORKERS (TOY_SET(TOY_IRQ_ENTER) - 1)
#define TOY_WORKER_NAMES "['vfs_*', 'kmalloc', 'kfree']"

/* One of a few numbers, so that a test of an argument or a result often hits. */
int32_t toy_random_value(struct toy_guest *guest);

/*
 * Three tasks call, return, sleep, move between the CPUs, hit the tracepoint and are interrupted,
 * and now and then `vmm` gets a step, unless it is NULL. In the end every call has returned.
 */
void toy_work(struct toy_guest *guest, struct toy_vmm *vmm, size_t moves);

/* An interrupt with a softirq at its end, which call any of TOY_WORKERS. */
void toy_take_interrupt(struct toy_guest *guest);

struct toy_wanted {
	uint32_t roots, members; /* TOY_SET()s, as for --trace and --graph */
	unsigned int depth;
	bool returns;
	bool (*keeps)(const struct toy_call *call); /* NULL for all */
	bool whole; /* calls are sent when they return, so not in the order of time */
};

/* The tracer's entries and returns are exactly these, in every field. Returns how many calls. */
size_t toy_assert_events(const struct toy_vmm *vmm, unsigned int tracer,
			 const struct toy_wanted *wanted);

/* Where some may be missing: each one that came is true to the log. */
void toy_assert_each_event(const struct toy_vmm *vmm, unsigned int tracer);

size_t toy_count_calls(const struct toy_guest *guest, uint32_t functions);

/* TOY_NAMES stands for any function. A row of a table counts as often as it says. */
size_t toy_count_events(const struct toy_vmm *vmm, unsigned int tracer, enum event_type type,
			enum toy_name function);
size_t toy_count_notices(const struct toy_vmm *vmm, const char *kind);

/* Of a tracer that was detached. It checks that the counters add up. */
struct tracer_counters toy_summary(const struct toy_vmm *vmm, unsigned int tracer);
