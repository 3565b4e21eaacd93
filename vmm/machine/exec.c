#include "vmm/machine/exec.h"

#include <elf.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "arch/boot.h"
#include "proto/exec.h"
#include "vmm/base/error.h"
#include "vmm/base/shell.h"
#include "vmm/machine/exec_init.h"
#include "vmm/machine/file.h"

#define FILE_LIMIT (2048ULL << 20)
#define CPIO_ALIGNMENT 4

struct packing {
	const struct machine_config *config;
	const struct arch *arch;
	struct buffer *initrd;
	struct buffer plan;
	unsigned int files;
};

int exec_split(const char *command, struct buffer *words)
{
	if (!shell_split(command, words))
		return error_of(ERROR_USAGE, "--exec: a quote is not closed in: %s", command);
	if (!words->size || !words->data[0])
		return error_of(ERROR_USAGE, "--exec needs a program");
	return 0;
}

static void pad(struct buffer *archive)
{
	buffer_append(archive, "\0\0\0", align_up(archive->size, CPIO_ALIGNMENT) - archive->size);
}

/* The "newc" format: inode, mode, owner, group, links, time, size, four devices, name size, sum. */
static void add_entry(struct buffer *archive, const char *path, unsigned int mode,
		      const void *bytes, size_t size)
{
	const size_t fields[] = { 0, mode, 0, 0, 1, 0, size, 0, 0, 0, 0, strlen(path) + 1, 0 };

	pad(archive);
	buffer_puts(archive, "070701");
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		buffer_printf(archive, "%08zx", fields[i]);
	buffer_append(archive, path, strlen(path) + 1);
	pad(archive);
	buffer_append(archive, bytes, size);
	pad(archive);
}

static void add_to_plan(struct packing *packing, char kind, const char *text)
{
	buffer_putc(&packing->plan, kind);
	buffer_append(&packing->plan, text, strlen(text) + 1);
}

/* The guest finds a file under the path that the user typed, and under its bare name in /. */
static void add_file(struct packing *packing, const char *typed, const struct buffer *contents,
		     unsigned int mode)
{
	char stored[64];

	snprintf(stored, sizeof(stored), EXEC_FOLDER "/%u", packing->files++);
	add_entry(packing->initrd, stored, S_IFREG | mode, contents->data, contents->size);
	add_to_plan(packing, EXEC_PLAN_FILE, stored);
	add_to_plan(packing, EXEC_PLAN_PLACE, typed);
	add_to_plan(packing, EXEC_PLAN_ALIAS, basename(typed));
}

static int add_copy(struct packing *packing, const char *path)
{
	AUTO_BUFFER contents = { 0 };
	struct stat status = { .st_mode = 0644 };

	if (file_append(&contents, path, "the --copy file", FILE_LIMIT))
		return -1;
	stat(path, &status);
	add_file(packing, path, &contents, status.st_mode & 0777);
	return 0;
}

static bool needs_loader(const uint8_t *image, size_t size)
{
	uint64_t table = boot_field(image, size, offsetof(Elf64_Ehdr, e_phoff), 8);
	uint64_t count = boot_field(image, size, offsetof(Elf64_Ehdr, e_phnum), 2);

	for (uint64_t i = 0; i < count; i++) {
		if (boot_field(image, size, table + i * sizeof(Elf64_Phdr), 4) == PT_INTERP)
			return true;
	}
	return false;
}

/* Other files may bring an interpreter; without any, the program must stand alone. */
static int check_program(const struct packing *packing, const char *path,
			 const struct buffer *contents)
{
	const uint8_t *image = (const uint8_t *)contents->data;
	size_t size = contents->size;
	bool alone = !packing->config->initrd && !packing->config->copy_count;

	if (boot_has(image, size, 0, "#!") && !alone)
		return 0;
	if (!boot_has(image, size, 0, ELFMAG))
		return error_of(
			ERROR_USAGE,
			"--exec: '%s' is not an ELF program; a script needs its interpreter from --copy or --initrd",
			path);
	/* Whether a 32-bit program runs is up to the guest's kernel. */
	if (boot_field(image, size, EI_CLASS, 1) == ELFCLASS32)
		return 0;
	if (boot_field(image, size, offsetof(Elf64_Ehdr, e_machine), 2) !=
	    packing->arch->boot->elf_machine)
		return error_of(ERROR_USAGE, "--exec: '%s' is not built for %s, as the kernel is",
				path, packing->arch->name);
	if (alone && needs_loader(image, size))
		return error_of(
			ERROR_USAGE,
			"--exec: '%s' is linked dynamically: link it with -static, or --copy its loader and libraries",
			path);
	return 0;
}

/* A bare name is looked for in the working folder first, and then along PATH. */
static const char *find_program(const char *name, struct buffer *path)
{
	const char *at = strchr(name, '/') || !access(name, F_OK) ? NULL : getenv("PATH");

	while (at && *at) {
		size_t length = strcspn(at, ":");

		path->size = 0;
		buffer_printf(path, "%.*s/%s", (int)length, at, name);
		if (!access(buffer_text(path), X_OK))
			return buffer_text(path);
		at += length + (at[length] != '\0');
	}
	return name;
}

static int add_program(struct packing *packing)
{
	AUTO_BUFFER words = { 0 };
	AUTO_BUFFER found = { 0 };
	AUTO_BUFFER contents = { 0 };

	if (exec_split(packing->config->exec, &words))
		return -1;

	const char *path = find_program(words.data, &found);

	if (file_append(&contents, path, "the --exec program", FILE_LIMIT) ||
	    check_program(packing, path, &contents))
		return -1;
	add_file(packing, words.data, &contents, 0755);
	for (size_t at = 0; at < words.size; at += strlen(words.data + at) + 1)
		add_to_plan(packing, EXEC_PLAN_ARGUMENT, words.data + at);
	return 0;
}

static int add_everything(struct packing *packing)
{
	size_t size;
	const char *init = exec_init(packing->arch, &size);

	add_entry(packing->initrd, EXEC_FOLDER, S_IFDIR | 0755, NULL, 0);
	add_entry(packing->initrd, EXEC_INIT, S_IFREG | 0755, init, size);
	if (add_program(packing))
		return -1;
	for (size_t i = 0; i < packing->config->copy_count; i++) {
		if (add_copy(packing, packing->config->copies[i]))
			return -1;
	}
	if (packing->plan.size >= EXEC_PLAN_LIMIT)
		return error_of(ERROR_USAGE, "--exec and --copy take at most %d KiB of names",
				EXEC_PLAN_LIMIT >> 10);
	add_entry(packing->initrd, EXEC_PLAN, S_IFREG | 0600, packing->plan.data,
		  packing->plan.size);
	add_entry(packing->initrd, "TRAILER!!!", 0, NULL, 0);
	if (packing->initrd->failed || packing->plan.failed)
		return error_set("out of memory for the initramfs");
	return 0;
}

int exec_pack(struct buffer *initrd, const struct machine_config *config, const struct arch *arch,
	      uint64_t *token)
{
	struct packing packing = { .config = config, .arch = arch, .initrd = initrd };

	if (getrandom(token, sizeof(*token), 0) != sizeof(*token))
		return error_errno("cannot get random bytes");
	*token |= 1;
	buffer_append(&packing.plan, token, sizeof(*token));

	int result = add_everything(&packing);

	buffer_free(&packing.plan);
	return result;
}
