/* A file that is given as a dump. The input is a list of changes to a small, sound one. */
#include <assert.h>
#include <elf.h>
#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/linux/root_search.h"

#define PAGE 4096
#define STATUS_SIZE 392
#define NOTES_SIZE (20 + STATUS_SIZE + 24 + sizeof(vmcoreinfo))

static const char sound_text[] = "OSRELEASE=6\nPAGESIZE=4096\nSYMBOL(swapper_pg_dir)=1000\n";
static char vmcoreinfo[128];
static char file[7 * PAGE];

static void put(size_t offset, uint64_t value, size_t size)
{
	memcpy(file + offset, &value, size);
}

static void put_notes(size_t at)
{
	memcpy(file + at, &(Elf64_Nhdr){ 5, STATUS_SIZE, NT_PRSTATUS }, sizeof(Elf64_Nhdr));
	memcpy(file + at + 12, "CORE", 5);
	at += 20 + STATUS_SIZE;
	memcpy(file + at, &(Elf64_Nhdr){ 11, sizeof(vmcoreinfo), 0 }, sizeof(Elf64_Nhdr));
	memcpy(file + at + 12, "VMCOREINFO", 11);
	memcpy(file + at + 24, vmcoreinfo, sizeof(vmcoreinfo));
}

static void make_elf(void)
{
	const struct {
		Elf64_Ehdr header;
		Elf64_Phdr segments[2];
		Elf64_Shdr sections[2];
		char names[16];
	} head = {
		{ "\177ELF\2\1\1", ET_CORE, EM_AARCH64, EV_CURRENT, .e_phoff = 64, .e_shoff = 176,
		  .e_phentsize = 56, 2, 64, 2, 1 },
		{ { PT_NOTE, .p_offset = 320, .p_filesz = NOTES_SIZE },
		  { PT_LOAD, .p_offset = PAGE, .p_paddr = PAGE, 2ULL * PAGE, 2ULL * PAGE } },
		{ { 0 }, { 1, SHT_STRTAB, .sh_offset = 304, 11 } },
		"\0.shstrtab",
	};

	memcpy(file, &head, sizeof(head));
	put_notes(sizeof(head));
}

/* Its blocks: the header, the subheader, two bitmaps, the table, and one page. */
static void make_kdump(void)
{
	memcpy(file, "KDUMP   \6", 10);
	memcpy(file + 272, "Unknown", 8);
	put(428, PAGE, 4);
	put(432, 1, 4);
	put(436, 2, 4);
	put(440, 8, 4);
	put(PAGE + 32, PAGE + 104 + NOTES_SIZE - sizeof(vmcoreinfo), 8);
	put(PAGE + 40, sizeof(vmcoreinfo), 8);
	put(PAGE + 48, PAGE + 104, 8);
	put(PAGE + 56, NOTES_SIZE, 8);
	put(PAGE + 96, 8, 8);
	put_notes(PAGE + 104);
	file[2UL * PAGE] = file[3UL * PAGE] = 2;
	put(4UL * PAGE, 5UL * PAGE, 8);
	put(4UL * PAGE + 8, PAGE, 4);
}

static bool try_file(size_t size)
{
	AUTO_CLOSE fd = file_in_memory("dump", file, size);
	struct root_search search;
	struct root_found found;
	char path[64];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	error_set("%s", "");

	struct machine *machine = machine_open(&(struct machine_config){ .dump = path });

	assert(machine || *error_text());
	if (!machine)
		return false;
	root_search_start(&search, machine, machine->dump->root_hint);
	root_search_next(&search, &found);
	machine_close(machine);
	return true;
}

/* The guest writes this text, and each byte of the input chooses a piece of it. */
static void try_text(const uint8_t *data, size_t size)
{
	static const char *const pieces[] = { "a",	 "b",	      ".",	   "(",
					      ")",	 "=",	      "\n",	   "=1\n",
					      ")=1\n",	 "SIZE",      "SIZE(",	   "SYMBOL(",
					      "NUMBER(", "phys_base", "OSRELEASE", "lines" };

	memset(vmcoreinfo, 0, sizeof(vmcoreinfo));
	for (size_t i = 0; i < size; i++)
		strncat(vmcoreinfo, pieces[data[i] % ARRAY_SIZE(pieces)],
			sizeof(vmcoreinfo) - 1 - strlen(vmcoreinfo));
	memset(file, 0, sizeof(file));
	(size % 2 ? make_elf : make_kdump)();
	try_file(sizeof(file));
}

/* Each change is a block, an offset of two bytes in its first quarter, and a value. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	try_text(data, size);
	memset(vmcoreinfo, 0, sizeof(vmcoreinfo));
	memcpy(vmcoreinfo, sound_text, sizeof(sound_text));
	for (int is_elf = 0; is_elf < 2; is_elf++) {
		memset(file, 0, sizeof(file));
		(is_elf ? make_elf : make_kdump)();
		for (size_t i = 0; i + 4 <= size; i += 4)
			file[data[i] % 6UL * PAGE + number_at(data + i + 1, 2) % 1024] =
				(char)data[i + 3];

		bool opened = try_file(sizeof(file) - (size % 4 == 3 ? data[size - 1] * 100UL : 0));

		assert(opened || size);
	}
	return 0;
}
