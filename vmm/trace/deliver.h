/* Turns a call that a tracer keeps into events, or into a sample of its table. */
#pragma once

#include "vmm/probe/clock.h"
#include "vmm/trace/tracer.h"
#include "vmm/trace/verdict.h"

#define CAUSE_NOT_RECORDED "not recorded"
#define CAUSE_NO_RETURN "return not seen"

#define DELIVER_SCRATCH_SIZE (128 << 10)

struct delivery {
	struct event_sink sink;
	const struct kernel *kernel; /* NULL between two */
	const struct guest_clock *clock;
	const struct bindings *bindings;
	size_t kept_events; /* in all trees */
	struct buffer notes;
	struct buffer strings; /* the payload of a system call that is being listed */
	char scratch[DELIVER_SCRATCH_SIZE];
};

/* A call as far as it is known. `binding` may be NULL, and so may `exit` and the verdicts. */
struct sighting {
	struct tracer *tracer;
	const struct binding *binding;
	const struct call *entry;
	const struct verdict *entry_verdict;
	const struct call *exit;
	const struct verdict *exit_verdict;
	int depth;
	bool no_return;
};

void deliver_event(struct delivery *delivery, struct event *event);

/* `tracer` may be NULL. */
void deliver_notice(struct delivery *delivery, const struct tracer *tracer, const char *kind,
		    const char *format, ...) PRINTF_LIKE(4, 5);

/* Whether --if keeps it. */
struct expr_result deliver_test(const struct sighting *sighting);

/* Counts a match against the limit. */
void deliver_match(struct tracer *tracer);
void deliver_entry(struct delivery *delivery, const struct sighting *sighting);
void deliver_return(struct delivery *delivery, const struct sighting *sighting);
void deliver_notes(struct delivery *delivery, struct tracer *tracer, const struct call *call,
		   const struct verdict *verdict);
void deliver_counted(struct delivery *delivery, const struct sighting *sighting, uint64_t calls);

/* Counts calls that the guest could not record, and sends the losses that were put off. */
void deliver_lost(struct delivery *delivery, struct tracer *tracer, unsigned int cpu,
		  uint64_t calls);

/* Counts them at once. Among a table's calls, events are put off so that they can be merged. */
void deliver_loss(struct delivery *delivery, struct tracer *tracer, struct lost_calls loss);

/* Counts a call that is not kept: as filtered, or as lost if that could not be decided. */
void deliver_rejection(struct delivery *delivery, struct tracer *tracer, unsigned int cpu,
		       struct expr_result result);
