/* Compares the guest's copy of the table, and the patched text, with what we last wrote. */
#pragma once

#include "vmm/probe/setup.h"

/*
 * Marks as dirty the sites of these slots that something has overwritten, and returns whether there
 * are any. `epoch` is the guest's, as we last saw it.
 */
bool audit_slots(struct setup *setup, uint32_t epoch, size_t first, size_t end);
