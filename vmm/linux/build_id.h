/* The build IDs that the linker has put into the kernel and into each module. */
#pragma once

#include "vmm/linux/space.h"

#define BUILD_ID_TEXT_SIZE 65
#define BUILD_ID_MOST 8

struct kernel;

/* In hex. Besides its own, an image may hold those of vDSOs and of firmware. Start with zeros. */
struct build_ids {
	char texts[BUILD_ID_MOST][BUILD_ID_TEXT_SIZE];
	size_t count;
};

void build_ids_of_kernel(const struct kernel *kernel, struct build_ids *out);

/* Adds those in a part of a module's memory. */
void build_ids_add_region(const struct kernel *kernel, struct range region, struct build_ids *out);

bool build_ids_have(const struct build_ids *ids, const char *text);

/* One that is too long becomes "". */
void build_id_spell(const uint8_t *bytes, size_t size, char text[BUILD_ID_TEXT_SIZE]);
