#include "vmm/probe/runtime/code.h"

#include <zlib.h>

#ifndef GUEST_IMAGES
#define GUEST_IMAGES "build/guest"
#endif

#define EMBED(name, path)                                                   \
	__asm__(".pushsection .rodata\n"                                    \
		".balign 16\n" #name ":\n"                                  \
		".incbin \"" GUEST_IMAGES "/" path "\"\n" #name "_end:\n"   \
		".popsection");                                             \
	extern const uint8_t(name)[] __attribute__((visibility("hidden"))), \
		name##_end[] __attribute__((visibility("hidden")))

#define IMAGE(name) ((struct guest_image){ name, (uintptr_t)name##_end - (uintptr_t)(name) })

EMBED(arm64_resident, "arm64/resident");
EMBED(arm64_runtime, "arm64/runtime");
EMBED(riscv64_resident, "riscv64/resident");
EMBED(riscv64_runtime, "riscv64/runtime");
EMBED(x86_64_resident, "x86_64/resident");
EMBED(x86_64_runtime, "x86_64/runtime");

struct guest_code guest_code_for(const struct arch *arch)
{
	const struct guest_code all[ARCH_COUNT] = {
		[ARCH_ARM64] = { IMAGE(arm64_resident), IMAGE(arm64_runtime), 0 },
		[ARCH_RISCV64] = { IMAGE(riscv64_resident), IMAGE(riscv64_runtime), 0 },
		[ARCH_X86_64] = { IMAGE(x86_64_resident), IMAGE(x86_64_runtime), 0 },
	};
	struct guest_code code = all[arch->id];

	code.checksum = crc32(crc32(0, code.resident.bytes, code.resident.size), code.runtime.bytes,
			      code.runtime.size);
	return code;
}
