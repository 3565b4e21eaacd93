#include "vmm/machine/partitions.h"

#include <inttypes.h>
#include <stdio.h>

#include "arch/boot.h"

#define SECTOR_SIZE 512

#define MBR_CODE_SIZE 440
#define MBR_ENTRIES 446
#define MBR_ENTRY_SIZE 16
#define MBR_ENTRY_TYPE 4
#define MBR_SIGNATURE 510
#define MBR_TYPE_PROTECTIVE 0xee
#define MBR_TYPE_EFI_SYSTEM 0xef

#define GPT_HEADER SECTOR_SIZE
#define GPT_ENTRIES_SECTOR (GPT_HEADER + 72)
#define GPT_ENTRY_COUNT (GPT_HEADER + 80)
#define GPT_ENTRY_SIZE (GPT_HEADER + 84)
#define GPT_SMALLEST_ENTRY 128
#define GPT_ENTRY_ATTRIBUTES 48
#define GPT_BIOS_BOOTABLE (1ULL << 2)

#define TYPE_EFI_SYSTEM "c12a7328-f81f-11d2-ba4b-00a0c93ec93b"
#define TYPE_BIOS_BOOT "21686148-6449-6e6f-744e-656564454649"

/* From the Discoverable Partitions Specification. */
static const char *const root_types[ARCH_COUNT] = {
	[ARCH_ARM64] = "b921b045-1df0-41c3-af44-4c6f280d3fae",
	[ARCH_RISCV64] = "72ec70a6-cf74-40e6-bd49-4bda08e8f224",
	[ARCH_X86_64] = "4f68bce3-e8cd-4db1-96e7-fbcaf984b709",
};

struct findings {
	bool efi_system;
	bool second_stage; /* a partition that boot code in the first sector would go on to */
	unsigned int roots; /* a bit for each architecture */
};

static bool has_type(const uint8_t *entry, const char *type)
{
	char text[sizeof(TYPE_EFI_SYSTEM)];
	uint64_t first = boot_field(entry, GPT_SMALLEST_ENTRY, 0, 8);
	uint64_t last = __builtin_bswap64(boot_field(entry, GPT_SMALLEST_ENTRY, 8, 8));

	snprintf(text, sizeof(text), "%08x-%04x-%04x-%04x-%012" PRIx64, (uint32_t)first,
		 (uint16_t)(first >> 32), (uint16_t)(first >> 48), (uint16_t)(last >> 48),
		 last << 16 >> 16);
	return !strcmp(text, type);
}

static void note_gpt_entry(struct findings *found, const uint8_t *entry)
{
	uint64_t attributes = boot_field(entry, GPT_SMALLEST_ENTRY, GPT_ENTRY_ATTRIBUTES, 8);

	/* Tools that mark a partition "bootable" often set that attribute on the EFI one. */
	if (has_type(entry, TYPE_EFI_SYSTEM))
		found->efi_system = true;
	else if (has_type(entry, TYPE_BIOS_BOOT) || attributes & GPT_BIOS_BOOTABLE)
		found->second_stage = true;
	for (enum arch_id id = 0; id < ARCH_COUNT; id++)
		found->roots |= (unsigned int)has_type(entry, root_types[id]) << id;
}

static void read_gpt(struct findings *found, const uint8_t *head, size_t size)
{
	uint64_t sector = boot_field(head, size, GPT_ENTRIES_SECTOR, 8);
	uint64_t left = boot_field(head, size, GPT_ENTRY_COUNT, 4);
	uint64_t stride = boot_field(head, size, GPT_ENTRY_SIZE, 4);

	if (!boot_has(head, size, GPT_HEADER, "EFI PART") || sector > size / SECTOR_SIZE ||
	    stride < GPT_SMALLEST_ENTRY)
		return;
	for (uint64_t at = sector * SECTOR_SIZE; left && at + stride <= size; at += stride, left--)
		note_gpt_entry(found, head + at);
}

static bool has_boot_code(const uint8_t *head)
{
	static const uint8_t none[MBR_CODE_SIZE];

	return memcmp(head, none, sizeof(none)) != 0;
}

struct partitions partitions_examine(const uint8_t *head, size_t size)
{
	struct partitions result = { 0 };
	struct findings found = { 0 };

	if (!boot_has(head, size, MBR_SIGNATURE, "\x55\xaa"))
		return result;
	for (size_t at = MBR_ENTRIES; at < MBR_SIGNATURE; at += MBR_ENTRY_SIZE) {
		found.efi_system |= head[at + MBR_ENTRY_TYPE] == MBR_TYPE_EFI_SYSTEM;
		if (head[at + MBR_ENTRY_TYPE] == MBR_TYPE_PROTECTIVE)
			read_gpt(&found, head, size);
	}
	result.boots_by_uefi = found.efi_system;
	/* Partitioners leave a stub of code on disks that are for UEFI alone. */
	result.boots_by_bios = has_boot_code(head) && (found.second_stage || !found.efi_system);
	if (__builtin_popcount(found.roots) == 1)
		result.arch = arch_get(__builtin_ctz(found.roots));
	return result;
}
