/* What a program gets in its first register. Registers are laid out as the host's CPU has them. */
#pragma once

#include "vmm/bpf/firing.h"

#if defined(__aarch64__)
#define CONTEXT_HOST_ARCH ARCH_ARM64
#elif defined(__riscv)
#define CONTEXT_HOST_ARCH ARCH_RISCV64
#else
#define CONTEXT_HOST_ARCH ARCH_X86_64
#endif

/* Programs copy a fixed size from a string at the end of a record, and so read past that. */
#define CONTEXT_SLACK 1024

union context_room {
	char bytes[EXO_MAX_PAYLOAD + CONTEXT_SLACK];
	uint64_t words[(EXO_MAX_PAYLOAD + CONTEXT_SLACK) / sizeof(uint64_t)];
};

/* Sets what `out` says of the context. False if this hit is none of the point's. */
bool context_make(const struct firing *firing, union context_room *room, struct surroundings *out);

/* Where the kernel would say that the probe is. */
gva_t context_pc(const struct firing *firing);
