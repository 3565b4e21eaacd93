#include "vmm/machine/kernel_file.h"

#include "arch/boot.h"
#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/machine/decompress.h"
#include "vmm/machine/kernel_elf.h"

#define MOST_WRAPPERS 3
#define SPACES " \t\r\n"

#define ZBOOT_MAGIC_AT 4
#define ZBOOT_PAYLOAD_AT 8
#define ZBOOT_PAYLOAD_SIZE_AT 12

static int truncated(size_t size)
{
	return error_set("it is truncated after %zu bytes: copy or download it again", size);
}

static void replace(struct buffer *image, struct buffer inner)
{
	buffer_free(image);
	*image = inner;
}

/* The last console on the line would get the programs' output. */
static void take_command_line(struct buffer *to, const char *text, size_t size)
{
	AUTO_BUFFER copy = { 0 };

	buffer_append(&copy, text, size);
	for (const char *word = buffer_text(&copy); *(word += strspn(word, SPACES));) {
		int length = (int)strcspn(word, SPACES);

		if (!text_behind(word, "console="))
			buffer_printf(to, "%.*s ", length, word);
		word += length;
	}
}

/* Of several profiles the first one boots, and its sections override those before it. */
static bool find_unified(const struct buffer *image, const char *name, struct boot_section *out)
{
	struct boot_section section;
	size_t profiles = 0;

	*out = (struct boot_section){ 0 };
	for (size_t i = 0;
	     profiles < 2 && boot_section((const uint8_t *)image->data, image->size, i, &section);
	     i++) {
		profiles += !strcmp(section.name, ".profile");
		if (!strcmp(section.name, name))
			*out = section;
	}
	return out->size;
}

/* Each of these returns 1 if it took a wrapper off, and 0 if there was none. */
static int unwrap_unified(struct kernel_file *file)
{
	const struct buffer *image = &file->image;
	struct boot_section kernel, initrd, line;
	struct buffer inner = { 0 };

	if (!find_unified(image, ".linux", &kernel))
		return 0;
	find_unified(image, ".initrd", &initrd);
	find_unified(image, ".cmdline", &line);
	if (kernel.offset + kernel.size > image->size ||
	    initrd.offset + initrd.size > image->size || line.offset + line.size > image->size)
		return truncated(image->size);
	buffer_append(&inner, image->data + kernel.offset, kernel.size);
	buffer_append(&file->initrd, image->data + initrd.offset, initrd.size);
	take_command_line(&file->command_line, image->data + line.offset, line.size);
	replace(&file->image, inner);
	return inner.failed || file->initrd.failed ? error_set("out of memory") : 1;
}

static int unwrap_compressed(struct buffer *image)
{
	const uint8_t *bytes = (const uint8_t *)image->data;
	uint64_t start = 0, size = image->size;
	struct buffer inner = { 0 };

	if (boot_has(bytes, size, 0, "MZ") && boot_has(bytes, size, ZBOOT_MAGIC_AT, "zimg")) {
		start = boot_field(bytes, image->size, ZBOOT_PAYLOAD_AT, 4);
		size = boot_field(bytes, image->size, ZBOOT_PAYLOAD_SIZE_AT, 4);
		if (!size || start + size > image->size)
			return truncated(image->size);
		/* Some builds count a gzip trailer as lying behind the payload. */
		size = image->size - start;
	} else if (!decompress_format(bytes, size)) {
		return 0;
	}
	if (decompress(bytes + start, size, &inner, KERNEL_LIMIT)) {
		buffer_free(&inner);
		return -1;
	}
	replace(image, inner);
	return 1;
}

static void explain_foreign(const uint8_t *bytes, size_t size)
{
	if (boot_has(bytes, size, 0, "07070"))
		error_set("it is an initramfs, not a kernel image: give it to --initrd");
	else
		error_set(
			"it is %snot a Linux kernel image for arm64, riscv64 or x86-64: give a vmlinuz, bzImage or Image file",
			size ? "" : "empty, ");
}

static const struct arch *identify(const uint8_t *bytes, size_t size)
{
	for (enum arch_id id = 0; id < ARCH_COUNT; id++) {
		const struct arch *arch = arch_get(id);

		switch (arch->boot->examine(bytes, size)) {
		case BOOT_FOREIGN:
			continue;
		case BOOT_USABLE:
			return arch;
		case BOOT_TRUNCATED:
			truncated(size);
			return NULL;
		case BOOT_32_BIT:
			error_of(ERROR_UNSUPPORTED, "it is a 32-bit kernel: use one built for %s",
				 arch->name);
			return NULL;
		case BOOT_BIG_ENDIAN:
			error_of(ERROR_UNSUPPORTED,
				 "it is a big-endian kernel: use a little-endian one");
			return NULL;
		}
	}
	explain_foreign(bytes, size);
	return NULL;
}

static const struct arch *identify_elf(struct buffer *image, const uint8_t *bytes, size_t size)
{
	struct buffer inner = { 0 };
	struct kernel_elf elf;

	if (kernel_elf_open(&elf, bytes, size) || kernel_elf_extract(&elf, &inner))
		return NULL;
	replace(image, inner);
	return elf.entry ? elf.arch : identify((const uint8_t *)image->data, image->size);
}

const struct arch *kernel_file_unwrap(struct kernel_file *file)
{
	struct buffer *image = &file->image;
	int unwrapped = 1;

	for (int depth = 0; depth < MOST_WRAPPERS && unwrapped > 0; depth++)
		unwrapped = unwrap_unified(file) ?: unwrap_compressed(image);
	if (unwrapped < 0)
		return NULL;

	const uint8_t *bytes = (const uint8_t *)image->data;

	return boot_has(bytes, image->size, 0, ELFMAG) ? identify_elf(image, bytes, image->size) :
							 identify(bytes, image->size);
}

const struct arch *kernel_file_load(struct kernel_file *file, const char *path)
{
	AUTO_MAPPED_FILE mapped = file_map(path);
	const struct arch *arch;

	if (boot_has(mapped.bytes, mapped.size, 0, ELFMAG))
		arch = identify_elf(&file->image, mapped.bytes, mapped.size);
	else if (!file_append(&file->image, path, "the kernel", KERNEL_LIMIT))
		arch = kernel_file_unwrap(file);
	else
		return NULL;
	if (!arch)
		error_context("cannot boot '%s'", path);
	return arch;
}

void kernel_file_free(struct kernel_file *file)
{
	buffer_free(&file->image);
	buffer_free(&file->initrd);
	buffer_free(&file->command_line);
}
