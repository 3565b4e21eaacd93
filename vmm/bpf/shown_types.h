/* The likeness's part for /sys/kernel/btf. */
#pragma once

#include "vmm/base/buffer.h"
#include "vmm/linux/modules.h"

struct shown_object {
	char *name;
	struct types *types;
	const struct types *source; /* the kernel's own, which may have gone */
};

/* Zeros are empty. */
struct shown_types {
	VECTOR(struct shown_object) objects; /* the core first */
	VECTOR(struct types *) replaced;
	/* What has been added to the guest's core, and where its modules' own used to begin: */
	uint32_t more_ids, more_strings, first_id, first_string;
};

int shown_types_add_core(struct shown_types *shown, const struct kernel *kernel,
			 struct buffer *bundle);

/* Does nothing for one that it has already, or that has no types. */
int shown_types_add_module(struct shown_types *shown, const struct kernel *kernel,
			   const char *module, struct buffer *bundle);

void shown_types_free(struct shown_types *shown);
