/* An ELF file that may hold the debuginfo of a kernel or of a module. */
#pragma once

#include "vmm/linux/build_id.h"

struct debug_elf {
	char *path;
	int fd; /* of the unpacked contents, if the file is compressed */
	time_t changed_at;
	char build_id[BUILD_ID_TEXT_SIZE]; /* "" if it has none */
	bool is_module;
	bool has_dwarf;
};

/* NULL, with the error set, for anything but an ELF file. */
struct debug_elf *debug_elf_open(const char *path);
void debug_elf_close(struct debug_elf *elf);
