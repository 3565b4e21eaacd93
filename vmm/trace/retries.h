/*
 * One tracer's calls whose expressions need a user page that was absent at the entry, each with
 * what could be read then. Any thread may use these.
 */
#pragma once

#include "vmm/probe/call.h"

struct retry {
	struct call entry;
	gva_t address_space;
	struct buffer memo;
};

struct retries;

struct retries *retries_create(void);
void retries_destroy(struct retries *retries);

/* Takes over the memo. Calls that never return make way, the oldest first. */
void retries_add(struct retries *retries, struct retry retry);

/* Gives up the call's memo to the caller, if there is one. */
bool retries_take(struct retries *retries, const struct call *call, struct retry *out);
