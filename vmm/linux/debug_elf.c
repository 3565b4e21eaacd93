#include "vmm/linux/debug_elf.h"

#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <gelf.h>
#include <sys/stat.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/machine/decompress.h"

#define UNPACKED_LIMIT (2048 * MIB)

static int open_unpacked(const char *path)
{
	AUTO_MAPPED_FILE file = file_map(path);
	AUTO_BUFFER unpacked = { 0 };

	if (!file.size)
		return error_set("it is empty, or is no file that can be read");
	if (!decompress_format(file.bytes, file.size)) {
		int fd = open(path, O_RDONLY | O_CLOEXEC);

		return fd < 0 ? error_errno("cannot open it") : fd;
	}
	if (decompress(file.bytes, file.size, &unpacked, UNPACKED_LIMIT))
		return -1;
	return file_in_memory("debuginfo", unpacked.data, unpacked.size);
}

static bool has_dwarf(Elf *file)
{
	size_t names;
	GElf_Shdr header;

	if (elf_getshdrstrndx(file, &names))
		return false;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(file, section));) {
		const char *name = gelf_getshdr(section, &header) ?
					   elf_strptr(file, names, header.sh_name) :
					   NULL;

		if (name && header.sh_type != SHT_NOBITS &&
		    (!strcmp(name, ".debug_info") || !strcmp(name, ".zdebug_info")))
			return true;
	}
	return false;
}

static int describe(struct debug_elf *elf)
{
	elf_version(EV_CURRENT);

	Elf *file = elf_begin(elf->fd, ELF_C_READ_MMAP, NULL);
	const void *id = NULL;
	GElf_Ehdr header;
	bool is_elf = file && gelf_getehdr(file, &header);

	if (is_elf) {
		ssize_t size = dwelf_elf_gnu_build_id(file, &id);

		build_id_spell(id, MAX(size, 0), elf->build_id);
		elf->is_module = header.e_type == ET_REL;
		elf->has_dwarf = has_dwarf(file);
	}
	elf_end(file);
	return is_elf ? 0 : error_set("it is no ELF file");
}

struct debug_elf *debug_elf_open(const char *path)
{
	struct debug_elf *elf = allocate(1, sizeof(*elf));
	struct stat status;

	if (!elf)
		return NULL;
	elf->path = duplicate(path);
	elf->changed_at = stat(path, &status) ? 0 : status.st_mtime;
	elf->fd = open_unpacked(path);
	if (elf->path && elf->fd >= 0 && !describe(elf))
		return elf;
	debug_elf_close(elf);
	return NULL;
}

void debug_elf_close(struct debug_elf *elf)
{
	if (!elf)
		return;
	file_close(&elf->fd);
	free(elf->path);
	free(elf);
}
