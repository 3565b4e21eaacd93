#include "vmm/machine/dump/vmcoreinfo.h"

#include <stdlib.h>
#include <string.h>

#include "arch/paging.h"
#include "vmm/base/error.h"

#define LONGEST_KEY 256

/* `key` runs from the end of the last line to the value. 0 if it is missing. */
static uint64_t value_of(const char *text, const char *key, int base)
{
	const char *found = strstr(text, key);

	return found ? strtoull(found + strlen(key), NULL, base) : 0;
}

gpa_t vmcoreinfo_root(const struct arch *arch, const char *bytes, size_t size)
{
	static const char *const offsets[ARCH_COUNT] = {
		[ARCH_ARM64] = "\nNUMBER(kimage_voffset)=",
		[ARCH_RISCV64] = "\nNUMBER(va_kernel_pa_offset)=",
	};
	char text[VMCOREINFO_LIMIT + 1] = { 0 };

	memcpy(text, bytes, MIN(size, VMCOREINFO_LIMIT));

	gva_t root = value_of(text, "\nSYMBOL(swapper_pg_dir)=", 16);

	if (arch->id != ARCH_X86_64)
		return GPA(root - value_of(text, offsets[arch->id], 0));
	return GPA(root - arch->paging->image_window + value_of(text, "\nNUMBER(phys_base)=", 0));
}

/* The library sizes its cache by each such line, whatever number the guest has put there. */
static bool has_sound_page_size(const char *text, size_t size)
{
	static const char key[] = "PAGESIZE";
	const char *at = text, *end = at + size;

	while ((at = memmem(at, end - at, key, strlen(key)))) {
		char value[8] = { 0 };

		at += strlen(key);
		memcpy(value, at, MIN((size_t)(end - at), sizeof(value) - 1));
		if (strncmp(value, "=4096\n", 6) != 0 && strcmp(value, "=16384\n") != 0 &&
		    strcmp(value, "=65536\n") != 0)
			return false;
	}
	return true;
}

static const char *next_line(const char *line)
{
	const char *end = strchrnul(line, '\n');

	return end + !!*end;
}

/* With or without its closing bracket. */
static bool has_key(const char *text, const char *key, size_t length)
{
	for (const char *line = text; *line; line = next_line(line))
		if (!strncmp(line, key, length) && strchr(")=\n", line[length]))
			return true;
	return false;
}

/*
 * The library makes a path of a key such as OFFSET(page.flags), and crashes if a part of it is
 * empty, or is both a folder and a value.
 */
static bool has_sound_key(const char *text, const char *line)
{
	size_t length = strcspn(line, "=\n");

	if (length > LONGEST_KEY)
		return false;
	for (size_t i = 0; i < length; i++)
		if (line[i] == '.' && (!i || strchr(".(", line[i - 1]) || has_key(text, line, i)))
			return false;
	return true;
}

static bool has_sound_keys(const char *bytes, size_t size)
{
	char text[VMCOREINFO_LIMIT + 1] = { 0 };

	while (size && !bytes[size - 1])
		size--;
	if (size > VMCOREINFO_LIMIT || memchr(bytes, 0, size))
		return false;
	memcpy(text, bytes, size);
	for (const char *line = text; *line; line = next_line(line))
		if (!has_sound_key(text, line))
			return false;
	return true;
}

int vmcoreinfo_check(const char *text, size_t size)
{
	if (!has_sound_page_size(text, size))
		return error_set("its notes are damaged: they give no valid page size");
	if (!has_sound_keys(text, size))
		return error_set(
			"its notes are damaged: VMCOREINFO has a line that no kernel writes");
	return 0;
}
