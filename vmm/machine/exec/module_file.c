#include "vmm/machine/exec/module_file.h"

#include <stdio.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/machine/decompress.h"
#include "vmm/machine/exec/elf.h"

#define MODULE_LIMIT (2048ULL << 20)

int module_file_open(struct module_file *file, const char *path)
{
	if (access(path, R_OK))
		return error_errno("cannot open the module '%s'", path);
	file->elf = file->mapping = file_map(path);
	if (decompress_format(file->elf.bytes, file->elf.size)) {
		if (decompress(file->elf.bytes, file->elf.size, &file->unpacked, MODULE_LIMIT))
			return error_context("the module '%s'", path);
		file->elf =
			(struct mapped_file){ (uint8_t *)file->unpacked.data, file->unpacked.size };
	}
	file->facts = elf_section(&file->elf, ".modinfo");
	if (!file->facts.size)
		return error_set("'%s' is no kernel module, or is cut short: build it again", path);
	return 0;
}

void module_file_close(struct module_file *file)
{
	file_unmap(&file->mapping);
	buffer_free(&file->unpacked);
}

const char *module_file_next(const struct module_file *file, const char *key, size_t *position)
{
	while (*position < file->facts.size) {
		const char *text = (const char *)file->facts.bytes + *position;

		*position += strnlen(text, file->facts.size - *position) + 1;
		if (*position <= file->facts.size && text_behind(text, key))
			return text + strlen(key);
	}
	return NULL;
}

const char *module_file_name(const char *path, char name[MODULE_NAME_SIZE])
{
	static const char *const endings[] = { ".ko", ".ko.xz", ".ko.zst", ".ko.gz" };
	const char *file = basename(path), *ending = strstr(file, ".ko");

	for (size_t i = 0; ending && ending != file && i < ARRAY_SIZE(endings); i++) {
		if (strcmp(ending, endings[i]) != 0)
			continue;
		snprintf(name, MODULE_NAME_SIZE, "%.*s", (int)(ending - file), file);
		for (char *dash; (dash = strchr(name, '-'));)
			*dash = '_';
		return name;
	}
	return NULL;
}

bool module_file_is_compressed(const char *path)
{
	return strstr(basename(path), ".ko.");
}
