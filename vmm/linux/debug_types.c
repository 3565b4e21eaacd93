#include "vmm/linux/debug_types.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/base/log.h"

/* A developer makes a new kernel, of some megabytes of BTF, every few minutes. */
#define CACHE_SIZE (256 * MIB)

struct cached {
	const char *path;
	struct stat status;
};

static char *cache_folder(void)
{
	const char *own = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");

	if (own && own[0] == '/')
		return path_join(own, "exotrace/btf");
	return home && home[0] ? path_join(home, ".cache/exotrace/btf") : NULL;
}

static int compare_newest_first(const void *a, const void *b)
{
	return order_of(((const struct cached *)b)->status.st_mtime,
			((const struct cached *)a)->status.st_mtime);
}

static void cache_trim(const char *folder)
{
	AUTO_FREE char *pattern = path_join(folder, "*.btf*");
	glob_t found = { 0 };
	size_t count = !pattern || glob(pattern, GLOB_NOSORT, NULL, &found) ? 0 : found.gl_pathc;
	AUTO_FREE struct cached *files = allocate(count + 1, sizeof(*files));
	uint64_t total = 0;

	for (size_t i = 0; files && i < count; i++)
		stat(files[i].path = found.gl_pathv[i], &files[i].status);
	if (files)
		qsort(files, count, sizeof(*files), compare_newest_first);
	for (size_t i = 0; files && i < count; i++)
		if ((total += files[i].status.st_size) > CACHE_SIZE)
			unlink(files[i].path);
	globfree(&found);
}

static void make_folders(char *path)
{
	for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(path, 0700);
		*slash = '/';
	}
}

/* Whole or not at all, since other runs may read it meanwhile. */
static int cache_store(const char *path, const struct buffer *btf)
{
	char partial[PATH_MAX + 8];

	snprintf(partial, sizeof(partial), "%s.XXXXXX", path);
	make_folders(partial);

	AUTO_CLOSE fd = mkostemp(partial, O_CLOEXEC);

	if (fd >= 0 && write(fd, btf->data, btf->size) == (ssize_t)btf->size &&
	    !rename(partial, path))
		return 0;
	error_errno("cannot write %s", path);
	unlink(partial);
	return -1;
}

static struct types *cache_load(const char *path, const struct types *base)
{
	AUTO_BUFFER btf = { 0 };

	if (file_append(&btf, path, "the cached types", CACHE_SIZE))
		return NULL;
	utimensat(AT_FDCWD, path, NULL, 0); /* for cache_trim() */
	return types_parse(btf.data, btf.size, base);
}

static int convert(struct debug_search *search, const struct debug_elf *elf, const void *base,
		   size_t base_size, struct buffer *btf)
{
	AUTO_CLOSE base_file = base ? file_in_memory("base", base, base_size) : -1;

	if (base && base_file < 0)
		return -1;
	if (!base)
		log_line("converting the DWARF of %s to BTF, once for this build", elf->path);
	if (errand_convert(&search->errands, elf->fd, base_file, btf))
		return error_context("cannot convert the DWARF of %s", elf->path);
	return 0;
}

struct types *debug_types_load(struct debug_search *search, const struct debug_elf *elf,
			       const struct types *base)
{
	AUTO_FREE char *folder = cache_folder();
	AUTO_BUFFER btf = { 0 };
	uint32_t base_size = 0;
	const void *base_bytes = base ? btf__raw_data(base->btf, &base_size) : NULL;
	char path[PATH_MAX];

	/* A module's types are numbered on from the kernel's. */
	snprintf(path, sizeof(path), "%s/%s-%08lx.btf", folder ?: "", elf->build_id,
		 crc32(0, base_bytes, base_size));

	struct types *types = folder ? cache_load(path, base) : NULL;

	if (types || convert(search, elf, base_bytes, base_size, &btf))
		return types;
	types = types_parse(btf.data, btf.size, base);
	if (!types)
		error_context("cannot use the BTF that pahole has made of %s", elf->path);
	else if (folder && cache_store(path, &btf))
		debug_search_tell(search, "the next run has to convert it again: %s", error_text());
	else if (folder)
		cache_trim(folder);
	return types;
}
