/* Tells from its first bytes whether a file is a kernel that this CPU boots. */
#pragma once

#include <string.h>

#include "arch/arch.h"

enum boot_verdict {
	BOOT_FOREIGN, /* not this architecture's format */
	BOOT_USABLE,
	BOOT_TRUNCATED,
	BOOT_32_BIT,
	BOOT_BIG_ENDIAN,
};

struct arch_boot {
	uint16_t elf_machine;
	const char *build_product; /* where a kernel build leaves the bootable file */
	enum boot_verdict (*examine)(const uint8_t *image, size_t size);
};

extern const struct arch_boot boot_arm64, boot_riscv64, boot_x86_64;

/* A little-endian field of up to 8 bytes, or 0 if it lies beyond the image. */
static inline uint64_t boot_field(const uint8_t *image, size_t size, uint64_t at, size_t width)
{
	uint64_t value = 0;

	if (at <= size && width <= size - at)
		memcpy(&value, image + at, width);
	return value;
}

static inline bool boot_has(const uint8_t *image, size_t size, size_t at, const char *magic)
{
	size_t length = strlen(magic);

	return at <= size && length <= size - at && !memcmp(image + at, magic, length);
}

struct boot_section {
	char name[9];
	uint64_t offset;
	uint64_t padded_size; /* in the file */
	uint64_t size;
};

/* Of a PE file. False past its last section, and for any other file. The place is not checked. */
bool boot_section(const uint8_t *image, size_t size, size_t index, struct boot_section *out);

/*
 * Judges an Image by the PE header of its EFI stub, the only place that gives the file's length.
 * One without a stub passes.
 */
enum boot_verdict boot_examine_stub(const uint8_t *image, size_t size);
