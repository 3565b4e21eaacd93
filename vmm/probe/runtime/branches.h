/* Our x86-64 code guards its returns and indirect jumps against Spectre as the guest's own does. */
#pragma once

#include "proto/abi.h"
#include "vmm/linux/kernel.h"

struct branch_guards {
	gva_t return_thunk; /* 0: the guest uses a bare `ret` */
	bool retpolines;
};

/* Looks at what the kernel has made of its own code, so that must have had its alternatives. */
int branch_guards_find(const struct kernel *kernel, struct branch_guards *out);

static inline bool fixup_is_branch(const struct exo_fixup *fixup)
{
	return fixup->field == EXO_FIXUP_RETURN || fixup->field == EXO_FIXUP_DISPATCH;
}

/* Applies such a fixup to an image that will lie at `address`. */
int branch_relocate(const struct branch_guards *guards, const struct exo_fixup *fixup,
		    uint8_t *image, gva_t address);
