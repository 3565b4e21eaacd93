/* Booting an Image with a device tree, as arm64 and riscv64 both do. */
#pragma once

#include "vmm/machine/kvm/devices.h"
#include "vmm/machine/launch.h"

/* On both hosts the small devices lie here. */
#define TREE_SERIAL_BASE 0x09000000
#define TREE_CLOCK_BASE 0x09010000
#define TREE_CLOCK_SIZE 0x1000
#define TREE_PCI_CONFIG_BASE 0x20000000
#define TREE_PCI_WINDOW 0x30000000

#define TREE_INTERRUPT_CONTROLLER 1 /* the phandle that the host's nodes must define */
#define TREE_INTERRUPT_CELLS 3 /* at most */

/* How the host's interrupt controller names a level-triggered line. */
struct tree_line_format {
	uint32_t cells[TREE_INTERRUPT_CELLS];
	size_t count;
	size_t number_at; /* the cell that takes the line's number */
};

/* A tree that is being written, front to back. After a failure, calls do nothing. */
struct tree {
	void *blob;
	int failure;
	gpa_t address;
	gpa_t kernel_entry;
};

/*
 * Puts the kernel and the initrd into RAM, and begins a tree between them. The caller adds the
 * CPUs, the interrupt controller and whatever else only its host has, and then finishes it.
 */
int tree_start_boot(struct tree *tree, const struct guest_memory *memory,
		    const struct boot_files *files, const char *command_line);
int tree_finish_boot(struct tree *tree, const struct devices *devices,
		     const struct tree_line_format *lines);

/* Serves an access to the serial port or to PCI's configuration space, if it is one. */
bool tree_access(struct devices *devices, struct access *access);

void tree_begin(struct tree *tree, const char *format, ...) PRINTF_LIKE(2, 3);
void tree_end(struct tree *tree);
void tree_bytes(struct tree *tree, const char *name, const void *bytes, size_t size);
void tree_string(struct tree *tree, const char *name, const char *text);
void tree_cells(struct tree *tree, const char *name, const uint32_t *cells, size_t count);
void tree_interrupts(struct tree *tree, const uint32_t *cells, size_t count);

/* For a string literal that holds several strings. */
#define TREE_STRINGS(tree, name, literal) tree_bytes(tree, name, literal, sizeof(literal))
#define TREE_LIST(...)                     \
	(const uint32_t[]){ __VA_ARGS__ }, \
		sizeof((const uint32_t[]){ __VA_ARGS__ }) / sizeof(uint32_t)
#define TREE_CELLS(tree, name, ...) tree_cells(tree, name, TREE_LIST(__VA_ARGS__))
#define TREE_INTERRUPTS(tree, ...) tree_interrupts(tree, TREE_LIST(__VA_ARGS__))
/* A 64-bit number as two cells. */
#define TREE_WIDE(value) (uint32_t)((uint64_t)(value) >> 32), (uint32_t)(value)
