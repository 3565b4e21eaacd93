#include "vmm/machine/exec/module_search.h"

#include <ctype.h>
#include <libgen.h>
#include <stdio.h>

#include "arch/boot.h"
#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/machine/exec/elf.h"
#include "vmm/machine/exec/module_file.h"
#include "vmm/machine/exec/module_list.h"

#define BZIMAGE_MAGIC_AT 0x202
#define BZIMAGE_VERSION_AT 0x20e /* an offset from the second sector */
#define SECTOR_SIZE 512
#define BANNER "Linux version "

struct search {
	const struct packing *packing;
	const char *release;
	struct buffer *index;
};

static size_t find_release(const uint8_t *image, size_t size)
{
	uint64_t offset = boot_field(image, size, BZIMAGE_VERSION_AT, 2);
	const uint8_t *end = image + size;

	if (boot_has(image, size, BZIMAGE_MAGIC_AT, "HdrS") && offset)
		return offset + SECTOR_SIZE;
	for (const uint8_t *at = image; (at = memmem(at, end - at, BANNER, strlen(BANNER)));) {
		at += strlen(BANNER);
		if (at < end && isdigit(*at))
			return at - image;
	}
	return size;
}

void module_search_release(const uint8_t *image, size_t size, char release[RELEASE_SIZE])
{
	size_t at = find_release(image, size), length = 0;

	for (; at < size && length < RELEASE_SIZE - 1 && isgraph(image[at]) && image[at] != '/';
	     at++)
		release[length++] = (char)image[at];
	release[length] = '\0';
}

/* One module speaks for its folder. The kernel judges each as it loads it. */
static int check_build(const struct search *search, const char *folder, const char *file)
{
	const struct arch *arch = search->packing->arch;
	AUTO_FREE char *path = path_join(folder, file);
	AUTO_MODULE_FILE module = { 0 };

	if (!path || module_file_open(&module, path))
		return -1;

	const char *magic = module_file_next(&module, "vermagic=", &(size_t){ 0 }) ?: "";
	size_t length = strcspn(magic, " ");

	if (elf_kind_of(&module.elf) != ELF_KIND(ELFCLASS64, arch->boot->elf_machine))
		return error_of(ERROR_USAGE, "the modules in %s are not for %s, as the kernel is",
				folder, arch->name);
	if (!*search->release ||
	    (length == strlen(search->release) && !strncmp(magic, search->release, length)))
		return 0;
	return error_of(
		ERROR_USAGE,
		"the modules in %s are for Linux %.*s, but the kernel is %s: build them again, or give that kernel's with --modules DIR",
		folder, (int)length, magic, search->release);
}

static bool is_listed(const struct search *search, const char *folder)
{
	struct module_cursor cursor = module_list_start(search->index);

	while (module_index_next(&cursor, MODULE_FOLDER, NULL))
		if (!strcmp(cursor.key, folder))
			return true;
	return false;
}

/* ERROR_NOT_FOUND if it has nothing to do with modules. */
static int add_folder(const struct search *search, const char *typed)
{
	AUTO_FREE char *folder = realpath(typed, NULL);
	AUTO_BUFFER records = { 0 };

	if (!folder || !path_is_folder(folder))
		return error_of(ERROR_NOT_FOUND, "--modules %s is no folder", typed);
	if (is_listed(search, folder))
		return 0;
	if (module_list_folder(&records, folder))
		return -1;

	struct module_cursor first = module_list_start(&records);

	if (module_index_next(&first, MODULE_FILE, NULL)) {
		if (check_build(search, folder, first.value))
			return -1;
	} else if (!folder_has(folder, "modules.builtin")) {
		return error_of(
			ERROR_NOT_FOUND,
			"--modules %s holds no module: run make modules, or give the folder with the .ko files",
			typed);
	}
	buffer_append(search->index, records.data, records.size);
	return records.failed ? error_set("out of memory for the list of modules") : 0;
}

/* Where modules_install or a package puts them below `top`; NULL if that is not there. */
static const char *installed_below(const struct search *search, const char *top,
				   struct buffer *path)
{
	static const char *const ways[] = { "usr/lib/modules", "lib/modules", "modules", "." };

	for (size_t i = 0; *search->release && i < ARRAY_SIZE(ways); i++) {
		path->size = 0;
		buffer_printf(path, "%s/%s/%s", top, ways[i], search->release);
		if (path_is_folder(buffer_text(path)) &&
		    (folder_has(path->data, "kernel") || folder_has(path->data, "modules.dep")))
			return path->data;
	}
	return NULL;
}

/* Says whether the search is over. */
static bool try_folder(const struct search *search, const char *folder)
{
	if (!folder)
		return false;
	if (!add_folder(search, folder))
		return true;
	if (error_kind() != ERROR_NOT_FOUND)
		log_line("passing over modules: %s", error_text());
	return false;
}

static bool is_in_tree(const char *folder)
{
	const char *arch = strstr(folder, "/arch/");

	while (arch && strstr(arch + 1, "/arch/"))
		arch = strstr(arch + 1, "/arch/");
	return arch && !strcmp(strchrnul(arch + strlen("/arch/"), '/'), "/boot");
}

static bool try_around_kernel(const struct search *search)
{
	AUTO_FREE char *real = realpath(search->packing->config->kernel, NULL);
	const char *folder = real ? dirname(real) : NULL;
	AUTO_FREE char *above = folder ? path_join(folder, "..") : NULL;
	AUTO_FREE char *tree = folder ? path_join(folder, "../../..") : NULL;
	AUTO_FREE char *beside = folder ? path_join(folder, "modules") : NULL;
	AUTO_BUFFER path = { 0 };

	if (!above || !tree || !beside)
		return false;
	if (is_in_tree(folder) && try_folder(search, tree))
		return true;
	if ((folder_has(folder, "modules.builtin") || folder_has(folder, "modules.order")) &&
	    try_folder(search, folder))
		return true;
	return try_folder(search, installed_below(search, folder, &path)) ||
	       try_folder(search, installed_below(search, above, &path)) ||
	       try_folder(search, beside);
}

/* A link in a --root must not lead to a folder of the host that the user has not named. */
static bool try_root(const struct search *search)
{
	const char *root = search->packing->root;
	AUTO_BUFFER path = { 0 };
	const char *folder = *root ? installed_below(search, root, &path) : NULL;
	AUTO_FREE char *real = folder ? realpath(folder, NULL) : NULL;
	const char *rest = real ? text_behind(real, root) : NULL;

	return rest && *rest == '/' && try_folder(search, real);
}

int module_search(const struct packing *packing, const char *release, struct buffer *index)
{
	const struct machine_config *config = packing->config;
	const struct search search = { packing, release, index };
	bool looks_further = true;
	AUTO_BUFFER path = { 0 };

	for (size_t i = 0; i < config->module_count; i++) {
		const char *typed = config->modules[i];

		if (!strcmp(typed, "none"))
			looks_further = false;
		else if (add_folder(&search, installed_below(&search, typed, &path) ?: typed))
			return -1;
	}
	if (looks_further && !try_around_kernel(&search) && !try_root(&search))
		try_folder(&search, installed_below(&search, "/", &path));
	return 0;
}
