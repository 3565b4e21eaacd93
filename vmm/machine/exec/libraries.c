#include "vmm/machine/exec/libraries.h"

#include <libgen.h>
#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/machine/exec/elf.h"
#include "vmm/machine/qemu/target.h"

#define LOADER_CACHE "/etc/ld.so.cache"

/* A program or a library, and the one that it is loaded for. */
struct object {
	const char *path;
	const struct mapped_file *file;
	const struct object *parent;
};

struct search {
	struct packing *packing;
	uint32_t kind;
	bool is_musl; /* whose loader is its C library too */
	struct buffer missing; /* what to say of the first library that is */
	const char *name;
	char found[PATH_MAX];
};

static const char *bare_name(const char *path)
{
	return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}

static bool try_path(struct search *search, const char *path)
{
	AUTO_MAPPED_FILE file = file_map(path);

	return elf_kind_of(&file) == search->kind &&
	       snprintf(search->found, sizeof(search->found), "%s", path) < PATH_MAX;
}

/* `list` has colons between its folders. $ORIGIN stands for the folder of `origin`. */
static bool try_folders(struct search *search, const char *list, const char *origin)
{
	AUTO_FREE char *copy = list ? duplicate(list) : NULL;
	AUTO_FREE char *real = copy && origin ? realpath(origin, NULL) : NULL;
	const char *home = real ? dirname(real) : "";

	for (char *rest = copy, *folder; (folder = strsep(&rest, ":"));) {
		const char *tail =
			text_behind(folder, "$ORIGIN") ?: text_behind(folder, "${ORIGIN}");
		AUTO_BUFFER path = { 0 };

		buffer_printf(&path, "%s%s/%s", tail ? home : "", tail ?: folder, search->name);
		if (*folder && try_path(search, buffer_text(&path)))
			return true;
	}
	return false;
}

static bool try_tag(struct search *search, const struct object *object, uint64_t tag)
{
	return try_folders(search, elf_next_string(object->file, tag, &(size_t){ 0 }),
			   object->path);
}

/* It holds each library's path as a string. The guest's CPU may lack the host's extensions. */
static bool try_loader_cache(struct search *search)
{
	AUTO_MAPPED_FILE cache = file_map(LOADER_CACHE);
	const char *start = (const char *)cache.bytes, *end = start + cache.size;
	size_t size = strlen(search->name) + 1;

	for (const char *at = start; at && (at = memmem(at, end - at, search->name, size)); at++) {
		const char *before = memrchr(start, 0, at - start);

		if (before && at[-1] == '/' && !strstr(before + 1, "/glibc-hwcaps/") &&
		    try_path(search, before + 1))
			return true;
	}
	return false;
}

/* The last two are where Debian and Fedora keep the libraries of a cross compiler. */
static bool try_system(struct search *search)
{
	const char *cpu = target_of(search->packing->arch)->architecture;
	AUTO_BUFFER list = { 0 };

	buffer_printf(&list, "/lib/%s-linux-gnu:/usr/lib/%s-linux-gnu:", cpu, cpu);
	buffer_puts(&list, "/lib64:/usr/lib64:/lib:/usr/lib:/usr/lib32:");
	buffer_printf(&list, "/usr/%s-linux-gnu/lib:/usr/%s-linux-gnu/sys-root/lib64", cpu, cpu);
	return try_loader_cache(search) || try_folders(search, buffer_text(&list), NULL);
}

static bool try_copies(struct search *search)
{
	char **path = map_find(&search->packing->copied, search->name, strlen(search->name));

	return path && try_path(search, *path);
}

static bool find(struct search *search, const char *wanted, const struct object *object)
{
	search->name = bare_name(wanted);
	if (search->name != wanted && (try_copies(search) || try_path(search, wanted)))
		return true;
	for (const struct object *at = object; at; at = at->parent)
		if (try_tag(search, at, DT_RPATH))
			return true;
	return try_folders(search, getenv("LD_LIBRARY_PATH"), NULL) ||
	       try_tag(search, object, DT_RUNPATH) || try_copies(search) || try_system(search);
}

static int provide_needed(struct search *search, const struct object *object);

/* The guest has no loader's cache, so each library is also where any loader looks by itself. */
static int add(struct search *search, const char *wanted, const char *path, bool *is_new)
{
	static const char *const usual[] = { "/lib", "/lib64" };
	struct packing *packing = search->packing;
	const char *stored = packing_store(packing, path, "the library", 0755);
	bool *seen = stored ? map_get(&packing->libraries, path, strlen(path)) : NULL;

	if (!seen)
		return -1;
	if (strchr(wanted, '/'))
		packing_step(packing, EXEC_OFFER, wanted, stored);
	*is_new = !*seen;
	if (*seen)
		return 0;
	*seen = true;
	packing_step(packing, EXEC_OFFER, path, stored);
	for (size_t i = 0; i < ARRAY_SIZE(usual); i++) {
		AUTO_FREE char *other = path_join(usual[i], bare_name(wanted));

		if (!other)
			return -1;
		packing_step(packing, EXEC_OFFER, other, stored);
	}
	return 0;
}

static int provide(struct search *search, const char *wanted, const struct object *object)
{
	bool is_new;

	if (!find(search, wanted, object)) {
		if (!search->missing.size)
			buffer_printf(&search->missing, "'%s' needs %s", object->path, wanted);
		return 0;
	}

	AUTO_FREE char *path = duplicate(search->found);

	if (!path || add(search, wanted, path, &is_new))
		return -1;

	AUTO_MAPPED_FILE file = file_map(is_new ? path : NULL);

	return provide_needed(search, &(struct object){ path, &file, object });
}

static int provide_needed(struct search *search, const struct object *object)
{
	size_t position = 0;

	for (const char *name; (name = elf_next_string(object->file, DT_NEEDED, &position));)
		if (!(search->is_musl && text_behind(name, "libc.")) &&
		    provide(search, name, object))
			return -1;
	return 0;
}

/* glibc loads its unwinder only when a thread ends in one of these ways. */
static int provide_unwinder(struct search *search, const struct object *program)
{
	static const char *const users[] = { "pthread_cancel", "pthread_exit", "backtrace" };
	static const char name[] = "libgcc_s.so.1";
	const struct mapped_file *file = program->file;

	for (size_t i = 0; i < ARRAY_SIZE(users); i++)
		if (memmem(file->bytes, file->size, users[i], strlen(users[i]) + 1))
			return find(search, name, program) ? provide(search, name, program) : 0;
	return 0;
}

int libraries_provide(struct packing *packing, const char *path, const struct mapped_file *file)
{
	const char *loader = elf_loader(file);

	if (!loader)
		return 0;

	const struct object program = { path, file, NULL };
	struct search search = { packing, elf_kind_of(file),
				 .is_musl = strstr(loader, "/ld-musl") };
	int result = provide(&search, loader, &program)	       ?:
			     provide_needed(&search, &program) ?:
								 provide_unwinder(&search, &program);

	if (!result && search.missing.size)
		result = error_of(
			ERROR_NOT_FOUND,
			"%s, which this host lacks for %s: name its folder in LD_LIBRARY_PATH, --copy it, or give a --root that has it",
			buffer_text(&search.missing), packing->arch->name);
	buffer_free(&search.missing);
	return result;
}
