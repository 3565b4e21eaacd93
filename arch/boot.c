#include "arch/boot.h"

#include <sys/param.h>

#define PE_OFFSET_AT 0x3c
#define PE_SIGNATURE 0x4550
#define PE_SECTION_COUNT_AT 6
#define PE_OPTIONAL_SIZE_AT 20
#define PE_OPTIONAL_AT 24
#define PE_OPTIONAL_32_BIT 0x10b
#define SECTION_SIZE 40
#define SECTION_MEMORY_SIZE_AT 8
#define SECTION_FILE_SIZE_AT 16
#define SECTION_FILE_OFFSET_AT 20
#define SMALLEST_IMAGE 4096

/* Where the PE header is, or 0. */
static uint64_t find_header(const uint8_t *image, size_t size)
{
	uint64_t header = boot_field(image, size, PE_OFFSET_AT, 4);

	return boot_has(image, size, 0, "MZ") &&
			       boot_field(image, size, header, 4) == PE_SIGNATURE ?
		       header :
		       0;
}

bool boot_section(const uint8_t *image, size_t size, size_t index, struct boot_section *out)
{
	uint64_t header = find_header(image, size);

	if (!header || index >= boot_field(image, size, header + PE_SECTION_COUNT_AT, 2))
		return false;

	uint64_t at = header + PE_OPTIONAL_AT +
		      boot_field(image, size, header + PE_OPTIONAL_SIZE_AT, 2) +
		      index * SECTION_SIZE;
	uint64_t name = boot_field(image, size, at, sizeof(name));

	*out = (struct boot_section){
		.offset = boot_field(image, size, at + SECTION_FILE_OFFSET_AT, 4),
		.padded_size = boot_field(image, size, at + SECTION_FILE_SIZE_AT, 4),
	};
	out->size = MIN(out->padded_size, boot_field(image, size, at + SECTION_MEMORY_SIZE_AT, 4));
	memcpy(out->name, &name, sizeof(name));
	return true;
}

enum boot_verdict boot_examine_stub(const uint8_t *image, size_t size)
{
	uint64_t header = find_header(image, size);
	struct boot_section section;

	if (size < SMALLEST_IMAGE)
		return BOOT_TRUNCATED;
	if (header && boot_field(image, size, header + PE_OPTIONAL_AT, 2) == PE_OPTIONAL_32_BIT)
		return BOOT_32_BIT;
	for (size_t i = 0; boot_section(image, size, i, &section); i++)
		if (section.offset + section.padded_size > size)
			return BOOT_TRUNCATED;
	return BOOT_USABLE;
}
