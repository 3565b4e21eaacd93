#include "vmm/client/bundle.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "vmm/base/error.h"

#define REMOVED UINT32_MAX
#define DRAFT "draft"

/* The path and the contents follow. */
struct entry {
	uint32_t path_size;
	uint32_t size;
};

struct unpacking {
	int tree;
	bool is_read;
	/* Of the last file, since most share theirs with the next. */
	char folder_path[PATH_MAX];
	int folder;
};

static void add_entry(struct buffer *bundle, const char *path, uint32_t size)
{
	struct entry entry = { strlen(path), size };

	buffer_append(bundle, &entry, sizeof(entry));
	buffer_puts(bundle, path);
}

void bundle_add(struct buffer *bundle, const char *path, const void *bytes, size_t size)
{
	bundle->failed |= size >= REMOVED;
	add_entry(bundle, path, size);
	buffer_append(bundle, bytes, size);
}

void bundle_printf(struct buffer *bundle, const char *path, const char *format, ...)
{
	va_list arguments;
	char *text;

	va_start(arguments, format);

	int size = vasprintf(&text, format, arguments);

	va_end(arguments);
	bundle->failed |= size < 0;
	if (size < 0)
		return;
	bundle_add(bundle, path, text, size);
	free(text);
}

void bundle_move(struct buffer *bundle, const char *path, struct buffer *text)
{
	bundle->failed |= text->failed;
	bundle_add(bundle, path, text->data, text->size);
	buffer_free(text);
}

void bundle_remove(struct buffer *bundle, const char *path)
{
	add_entry(bundle, path, REMOVED);
}

/* The tree has links and mounts that lead to the host's own files. */
static int open_beneath(int tree, const char *path)
{
	struct open_how how = { .flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
				.resolve =
					RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV };

	return (int)syscall(SYS_openat2, tree, path, &how, sizeof(how));
}

/* Makes it if it is missing. */
static int open_folder(int tree, char *path)
{
	int folder = open_beneath(tree, path);
	char *slash = strrchr(path, '/');

	if (folder >= 0 || errno != ENOENT || !slash)
		return folder;
	*slash = '\0';

	int parent = open_folder(tree, path);

	*slash = '/';
	if (parent < 0)
		return -1;
	mkdirat(parent, slash + 1, 0755);
	close(parent);
	return open_beneath(tree, path);
}

static int write_new(int folder, const char *name, const char *bytes, size_t size)
{
	int file = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
	ssize_t written = file < 0 ? -1 : 0;

	for (size_t done = 0; written >= 0 && done < size; done += written)
		written = write(file, bytes + done, size - done);
	if (file >= 0)
		close(file);
	return written < 0 ? -1 : 0;
}

/* Sets only errno. */
static int put(struct unpacking *unpacking, char *path, const char *bytes, uint32_t size)
{
	char *name = strrchr(path, '/');

	errno = EINVAL;
	if (!name)
		return -1;
	*name = '\0';
	if (strcmp(path, unpacking->folder_path) != 0) {
		if (unpacking->folder >= 0)
			close(unpacking->folder);
		unpacking->folder = open_folder(unpacking->tree, path);
		memcpy(unpacking->folder_path, path, name + 1 - path);
	}
	*name++ = '/';
	if (unpacking->folder < 0)
		return -1;
	if (size == REMOVED)
		return unlinkat(unpacking->folder, name, 0) && errno != ENOENT ? -1 : 0;
	if (!unpacking->is_read)
		return write_new(unpacking->folder, name, bytes, size);
	return write_new(unpacking->tree, DRAFT, bytes, size) ?:
		       renameat(unpacking->tree, DRAFT, unpacking->folder, name);
}

static int put_all(struct unpacking *unpacking, const char *bytes, size_t left)
{
	while (left) {
		char path[PATH_MAX];
		struct entry entry = { 0 };

		memcpy(&entry, bytes, MIN(left, sizeof(entry)));

		size_t size =
			sizeof(entry) + entry.path_size + (entry.size == REMOVED ? 0 : entry.size);

		if (size > left || entry.path_size >= sizeof(path))
			return error_set("the tool's files have come damaged");
		memcpy(path, bytes + sizeof(entry), entry.path_size);
		path[entry.path_size] = '\0';
		if (put(unpacking, path, bytes + sizeof(entry) + entry.path_size, entry.size))
			return error_errno("cannot make /%s for the tool", path);
		bytes += size;
		left -= size;
	}
	return 0;
}

int bundle_unpack(int bundle, int tree, bool is_read)
{
	struct unpacking unpacking = { tree, is_read, .folder = -1 };
	struct stat file;
	void *bytes = fstat(bundle, &file) ?
			      MAP_FAILED :
			      mmap(NULL, file.st_size, PROT_READ, MAP_PRIVATE, bundle, 0);

	if (bytes == MAP_FAILED)
		return error_errno("cannot read the tool's files");

	int result = put_all(&unpacking, bytes, file.st_size);

	munmap(bytes, file.st_size);
	if (unpacking.folder >= 0)
		close(unpacking.folder);
	return result;
}
