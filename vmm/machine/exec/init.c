#include "vmm/machine/exec/init.h"

#define EMBED(name)                                                            \
	__asm__(".pushsection .rodata\n"                                       \
		"init_" #name ": .incbin \"" #name "\"\n"                      \
		"init_" #name "_end: .popsection");                            \
	extern const char init_##name[] __attribute__((visibility("hidden"))), \
		init_##name##_end[] __attribute__((visibility("hidden")))

EMBED(arm64);
EMBED(riscv64);
EMBED(x86_64);

const char *exec_init(const struct arch *arch, size_t *size)
{
	static const char *const programs[ARCH_COUNT][2] = {
		[ARCH_ARM64] = { init_arm64, init_arm64_end },
		[ARCH_RISCV64] = { init_riscv64, init_riscv64_end },
		[ARCH_X86_64] = { init_x86_64, init_x86_64_end },
	};

	*size = (uintptr_t)programs[arch->id][1] - (uintptr_t)programs[arch->id][0];
	return programs[arch->id][0];
}
