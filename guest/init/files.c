#include "guest/init/files.h"

#include <stdint.h>

#include "guest/init/system.h"

#define SEEK_END 2
#define PROT_READ_WRITE 3
#define MAP_PRIVATE 2
#define S_IFCHR 0020000
#define STATX_MODE 2
#define COPY_STEP (1 << 30)

struct folder_entry {
	uint64_t inode;
	uint64_t offset;
	uint16_t size;
	uint8_t type;
	char name[];
};

struct file_status {
	uint32_t before[7];
	uint16_t mode;
	uint64_t after[28];
};

bool file_exists(const char *path)
{
	return !call(CALL_FACCESSAT, AT_FDCWD, path);
}

bool file_is_link(const char *path)
{
	char first;

	return call(CALL_READLINKAT, AT_FDCWD, path, &first, 1) > 0;
}

char *file_map(const char *path, size_t *size)
{
	long fd = call(CALL_OPENAT, AT_FDCWD, path);
	long length = call(CALL_LSEEK, fd, 0, SEEK_END);
	long address = call(CALL_MMAP, 0, length, PROT_READ_WRITE, MAP_PRIVATE, fd);

	call(CALL_CLOSE, fd);
	*size = address < 0 ? 0 : length;
	return address < 0 ? NULL : (char *)address; // NOLINT(performance-no-int-to-ptr)
}

char *file_read(const char *path, char *to, size_t size)
{
	long fd = call(CALL_OPENAT, AT_FDCWD, path);
	long got = call(CALL_READ, fd, to, size - 1);

	call(CALL_CLOSE, fd);
	to[got < 0 ? 0 : got] = '\0';
	return to;
}

void file_write(const char *path, long flags, const char *text)
{
	long fd = call(CALL_OPENAT, AT_FDCWD, path, O_WRONLY | flags, 0644);

	call(CALL_WRITE, fd, text, text_length(text));
	call(CALL_CLOSE, fd);
}

void folder_visit(const char *path, void (*visit)(const char *folder, const char *name))
{
	long fd = call(CALL_OPENAT, AT_FDCWD, path, O_CLOEXEC), got;
	_Alignas(struct folder_entry) char entries[1024] = { 0 };

	while ((got = call(CALL_GETDENTS, fd, entries, sizeof(entries))) > 0) {
		for (long at = 0; at < got;) {
			const struct folder_entry *entry = (const void *)(entries + at);

			if (entry->name[0] != '.')
				visit(path, entry->name);
			at += entry->size;
		}
	}
	call(CALL_CLOSE, fd);
}

static void make_parents(const char *path)
{
	char parent[PATH_SIZE];

	for (char *at = JOIN(parent, path); *at; at++) {
		if (*at != '/' || at == parent)
			continue;
		*at = '\0';
		call(CALL_MKDIRAT, AT_FDCWD, parent, 0755);
		*at = '/';
	}
}

long folder_make(const char *path)
{
	make_parents(path);
	return call(CALL_MKDIRAT, AT_FDCWD, path, 0755);
}

long file_make_link(const char *path, const char *target)
{
	make_parents(path);
	return call(CALL_SYMLINKAT, target, AT_FDCWD, path);
}

long file_make_device(const char *path, unsigned long number)
{
	make_parents(path);
	return call(CALL_MKNODAT, AT_FDCWD, path, S_IFCHR | 0600, number);
}

static long copy(const char *path, const char *file)
{
	struct file_status status = { .mode = 0755 };

	call(CALL_STATX, AT_FDCWD, file, 0, STATX_MODE, &status);

	long to =
		call(CALL_OPENAT, AT_FDCWD, path, O_WRONLY | O_CREAT | O_EXCL, status.mode & 0777);

	if (to < 0)
		return to;

	long from = call(CALL_OPENAT, AT_FDCWD, file), result;

	do
		result = call(CALL_SENDFILE, to, from, 0, COPY_STEP);
	while (result > 0);
	call(CALL_CLOSE, from);
	call(CALL_CLOSE, to);
	return result;
}

long file_place(const char *path, const char *file, bool link_will_do)
{
	make_parents(path);

	long result = call(CALL_LINKAT, AT_FDCWD, file, AT_FDCWD, path);

	if (result != -EXDEV)
		return result;
	return link_will_do ? call(CALL_SYMLINKAT, file, AT_FDCWD, path) : copy(path, file);
}
