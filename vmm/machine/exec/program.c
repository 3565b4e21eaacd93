#include "vmm/machine/exec/program.h"

#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/shell.h"
#include "vmm/machine/exec/folders.h"
#include "vmm/machine/exec/needs.h"

static bool root_has(const struct packing *packing, const char *path)
{
	AUTO_MAPPED_FILE file =
		*packing->root ? folders_map_in_root(packing, path) : file_map(NULL);

	return file.bytes;
}

static bool host_has(const char *path)
{
	return !access(path, F_OK) && !path_is_folder(path);
}

static int check(struct packing *packing, const char *path, const struct mapped_file *file)
{
	if (!needs_provide(packing, path, file))
		return 0;
	return error_kind() == ERROR_NOT_FOUND ? error_of(ERROR_USAGE, "%s", error_text()) : -1;
}

static int run_from_root(struct packing *packing, const char *path)
{
	AUTO_MAPPED_FILE file = folders_map_in_root(packing, path);

	packing_step(packing, EXEC_RUN, path, NULL);
	return check(packing, path, &file);
}

/* The guest finds it at `place`, and under its bare name in /. */
static int run_from_host(struct packing *packing, const char *path, const char *place)
{
	const char *stored = packing_store(packing, path, "the --exec program", 0755);
	AUTO_FREE char *bare = path_join("/", basename(path));
	AUTO_MAPPED_FILE file = file_map(path);

	if (!stored || !bare)
		return -1;
	packing_step(packing, EXEC_PLACE, place ?: bare, stored);
	packing_step(packing, EXEC_OFFER, place ? bare : path, stored);
	packing_step(packing, EXEC_RUN, place ?: bare, NULL);
	return check(packing, path, &file);
}

static int run_by_path(struct packing *packing, const char *path)
{
	bool means_host = *path != '/' && !packing->starts_here && host_has(path);

	if (!means_host && root_has(packing, path))
		return run_from_root(packing, path);
	if (*packing->root && !host_has(path))
		return error_set(
			"the --exec program '%s' is neither in --root %s nor on the host: check its path",
			path, packing->config->root);
	return run_from_host(packing, path, path);
}

/* A bare name is looked for in the working folder first, and then along PATH. */
static int run(struct packing *packing, const char *name)
{
	if (strchr(name, '/') || host_has(name))
		return run_by_path(packing, name);
	if (!strcmp(name, basename(EXEC_MODPROBE))) {
		packing_step(packing, EXEC_RUN, EXEC_MODPROBE, NULL);
		return 0;
	}

	AUTO_FREE char *in_root = *packing->root ? needs_find_in_root(packing, name) : NULL;
	AUTO_FREE char *on_host = in_root ? NULL : needs_find_on_host(name);

	if (in_root || on_host)
		return in_root ? run_from_root(packing, in_root) :
				 run_from_host(packing, on_host, NULL);
	return error_set(
		"cannot open the --exec program '%s': it is not in the current folder or on PATH%s; install it, or give its path",
		name, *packing->root ? ", in --root or on the host" : "");
}

static int choose_shell(struct packing *packing, struct buffer *words)
{
	static const char *const shells[] = { "/bin/bash", "/usr/bin/bash", "/bin/sh",
					      "/usr/bin/sh" };

	for (size_t i = 0; i < ARRAY_SIZE(shells); i++) {
		if (!root_has(packing, shells[i]))
			continue;
		buffer_append(words, shells[i], strlen(shells[i]) + 1);
		packing_step(packing, EXEC_GREET, NULL, NULL);
		return words->failed ? error_set("out of memory") : 0;
	}
	return error_of(ERROR_USAGE,
			"--root %s has no /bin/sh: install a shell there, or give --exec",
			packing->config->root);
}

static int split(const char *command, struct buffer *words)
{
	if (!shell_split(command, words))
		return error_of(ERROR_USAGE, "--exec: a quote is not closed in: %s", command);
	if (!words->size || !words->data[0])
		return error_of(ERROR_USAGE, "--exec needs a program");
	return 0;
}

static int add_arguments(struct packing *packing, const struct buffer *words)
{
	size_t count = 0;

	for (size_t at = 0; at < words->size; at += strlen(words->data + at) + 1) {
		const char *word = words->data + at;

		if (++count > EXEC_MOST_WORDS)
			return error_of(ERROR_USAGE, "--exec takes at most %d words",
					EXEC_MOST_WORDS);
		packing_step(packing, EXEC_ARGUMENT, word, NULL);
		if (at && needs_provide_commands(packing, words->data, word, strlen(word)))
			return -1;
	}
	return 0;
}

int program_pack(struct packing *packing)
{
	const char *command = packing->config->exec;
	AUTO_BUFFER words = { 0 };
	AUTO_BUFFER path = { 0 };

	if (command ? split(command, &words) : choose_shell(packing, &words))
		return -1;
	buffer_puts(&path, "PATH=");
	packing_step(packing, EXEC_VARIABLE, needs_guest_path(packing, &path), NULL);
	return run(packing, words.data) ?: add_arguments(packing, &words);
}
