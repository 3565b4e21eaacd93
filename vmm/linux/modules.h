/* The guest's loaded modules. */
#pragma once

#include "vmm/linux/kernel.h"

enum module_state {
	MODULE_LIVE,
	MODULE_COMING,
	MODULE_GOING,
};

struct module {
	const char *name; /* lasts as long as the kernel; equal names are equal pointers */
	gva_t address; /* of its struct module */
	enum module_state state;
	uint64_t size; /* as /proc/modules has it */
	int references;
	uint64_t serial; /* another one each time that it is loaded */
	gva_t text;
	uint64_t text_size;
	gva_t init_text;
	uint64_t init_text_size; /* 0 once it is freed */
};

/*
 * Reads the list again, and the symbols and types of modules that are new. Loading the same module
 * again and again takes no more memory.
 */
int modules_refresh(struct kernel *kernel);

/* As of the last refresh, and valid until the next. */
const struct module *modules_get(const struct kernel *kernel, size_t *count);

/* Likewise: the module whose memory holds `address`, or NULL. */
const struct module *module_at(const struct kernel *kernel, gva_t address);

/* Offsets in struct module. Its text comes first, and then its init text. */
struct module_text_layout {
	uint32_t node;
	uint32_t start[2];
	uint32_t size[2]; /* of 32 bits */
};

int module_text_layout_find(const struct kernel *kernel, struct module_text_layout *out);

/* The kernel's part. */
struct module_detail *module_detail(const struct kernel *kernel, size_t index);
struct modules *modules_create(void);
void modules_destroy(struct modules *modules);
