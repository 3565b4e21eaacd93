/* The System V psABI. */
#include "arch/convention.h"

const struct arch_convention convention_x86_64 = {
	.copies_to_stack = true,
	.skips_padding = true,
	.backfills = true,
	.result_pointer_is_argument = true,
	.site_offset = 4, /* behind `endbr64` */
};
