/*
 * The RAM of a guest that lives in a QEMU process: mapped where QEMU shares it, and otherwise
 * reached through /proc/PID/mem. Accesses are safe from any thread, also while the layout changes.
 */
#pragma once

#include <sys/types.h>

#include "vmm/machine/machine.h"
#include "vmm/machine/qemu/backing.h"
#include "vmm/machine/qemu/layout.h"
#include "vmm/machine/qemu/read_ahead.h"

/* It never changes. One that is replaced stays allocated, since a thread may still be in it. */
struct ram_table {
	size_t count;
	struct ram_piece *pieces;
	struct machine_ram *ranges; /* the same, as a machine lists them */
	char **mapped; /* where we see each piece, or NULL */
	struct ram_table *previous;
};

struct guest_ram {
	struct ram_table *_Atomic table;
	struct backings backings;
	int process; /* /proc/PID/mem, or -1 if we may not open that */
	bool writable;

	/* Where not NULL, called before an access fails as not in RAM. It may set a new layout. */
	void (*on_miss)(void *context);
	void *context;
};

/* On failure, ram_close() is still due. */
int ram_open(struct guest_ram *ram, const struct ram_layout *layout, pid_t pid, bool writable);
void ram_close(struct guest_ram *ram);

/* For one thread at a time. What ram_map() has given stays valid; unplugged RAM reads as zeros. */
int ram_set_layout(struct guest_ram *ram, const struct ram_layout *layout);

bool ram_is_all_mapped(const struct guest_ram *ram);

/* Where QEMU has this address, or 0 if it is not RAM. */
uint64_t ram_host_address(const struct guest_ram *ram, gpa_t address);

void *ram_map(const struct guest_ram *ram, gpa_t address, size_t size);
int ram_read(const struct guest_ram *ram, gpa_t address, void *to, size_t size);
int ram_write(const struct guest_ram *ram, gpa_t address, const void *from, size_t size);

/* Cheaper than ram_read() for a word that is not mapped, but may catch it half changed. */
int ram_glance(const struct guest_ram *ram, gpa_t address, void *to, size_t size);

/* Between these two, this thread's reads go through `ahead`. */
void ram_begin_hit(const struct guest_ram *ram, struct read_ahead *ahead);
void ram_end_hit(void);

/* Gives the mapped RAM from this address on back to the host, so that it reads as zeros. */
void ram_erase(const struct guest_ram *ram, gpa_t from);
