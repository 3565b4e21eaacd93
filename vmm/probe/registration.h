/*
 * Sites that are registered with the kernel, where others are patched in: by a probe on a
 * tracepoint, whose data is the site's ops, or by a timer. These serve as a source's functions.
 */
#pragma once

#include "vmm/probe/source.h"

/* Is there nothing to do? A module that goes takes our probes with it. */
bool registration_holds(const struct setup *setup, const struct site *site);

/* Writes `journal` as the site's ops, which do nothing so far. */
int registration_write(struct setup *setup, struct site *site, const struct exo_ops *journal);

/* The same, and has the guest register them. May wait. */
int registration_add(struct setup *setup, struct site *site, const struct exo_ops *journal);

int registration_apply(struct patching *patching, struct site *site);
int registration_withdraw(struct runtime *runtime, gva_t ops_address,
			  const struct exo_ops *journal);

/* The site among these that is present, and whose tracepoint the journal names. */
struct site *registration_find(const struct site_list *sites, const struct exo_ops *journal);
