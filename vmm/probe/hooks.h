/* Sites of our own, at which the guest waits for us: before a module's init, and before its end. */
#pragma once

#include "vmm/probe/setup.h"

/* Appends those that this kernel has. */
int hooks_list(struct setup *setup, struct site_list *out);

bool hooks_are_on(const struct setup *setup);

/* Marks those that change as dirty. */
void hooks_set(struct setup *setup, bool on);
