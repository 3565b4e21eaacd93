#include "vmm/machine/exec/module_list.h"

#include <fts.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/hash.h"
#include "vmm/base/log.h"
#include "vmm/machine/cache.h"
#include "vmm/machine/exec/module_file.h"

#define LIST_LIMIT (64 << 20)
#define MOST_ENTRIES 500000
/* Unpacking more modules than this takes long enough to keep the result. */
#define FEW_COMPRESSED 50
#define CACHE_FORMAT 1

struct listing {
	struct buffer *index;
	const char *folder;
	struct buffer files; /* those that have to be read, each with a NUL */
	size_t compressed;
	uint64_t fingerprint; /* of their paths, sizes and times */
};

bool folder_has(const char *folder, const char *name)
{
	AUTO_FREE char *path = path_join(folder, name);

	return path && !access(path, F_OK);
}

static void add(struct buffer *index, enum module_record kind, const char *key, const char *value)
{
	size_t size = MODULE_RECORD_HEAD + strlen(key) + strlen(value) + 2;

	if (size > MODULE_RECORD_LIMIT)
		return;
	buffer_append(index, (uint8_t[]){ size & 0xff, size >> 8, kind }, MODULE_RECORD_HEAD);
	buffer_append(index, key, strlen(key) + 1);
	buffer_append(index, value, strlen(value) + 1);
}

/* From "pre: A B post: C". */
static void add_wants(struct buffer *index, const char *name, const char *text)
{
	const char *start = strstr(text, "pre:");
	AUTO_FREE char *list = start ? duplicate(start + strlen("pre:")) : NULL;

	if (list && strstr(list, "post:"))
		*strstr(list, "post:") = '\0';
	if (list)
		add(index, MODULE_WANTS, name, list);
}

/* A list that is missing is empty. */
static int read_lines(struct listing *listing, const char *name,
		      void (*take)(struct listing *listing, char *line))
{
	AUTO_FREE char *path = path_join(listing->folder, name);
	AUTO_BUFFER text = { 0 };

	if (!path || (!access(path, F_OK) && file_append(&text, path, "the list", LIST_LIMIT)))
		return -1;
	for (char *rest = text.size ? (char *)buffer_text(&text) : NULL; rest;)
		take(listing, strsep(&rest, "\n"));
	return 0;
}

static void take_built_in(struct listing *listing, char *line)
{
	char name[MODULE_NAME_SIZE];

	if (module_file_name(line, name))
		add(listing->index, MODULE_BUILT_IN, name, "");
}

/* "FILE: FILE FILE" */
static void take_dependencies(struct listing *listing, char *line)
{
	const char *file = strsep(&line, ":");
	char name[MODULE_NAME_SIZE], other[MODULE_NAME_SIZE];
	AUTO_BUFFER needs = { 0 };

	if (!module_file_name(file, name))
		return;
	while (line)
		if (module_file_name(strsep(&line, " "), other))
			buffer_printf(&needs, "%s ", other);
	add(listing->index, MODULE_FILE, name, file);
	add(listing->index, MODULE_NEEDS, name, buffer_text(&needs));
}

/* "alias GLOB NAME" */
static void take_alias(struct listing *listing, char *line)
{
	char *glob = (char *)text_behind(line, "alias ");
	char *space = glob ? strrchr(glob, ' ') : NULL;

	if (!space)
		return;
	*space = '\0';
	add(listing->index, MODULE_ALIAS, glob, space + 1);
}

/* "softdep NAME pre: ..." */
static void take_soft_dependencies(struct listing *listing, char *line)
{
	char *rest = (char *)text_behind(line, "softdep ");
	const char *name = strsep(&rest, " ");

	if (name && rest)
		add_wants(listing->index, name, rest);
}

static int read_depmod_lists(struct listing *listing)
{
	if (read_lines(listing, "modules.dep", take_dependencies) ||
	    read_lines(listing, "modules.softdep", take_soft_dependencies))
		return -1;
	return read_lines(listing, "modules.alias", take_alias);
}

static void note_file(struct listing *listing, const char *file)
{
	AUTO_FREE char *path = path_join(listing->folder, file);
	char name[MODULE_NAME_SIZE];
	struct stat status;

	if (!module_file_name(file, name) || !path || stat(path, &status))
		return;

	const uint64_t state[] = { status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec };

	buffer_append(&listing->files, file, strlen(file) + 1);
	listing->compressed += module_file_is_compressed(file);
	listing->fingerprint = hash_bytes(listing->fingerprint, path, strlen(path));
	listing->fingerprint = hash_bytes(listing->fingerprint, state, sizeof(state));
}

/* Newer trees list X.o for X.ko. */
static void take_built(struct listing *listing, char *line)
{
	const char *dot = strrchr(line, '.');
	AUTO_BUFFER file = { 0 };

	buffer_printf(&file, "%.*s.ko", dot ? (int)(dot - line) : 0, line);
	note_file(listing, buffer_text(&file));
}

static int by_name(const FTSENT **left, const FTSENT **right)
{
	return strcmp((*left)->fts_name, (*right)->fts_name);
}

static int walk_folder(struct listing *listing)
{
	FTS *walk = fts_open((char *[]){ (char *)listing->folder, NULL },
			     FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT | FTS_XDEV, by_name);
	size_t count = 0;

	if (!walk)
		return error_errno("cannot look for modules in '%s'", listing->folder);
	for (const FTSENT *entry; count++ < MOST_ENTRIES && (entry = fts_read(walk));) {
		const char *file = entry->fts_path + strlen(listing->folder);

		if (entry->fts_level && entry->fts_info != FTS_D && entry->fts_info != FTS_DP)
			note_file(listing, file + (*file == '/'));
	}
	fts_close(walk);
	if (count <= MOST_ENTRIES)
		return 0;
	return error_of(
		ERROR_USAGE,
		"'%s' has over %d files: give --modules the folder in it that has the modules",
		listing->folder, MOST_ENTRIES);
}

/* A module that cannot be read is listed by its name, and fails only if it is asked for. */
static void read_module(struct buffer *records, const char *folder, const char *file)
{
	AUTO_FREE char *path = path_join(folder, file);
	AUTO_MODULE_FILE module = { 0 };
	char name[MODULE_NAME_SIZE];
	const char *value;

	add(records, MODULE_FILE, module_file_name(file, name), file);
	if (!path || module_file_open(&module, path))
		log_line("%s", error_text());

	AUTO_FREE char *needs =
		duplicate(module_file_next(&module, "depends=", &(size_t){ 0 }) ?: "");

	for (char *comma; needs && (comma = strchr(needs, ','));)
		*comma = ' ';
	add(records, MODULE_NEEDS, name, needs ?: "");
	for (size_t at = 0; (value = module_file_next(&module, "softdep=", &at));)
		add_wants(records, name, value);
	for (size_t at = 0; (value = module_file_next(&module, "alias=", &at));)
		add(records, MODULE_ALIAS, value, name);
}

static int read_modules(struct listing *listing)
{
	const struct buffer *files = &listing->files;
	bool is_slow = listing->compressed > FEW_COMPRESSED;
	AUTO_BUFFER records = { 0 };
	char name[32];

	snprintf(name, sizeof(name), "%016" PRIx64, listing->fingerprint);

	AUTO_FREE char *kept = is_slow ? cache_path("modules", name) : NULL;

	if (kept && !access(kept, R_OK))
		return file_append(listing->index, kept, "the list of modules", LIST_LIMIT);
	if (is_slow)
		log_line("reading %zu compressed modules in %s once, since depmod has not been run",
			 listing->compressed, listing->folder);
	for (size_t at = 0; at < files->size; at += strlen(files->data + at) + 1)
		read_module(&records, listing->folder, files->data + at);
	if (records.failed || files->failed)
		return error_set("out of memory for the list of modules");
	if (kept && cache_write(kept, records.data, records.size))
		log_line("%s", error_text());
	buffer_append(listing->index, records.data, records.size);
	return 0;
}

int module_list_folder(struct buffer *index, const char *folder)
{
	struct listing listing = { index, folder, .fingerprint = CACHE_FORMAT };
	bool is_tree = folder_has(folder, "vmlinux") || folder_has(folder, ".config");

	add(index, MODULE_FOLDER, folder, "");
	if (read_lines(&listing, "modules.builtin", take_built_in))
		return -1;
	if (folder_has(folder, "modules.dep"))
		return read_depmod_lists(&listing);

	int result = is_tree && folder_has(folder, "modules.order") ?
			     read_lines(&listing, "modules.order", take_built) :
			     walk_folder(&listing);

	result = result ?: read_modules(&listing);
	buffer_free(&listing.files);
	return result;
}
