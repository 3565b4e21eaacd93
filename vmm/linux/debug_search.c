#include "vmm/linux/debug_search.h"

#include <libgen.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/base/log.h"

#define SYSTEM_FOLDER "/usr/lib/debug"
/* A module may be built while we run. */
#define INDEX_LIFETIME_NS (10 * NS_PER_SECOND)

/* Where distributions and `make modules_install` put things, before and behind the release. */
static const char *const kernel_places[][2] = {
	{ SYSTEM_FOLDER "/boot/vmlinux-", "" },
	{ SYSTEM_FOLDER "/lib/modules/", "/vmlinux" },
	{ "/lib/modules/", "/build/vmlinux" },
	{ "/boot/vmlinux-", "" },
};
static const char *const module_folders[] = { SYSTEM_FOLDER "/lib/modules/",
					      SYSTEM_FOLDER "/usr/lib/modules/" };

/* One search for one file, and the first of each kind that it has had to pass over. */
struct hunt {
	const struct build_ids *ids;
	bool for_module;
	struct debug_elf *found;
	struct debug_elf *foreign;
	struct debug_elf *stripped;
};

static void hunt_free(struct hunt *hunt)
{
	debug_elf_close(hunt->foreign);
	debug_elf_close(hunt->stripped);
	hunt->foreign = hunt->stripped = NULL;
}

#define AUTO_HUNT __attribute__((cleanup(hunt_free))) struct hunt

static void try_file(struct hunt *hunt, const char *path)
{
	struct debug_elf *elf = hunt->found || !path ? NULL : debug_elf_open(path);

	if (!elf)
		return;

	bool is_ours = build_ids_have(hunt->ids, elf->build_id);
	struct debug_elf **place = &hunt->foreign;

	if (is_ours)
		place = elf->has_dwarf ? &hunt->found : &hunt->stripped;
	if (elf->is_module != hunt->for_module || *place)
		debug_elf_close(elf);
	else
		*place = elf;
}

PRINTF_LIKE(2, 3)
static void try_path(struct hunt *hunt, const char *format, ...)
{
	char path[PATH_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(path, sizeof(path), format, arguments);
	va_end(arguments);
	try_file(hunt, path);
}

static void try_build_ids(struct hunt *hunt, const char *folder)
{
	for (size_t i = 0; i < hunt->ids->count; i++)
		try_path(hunt, "%s/.build-id/%.2s/%s.debug", folder, hunt->ids->texts[i],
			 hunt->ids->texts[i] + 2);
}

static void try_index(struct hunt *hunt, const struct debug_index *index, const char *name)
{
	for (size_t i = 0; i < index->list.count; i++)
		if (!strcmp(index->list.items[i]->name, name))
			try_file(hunt, index->list.items[i]->path);
}

static void try_given_kernel(struct hunt *hunt, const char *path)
{
	struct debug_index index = { 0 };

	if (!path_is_folder(path)) {
		try_file(hunt, path);
		return;
	}
	try_path(hunt, "%s/vmlinux", path);
	try_build_ids(hunt, path);
	if (!hunt->found)
		debug_index_add(&index, path, true);
	try_index(hunt, &index, "");
	debug_index_clear(&index);
}

void debug_search_tell(struct debug_search *search, const char *format, ...)
{
	size_t known = search->told.names.entries.count;
	char text[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	name_pool_intern(&search->told, text);
	if (search->told.names.entries.count > known)
		log_line("%s", text);
}

int debug_search_check_path(const char *path)
{
	if (access(path, R_OK))
		return error_errno("cannot read --debuginfo %s", path);
	if (path_is_folder(path))
		return 0;

	struct debug_elf *elf = debug_elf_open(path);
	int result = 0;

	if (!elf)
		return error_set("--debuginfo %s: %s; give a vmlinux, a module or a folder", path,
				 error_text());
	if (!elf->has_dwarf)
		result = error_set(
			"--debuginfo %s has no DWARF: give the file as it was before it was stripped, of a build with CONFIG_DEBUG_INFO",
			path);
	else if (!elf->build_id[0])
		result = error_set("--debuginfo %s has no build ID to check it by", path);
	debug_elf_close(elf);
	return result;
}

bool debug_search_is_guided(const struct debug_search *search)
{
	return search->given_count || search->vmlinux;
}

static bool is_file_name(const char *release)
{
	return release[0] && release[0] != '.' && !strchr(release, '/');
}

static void note_tree(struct debug_search *search, const struct debug_elf *elf)
{
	AUTO_FREE char *copy = elf ? duplicate(elf->path) : NULL;
	const char *folder = copy ? dirname(copy) : NULL;
	AUTO_FREE char *mark = folder ? path_join(folder, "modules.order") : NULL;

	free(search->tree);
	search->tree = mark && !access(mark, F_OK) ? duplicate(folder) : NULL;
	search->is_from_server = false;
	search->indexed_at = 0;
}

static int refuse_foreign(const struct hunt *hunt, const char *release, const char *remedy)
{
	return error_set(
		"%s is of another build than the guest's kernel %s: its build ID is %s, and the guest's %s; %s",
		hunt->foreign->path, release, hunt->foreign->build_id,
		hunt->ids->count == 1 ? hunt->ids->texts[0] : "is another", remedy);
}

int debug_search_kernel(struct debug_search *search, const char *release,
			const struct build_ids *ids, struct debug_elf **out)
{
	AUTO_HUNT hunt = { .ids = ids };

	*out = NULL;
	for (size_t i = 0; i < search->given_count; i++)
		try_given_kernel(&hunt, search->given[i]);
	if (!hunt.found && !hunt.stripped && hunt.foreign)
		return refuse_foreign(&hunt, release, "give the --debuginfo of this very build");
	hunt_free(&hunt);
	try_file(&hunt, search->vmlinux);
	if (hunt.foreign && hunt.foreign->has_dwarf && search->vmlinux_is_certain)
		return refuse_foreign(&hunt, release, "run make, so that the image is made anew");
	if (hunt.foreign && hunt.foreign->build_id[0])
		debug_search_tell(search, "%s is of another build than the kernel, and is not used",
				  hunt.foreign->path);
	try_build_ids(&hunt, SYSTEM_FOLDER);
	for (size_t i = 0; i < ARRAY_SIZE(kernel_places) && is_file_name(release); i++)
		try_path(&hunt, "%s%s%s", kernel_places[i][0], release, kernel_places[i][1]);
	note_tree(search, hunt.found ?: hunt.stripped);
	*out = hunt.found;
	return 0;
}

static void try_server(struct debug_search *search, struct hunt *hunt, const char *what)
{
	const char *servers = getenv("DEBUGINFOD_URLS") ?: "";

	if (hunt->found || !hunt->ids->count || !servers[strspn(servers, " ")])
		return;
	debug_search_tell(search, "asking debuginfod for the debuginfo of %s", what);
	for (size_t i = 0; i < hunt->ids->count && !hunt->found; i++) {
		AUTO_BUFFER path = { 0 };

		if (errand_fetch(&search->errands, hunt->ids->texts[i], &path))
			continue;
		try_file(hunt, buffer_text(&path));
		error_set("what it gave is not the debuginfo of this build");
	}
	if (!hunt->found)
		debug_search_tell(search, "debuginfod gave no debuginfo of %s: %s", what,
				  error_text());
}

struct debug_elf *debug_search_fetch_kernel(struct debug_search *search,
					    const struct build_ids *ids)
{
	AUTO_HUNT hunt = { .ids = ids };

	try_server(search, &hunt, "the kernel");
	search->is_from_server = hunt.found;
	return hunt.found;
}

static void index_modules(struct debug_search *search, const char *release)
{
	struct debug_index *index = &search->index;

	debug_index_clear(index);
	for (size_t i = 0; i < search->given_count; i++)
		debug_index_add(index, search->given[i], true);
	for (size_t i = 0; i < search->module_places.count; i++)
		debug_index_add(index, search->module_places.items[i], true);
	if (search->tree)
		debug_index_add(index, search->tree, true);
	debug_index_add(index, ".", false);
	for (size_t i = 0; i < ARRAY_SIZE(module_folders) && is_file_name(release); i++) {
		AUTO_FREE char *folder = path_join(module_folders[i], release);

		if (folder)
			debug_index_add(index, folder, true);
	}
	search->indexed_at = now_ns();
}

static bool is_indexed(const struct debug_search *search, const char *name)
{
	for (size_t i = 0; name[0] && i < search->index.list.count; i++)
		if (!strcmp(search->index.list.items[i]->name, name))
			return true;
	return false;
}

bool debug_search_knows_module(struct debug_search *search, const char *release, const char *name)
{
	if (!search->indexed_at ||
	    (!is_indexed(search, name) && now_ns() - search->indexed_at > INDEX_LIFETIME_NS))
		index_modules(search, release);
	return is_indexed(search, name);
}

struct debug_elf *debug_search_module(struct debug_search *search, const char *release,
				      const char *name, const struct build_ids *ids)
{
	AUTO_HUNT hunt = { .ids = ids, .for_module = true };

	if (debug_search_knows_module(search, release, name))
		try_index(&hunt, &search->index, name);
	for (size_t i = 0; i < search->given_count; i++)
		try_build_ids(&hunt, search->given[i]);
	try_build_ids(&hunt, SYSTEM_FOLDER);
	if (search->is_from_server)
		try_server(search, &hunt, name);
	if (!hunt.found && !hunt.stripped && hunt.foreign && hunt.foreign->has_dwarf)
		debug_search_tell(
			search,
			"%s is of another build than the guest's module %s, and is not used: load that file, or give the loaded one to --debuginfo",
			hunt.foreign->path, name);
	return hunt.found;
}

void debug_search_free(struct debug_search *search)
{
	errands_end(&search->errands);
	free((void *)search->module_places.items);
	free(search->tree);
	debug_index_clear(&search->index);
	name_pool_free(&search->told);
}
