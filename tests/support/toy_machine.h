/*
 * One vmm's hold on the toy guest. It fails the test at a write to memory that is not the tracer's,
 * and after each write checks that the guest would be sound if that were the last.
 */
#pragma once

#include "tests/support/toy_guest.h"

enum toy_reach {
	TOY_ATTACHED, /* nothing is mapped, so that each write is seen */
	TOY_LAUNCHED, /* all is mapped, and the guest is paused before its first initcall */
};

struct toy_machine {
	struct machine machine;
	struct toy_guest *guest;
	uint64_t writes; /* of data, and of those parts of a text batch that land whole */
	uint64_t last_write; /* vmm dies when so many have landed, and from then on all fails */

	struct machine_doorbell doorbell;
	uint64_t stops;
	bool was_held;
	gva_t caught; /* the site between whose instructions a vCPU was paused, or 0 */
	uint32_t caught_after;
};

/* machine_close() frees it, and leaves the guest running. */
struct toy_machine *toy_machine_open(struct toy_guest *guest, enum toy_reach reach);

/* As SIGKILL would. What is left of vmm can only be freed. */
void toy_machine_kill(struct toy_machine *toy);

static inline bool toy_machine_is_dead(const struct toy_machine *toy)
{
	return toy->writes >= toy->last_write;
}
