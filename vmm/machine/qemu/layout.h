/* Where a QEMU keeps its guest's RAM, as its monitor tells. */
#pragma once

#include "proto/address.h"
#include "vmm/machine/qemu/monitor.h"

/* Contiguous both for the guest and in QEMU. */
struct ram_piece {
	gpa_t start;
	uint64_t size;
	uint64_t host; /* the address in QEMU's process */
};

/* Sorted, without overlaps. The owner frees `items`. */
struct ram_layout {
	struct ram_piece *items;
	size_t count;
	size_t capacity;
};

/*
 * Takes the pieces that may be RAM out of the text of `info mtree`, leaving `host` 0. Another
 * region may hide all of a piece, but no part of one. `backends` is the result of query-memdev,
 * which tells RAM from the memory of devices.
 */
int layout_parse(struct ram_layout *layout, const char *tree, json_object *backends);

int layout_query(struct ram_layout *layout, struct monitor *monitor);
