#include "vmm/machine/exec/needs.h"

#include <ctype.h>
#include <stdio.h>
#include <unistd.h>

#include "arch/boot.h"
#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/machine/exec/elf.h"
#include "vmm/machine/exec/folders.h"
#include "vmm/machine/exec/libraries.h"

#define SYSTEM_PATH "/bin:/sbin:/usr/bin:/usr/sbin"
#define FIRST_LINE_SIZE 256 /* as much as the kernel reads */

const char *needs_guest_path(const struct packing *packing, struct buffer *out)
{
	bool is_host = !strcmp(packing->root, "/") && getenv("PATH");

	if (*packing->root)
		buffer_printf(out, EXEC_PROGRAMS ":%s:" SYSTEM_PATH ":/",
			      is_host ? getenv("PATH") : "/usr/local/sbin:/usr/local/bin");
	else
		buffer_puts(out, EXEC_PROGRAMS ":/:" SYSTEM_PATH);
	return buffer_text(out);
}

/* On the host if `packing` is NULL. */
static char *find_along(const struct packing *packing, struct buffer *list, const char *name)
{
	for (char *rest = (char *)buffer_text(list), *folder; (folder = strsep(&rest, ":"));) {
		char *path = path_join(*folder ? folder : ".", name);
		AUTO_MAPPED_FILE file =
			packing && path ? folders_map_in_root(packing, path) : file_map(path);

		if (file.bytes && (packing || !access(path, X_OK)))
			return path;
		free(path);
	}
	return NULL;
}

char *needs_find_on_host(const char *name)
{
	AUTO_BUFFER list = { 0 };

	buffer_printf(&list, "%s:" SYSTEM_PATH, getenv("PATH") ?: "/bin");
	return list.failed ? NULL : find_along(NULL, &list, name);
}

char *needs_find_in_root(const struct packing *packing, const char *name)
{
	AUTO_BUFFER list = { 0 };

	needs_guest_path(packing, &list);
	return list.failed ? NULL : find_along(packing, &list, name);
}

static bool is_script(const struct mapped_file *file)
{
	return boot_has(file->bytes, file->size, 0, "#!");
}

/* Whether a 32-bit program runs is up to the guest's kernel. */
static bool suits_guest(const struct packing *packing, const struct mapped_file *file)
{
	uint32_t kind = elf_kind_of(file);

	return ELF_KIND_IS_32_BIT(kind) ||
	       kind == ELF_KIND(ELFCLASS64, packing->arch->boot->elf_machine);
}

static bool is_shell(const char *program)
{
	static const char *const shells[] = { "sh", "bash", "dash", "ash", "ksh", "mksh", "zsh" };

	for (size_t i = 0; i < ARRAY_SIZE(shells); i++)
		if (!strcmp(basename(program), shells[i]))
			return true;
	return false;
}

/* Adds a program of the host under `name`, which may be bare, unless the guest has one. */
static int offer(struct packing *packing, const char *name, const char *path)
{
	const char *stored = packing_store(packing, path, "the program", 0755);
	AUTO_FREE char *place = strchr(name, '/') ? duplicate(name) : path_join("/bin", name);

	if (!stored || !place)
		return -1;
	packing_step(packing, EXEC_OFFER, place, stored);
	if (*path == '/')
		packing_step(packing, EXEC_OFFER, path, stored);
	return 0;
}

static bool can_run(const struct packing *packing, const char *path)
{
	AUTO_MAPPED_FILE file = file_map(path);

	return path && !access(path, X_OK) && (suits_guest(packing, &file) || is_script(&file));
}

/* A malloc'ed path on the host of a program that the guest can run, or NULL. */
static char *find_for_guest(const struct packing *packing, const char *name, bool only_copies)
{
	char **copied = map_find(&packing->copied, basename(name), strlen(basename(name)));

	if (copied && can_run(packing, *copied))
		return duplicate(*copied);
	if (only_copies)
		return NULL;

	AUTO_FREE char *path = strchr(name, '/') ? duplicate(name) : needs_find_on_host(name);

	return can_run(packing, path) ? duplicate(path) : NULL;
}

/* Scripts may name each other. */
static bool is_first_visit(struct packing *packing, const char *path)
{
	bool *seen = map_get(&packing->programs, path, strlen(path));

	return seen && !*seen && (*seen = true);
}

static int check_in_root(struct packing *packing, const char *user, const char *name)
{
	AUTO_FREE char *path =
		strchr(name, '/') ? duplicate(name) : needs_find_in_root(packing, name);
	AUTO_MAPPED_FILE file = path ? folders_map_in_root(packing, path) : file_map(NULL);

	if (path && file.bytes)
		return is_first_visit(packing, path) ? needs_provide(packing, path, &file) : 0;

	AUTO_FREE char *copied = find_for_guest(packing, name, true);

	if (copied)
		return offer(packing, name, copied);
	if (packing->config->share_count && !access(name, F_OK))
		return 0;
	return error_of(
		ERROR_NOT_FOUND,
		"'%s' needs %s, which is not in --root %s: install it there, --copy it, or give a root for %s",
		user, name, packing->config->root, packing->arch->name);
}

static int provide_interpreter(struct packing *packing, const char *script, const char *name)
{
	if (*packing->root)
		return check_in_root(packing, script, name);

	AUTO_FREE char *path = find_for_guest(packing, name, false);

	if (!path && packing->has_initrd)
		return 0;
	if (!path)
		return error_of(
			ERROR_NOT_FOUND,
			"the script '%s' needs its interpreter %s, which this host lacks for %s: --copy one of that name, or give a --root or --initrd that has it",
			script, name, packing->arch->name);

	AUTO_MAPPED_FILE file = file_map(path);

	if (offer(packing, name, path))
		return -1;
	return is_first_visit(packing, path) ? needs_provide(packing, path, &file) : 0;
}

static int provide_for_script(struct packing *packing, const char *path,
			      const struct mapped_file *file)
{
	char line[FIRST_LINE_SIZE], *rest;

	snprintf(line, sizeof(line), "%.*s", (int)MIN(file->size, sizeof(line)), file->bytes);
	line[strcspn(line, "\n")] = '\0';
	if (strchr(line, '\r'))
		return error_of(ERROR_NOT_FOUND,
				"the script '%s' has DOS line ends, which Linux cannot run", path);

	const char *interpreter = strtok_r(line + strlen("#!"), " \t", &rest);

	if (!interpreter)
		return error_of(ERROR_NOT_FOUND, "the script '%s' names no interpreter after #!",
				path);
	if (provide_interpreter(packing, path, interpreter))
		return -1;
	if (!strcmp(basename(interpreter), "env")) {
		do
			interpreter = strtok_r(NULL, " \t", &rest);
		while (interpreter && (*interpreter == '-' || strchr(interpreter, '=')));
		if (!interpreter || provide_interpreter(packing, path, interpreter))
			return interpreter ? -1 : 0;
	}
	return needs_provide_commands(packing, interpreter, (const char *)file->bytes, file->size);
}

int needs_provide(struct packing *packing, const char *path, const struct mapped_file *file)
{
	if (is_script(file))
		return provide_for_script(packing, path, file);
	if (!elf_kind_of(file))
		return error_of(
			ERROR_NOT_FOUND,
			"'%s' is neither an ELF program nor a script: begin a script with #!/bin/sh",
			path);
	if (!suits_guest(packing, file))
		return error_of(ERROR_NOT_FOUND, "'%s' is not built for %s, as the kernel is%s",
				path, packing->arch->name,
				*packing->root ? ": give a --root for that CPU" : "");
	if (*packing->root)
		return elf_loader(file) ? check_in_root(packing, path, elf_loader(file)) : 0;
	if (libraries_provide(packing, path, file))
		return packing->has_initrd && error_kind() == ERROR_NOT_FOUND ? 0 : -1;
	return 0;
}

int needs_provide_for_copy(struct packing *packing, const char *path)
{
	AUTO_MAPPED_FILE file = file_map(path);

	if (*packing->root || packing->has_initrd || !is_first_visit(packing, path) ||
	    !needs_provide(packing, path, &file))
		return 0;
	if (error_kind() != ERROR_NOT_FOUND)
		return -1;
	if (suits_guest(packing, &file))
		log_line("%s", error_text());
	return 0;
}

static int provide_command(struct packing *packing, const char *word)
{
	/* Ours knows the guest's modules. */
	AUTO_FREE char *path =
		strcmp(word, "modprobe") ? find_for_guest(packing, word, false) : NULL;

	return path ? offer(packing, word, path) ?: needs_provide_for_copy(packing, path) : 0;
}

static bool is_in_word(char letter)
{
	return isalnum((unsigned char)letter) || (letter && strchr("_./+-", letter));
}

/* Any word may be a command, as behind xargs or timeout. One too many does no harm. */
int needs_provide_commands(struct packing *packing, const char *program, const char *text,
			   size_t size)
{
	if (*packing->root || packing->has_initrd || !is_shell(program))
		return 0;
	for (size_t at = 0; at < size; at++) {
		size_t start = at;

		if (text[at] == '#' && (!at || isspace((unsigned char)text[at - 1])))
			while (at < size && text[at] != '\n')
				at++;
		while (at < size && is_in_word(text[at]))
			at++;
		if (at == start || text[start] == '#')
			continue;

		AUTO_FREE char *word = strndup(text + start, at - start);

		if (word && provide_command(packing, word))
			return -1;
	}
	return 0;
}
