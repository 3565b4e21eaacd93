/* What the first sectors of a disk say about how it boots. A guest may have written them. */
#pragma once

#include "arch/arch.h"

/* Partition tables lie within this much of a disk's start. */
#define PARTITIONS_HEAD_SIZE (1U << 20)

struct partitions {
	bool boots_by_bios;
	bool boots_by_uefi;
	const struct arch *arch; /* where the types of its root partitions name exactly one */
};

struct partitions partitions_examine(const uint8_t *head, size_t size);
