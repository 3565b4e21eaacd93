#include "vmm/machine/exec/copies.h"

#include <errno.h>
#include <fts.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/base/log.h"
#include "vmm/machine/exec/needs.h"

#define MOST_ENTRIES 1000000

struct copying {
	struct packing *packing;
	struct buffer programs; /* their paths, each with a NUL */
	size_t entries;
};

static int note_name(struct packing *packing, const char *path)
{
	char **known = map_get(&packing->copied, basename(path), strlen(basename(path)));

	return known && (*known || (*known = duplicate(path))) ? 0 : -1;
}

/* Returns its path in the archive. */
static const char *add_file(struct copying *copying, const char *path)
{
	const char *stored = packing_store(copying->packing, path, "the --copy file", 0);

	if (!stored || note_name(copying->packing, path))
		return NULL;
	packing_step(copying->packing, EXEC_PLACE, path, stored);
	if (!access(path, X_OK))
		buffer_append(&copying->programs, path, strlen(path) + 1);
	return stored;
}

static int add_link(struct packing *packing, const char *path)
{
	char target[PATH_MAX] = "";

	if (readlink(path, target, sizeof(target) - 1) < 0)
		return error_errno("cannot read the --copy link '%s'", path);
	packing_step(packing, EXEC_PLACE_LINK, path, target);
	return note_name(packing, path);
}

static int add_entry(struct copying *copying, const FTSENT *entry)
{
	char mode[16];

	if (++copying->entries > MOST_ENTRIES)
		return error_of(ERROR_USAGE,
				"--copy takes at most %d files and folders: use --share or --root",
				MOST_ENTRIES);
	switch (entry->fts_info) {
	case FTS_D:
		snprintf(mode, sizeof(mode), "%u", entry->fts_statp->st_mode & 01777);
		packing_step(copying->packing, EXEC_PLACE_FOLDER, entry->fts_path, mode);
		return 0;
	case FTS_F:
		return add_file(copying, entry->fts_path) ? 0 : -1;
	case FTS_SL:
	case FTS_SLNONE:
		return add_link(copying->packing, entry->fts_path);
	case FTS_DEFAULT:
		log_line("--copy leaves out %s, which is a device, pipe or socket",
			 entry->fts_path);
		return 0;
	default:
		errno = entry->fts_errno;
		return error_errno("cannot read '%s' for --copy", entry->fts_path);
	}
}

static int add_tree(struct copying *copying, char *path)
{
	FTS *walk = fts_open((char *[]){ path, NULL }, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR,
			     NULL);
	int result = walk ? 0 : error_errno("cannot open the --copy folder '%s'", path);

	for (const FTSENT *entry; !result && (entry = fts_read(walk));)
		if (entry->fts_info != FTS_DP)
			result = add_entry(copying, entry);
	if (walk)
		fts_close(walk);
	return result;
}

/* The guest finds each under the path that the user typed, and under its bare name in /. */
static int add_copy(struct copying *copying, const char *typed)
{
	struct packing *packing = copying->packing;
	AUTO_FREE char *path = duplicate(typed);

	if (!path)
		return -1;
	for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';)
		path[--length] = '\0';

	AUTO_FREE char *bare = path_join("/", basename(path));
	AUTO_FREE char *whole = *path == '/' ? duplicate(path) : path_join(packing->start, path);
	const char *stored = NULL;

	if (!bare || !whole)
		return -1;
	if (path_is_folder(path) ? add_tree(copying, path) : !(stored = add_file(copying, path)))
		return -1;
	packing_step(packing, stored ? EXEC_OFFER : EXEC_OFFER_LINK, bare, stored ?: whole);
	return 0;
}

int copies_pack(struct packing *packing)
{
	struct copying copying = { .packing = packing };
	const struct buffer *programs = &copying.programs;
	int result = 0;

	for (size_t i = 0; !result && i < packing->config->copy_count; i++)
		result = add_copy(&copying, packing->config->copies[i]);
	/* Only now, since what one of them needs may be among the others. */
	for (size_t at = 0; !result && at < programs->size; at += strlen(programs->data + at) + 1)
		result = needs_provide_for_copy(packing, programs->data + at);
	buffer_free(&copying.programs);
	return result;
}
