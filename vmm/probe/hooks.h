/*
 * Sites of our own. The guest waits for us before a module's init and before its own end, and shows
 * us the records of trace events. For traps it waits once in its boot, and shows the end of a step.
 */
#pragma once

#include "vmm/probe/setup.h"

/* Appends those that this kernel has. */
int hooks_list(struct setup *setup, struct site_list *out);

bool hooks_are_on(const struct setup *setup);

/* Does the kernel have a site for it? */
bool hooks_have(const struct setup *setup, enum site_hook hook);

/* Marks those that change as dirty. */
void hooks_set(struct setup *setup, bool on);

/* Does the kernel have the site where it hands perf a trace event's record? Hold the lock. */
bool hooks_can_see_records(struct setup *setup);
