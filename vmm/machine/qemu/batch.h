/*
 * A batch of text writes, in a form that can be sent to another process. It goes through the
 * gdbstub, the one road on which QEMU drops the code that it has translated.
 */
#pragma once

#include "vmm/machine/qemu/gdb.h"
#include "vmm/machine/qemu/ram.h"

/*
 * Keeps the order of the writes, and joins near ones that follow each other, with the bytes between
 * them, into one packet. The guest must stand still.
 */
int batch_pack(struct buffer *batch, const struct guest_ram *ram, const struct machine_text *writes,
	       size_t count);

/* Writes all of it, or restores what was there. `native` says that the host's CPUs run the code. */
int batch_apply(const struct buffer *batch, struct gdb *gdb, const struct guest_ram *ram,
		bool native);
