/* A dump's ELF notes: the registers of each vCPU, and what the kernel says of itself. */
#pragma once

#include "vmm/base/buffer.h"
#include "vmm/machine/machine.h"

/* Fills a zeroed `machine->dump`, and sets `machine->cpus` and, if that is NULL, `machine->arch`.
 */
int dump_notes_read(struct machine *machine, const struct buffer *notes);
