/* AAPCS64. The address of a result in memory goes in x8, which is no argument register. */
#include "arch/convention.h"

const struct arch_convention convention_arm64 = {
	.aligns_pairs = true,
	.aligns_by_members = true,
	.site_offset = 4, /* behind `mov x9, x30` */
	.landing_pad = 0xd503245f, /* bti c */
};
