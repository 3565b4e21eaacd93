/* Sites of our own, at which the guest waits for us: before a module's init, and before its end. */
#pragma once

#include "vmm/probe/setup.h"

/* Appends those that this kernel has. */
int hooks_list(struct setup *setup, struct site_list *out);

bool hooks_are_on(const struct setup *setup);

/* Marks those that change as dirty. */
void hooks_set(struct setup *setup, bool on);

/* Refuses a kernel in which the records of trace events cannot be had. */
int hooks_check_formatted(struct setup *setup);
