/*
 * A range of kernel memory that is ours. Its pages are looked up once, so a guest that changes its
 * page tables cannot steer our writes. Safe from any thread.
 */
#pragma once

#include "vmm/linux/kernel.h"

struct region {
	struct machine *machine;
	gva_t address; /* 0 while it is closed */
	size_t size;
	struct region_page *pages;
};

int region_open(struct region *region, const struct kernel *kernel, gva_t address, size_t size);
void region_close(struct region *region);

/* Fail for a range that is not inside the region. */
int region_read(const struct region *region, size_t offset, void *to, size_t size);
int region_write(const struct region *region, size_t offset, const void *from, size_t size);

/* Aligned words of 4 or 8 bytes, with acquire and release order. One that is not there reads 0. */
uint64_t region_load(const struct region *region, size_t offset, size_t size);
int region_store(const struct region *region, size_t offset, size_t size, uint64_t value);

/* For a range within 4 KiB-aligned bounds. NULL if the machine cannot map it. */
void *region_map(const struct region *region, size_t offset, size_t size);

gpa_t region_physical(const struct region *region, size_t offset);

/* The two arguments that name a member for region_load() and region_store(). */
#define MEMBER(type, member) offsetof(struct type, member), sizeof(((struct type *)0)->member)
