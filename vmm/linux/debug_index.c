#include "vmm/linux/debug_index.h"

#include <fts.h>

#define MOST_VISITS (1U << 20)

/* As in ext4.ko, ext4.ko.debug, ext4.ko.zst, vmlinux and vmlinux-6.12.0-1.debug. */
static void consider(struct debug_index *index, const char *path)
{
	const char *name = basename(path), *suffix = strstr(name, ".ko");
	const char *rest = text_behind(name, "vmlinux");
	bool is_module = suffix && suffix > name && (!suffix[3] || suffix[3] == '.');
	size_t length = is_module ? suffix - name : 0;

	if (!is_module && (!rest || (*rest && *rest != '-' && strcmp(rest, ".debug") != 0)))
		return;

	struct debug_candidate *item = allocate(1, sizeof(*item) + length + 1 + strlen(path) + 1);

	if (!item)
		return;
	for (size_t i = 0; i < length; i++)
		item->name[i] = (char)(name[i] == '-' ? '_' : name[i]);
	item->path = memcpy(item->name + length + 1, path, strlen(path) + 1);
	if (vector_push(&index->list, item))
		free(item);
}

void debug_index_add(struct debug_index *index, const char *path, bool descends)
{
	char *const roots[] = { (char *)path, NULL };
	FTS *walk = fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR | FTS_NOSTAT, NULL);
	FTSENT *entry;

	for (size_t i = 0; walk && i < MOST_VISITS && (entry = fts_read(walk)); i++) {
		bool is_hidden = entry->fts_level && entry->fts_name[0] == '.';

		if (entry->fts_info == FTS_D && entry->fts_level && (is_hidden || !descends))
			fts_set(walk, entry, FTS_SKIP);
		else if (entry->fts_info != FTS_D && entry->fts_info != FTS_DP && !is_hidden)
			consider(index, entry->fts_path);
	}
	if (walk)
		fts_close(walk);
}

void debug_index_clear(struct debug_index *index)
{
	while (index->list.count)
		free(index->list.items[--index->list.count]);
	free((void *)index->list.items);
	*index = (struct debug_index){ 0 };
}
