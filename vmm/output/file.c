#include "vmm/output/file.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "vmm/base/error.h"

bool file_names_stdout(const char *path)
{
	return !path || !strcmp(path, "-") || !strcmp(path, "/dev/stdout");
}

static int open_path(struct output_file *file, const char *path)
{
	const int flags = O_WRONLY | O_CLOEXEC | O_NOCTTY;
	int descriptor = open(path, flags);

	if (descriptor >= 0 || errno != ENOENT)
		return descriptor;
	descriptor = open(path, flags | O_CREAT, 0666);
	file->created = descriptor >= 0;
	return descriptor;
}

int file_open(struct output_file *file, const char *path)
{
	*file = (struct output_file){ .is_stdout = file_names_stdout(path) };
	file->name = duplicate(file->is_stdout ? "standard output" : path);
	if (!file->name)
		return -1;
	file->descriptor = file->is_stdout ? STDOUT_FILENO : open_path(file, path);
	if (file->descriptor < 0 || fstat(file->descriptor, &file->identity)) {
		file_fail(file, "open", errno);
		return file_finish(file);
	}
	if (!file->is_stdout && S_ISREG(file->identity.st_mode))
		file->real_path = realpath(path, NULL);
	return 0;
}

void file_fail(struct output_file *file, const char *step, int number)
{
	if (!file->failure) {
		file->failure = number;
		file->failed_step = step;
	}
}

static const char *remedy(int number)
{
	switch (number) {
	case ENOSPC:
	case EDQUOT:
	case EFBIG:
		return " (the output is cut short; make room, trace less, or use --flight)";
	case EPIPE:
		return " (its reader has gone)";
	case ENOENT:
		return " (create its folder first)";
	default:
		return "";
	}
}

int file_check(const struct output_file *file)
{
	if (!file->failure)
		return 0;
	return error_set("cannot %s %s: %s%s", file->failed_step, file->name,
			 strerror(file->failure), remedy(file->failure));
}

static void cut_to(struct output_file *file, off_t size)
{
	file->size = size;
	if (ftruncate(file->descriptor, size) || lseek(file->descriptor, size, SEEK_SET) < 0)
		file_fail(file, "write", errno);
}

void file_claim(struct output_file *file, bool empty)
{
	file->created = false;
	/* After a truncation, even of an empty file, ext4 writes everything out at the close. */
	if (empty && !file->is_stdout && S_ISREG(file->identity.st_mode) &&
	    lseek(file->descriptor, 0, SEEK_END))
		cut_to(file, 0);
}

size_t write_fully(int descriptor, const void *bytes, size_t size)
{
	size_t done = 0;

	while (done < size) {
		ssize_t written = write(descriptor, (const char *)bytes + done, size - done);

		if (written > 0)
			done += written;
		else if (written < 0 && errno == EAGAIN)
			poll(&(struct pollfd){ descriptor, POLLOUT, 0 }, 1, -1);
		else if (!written || errno != EINTR)
			break;
	}
	return done;
}

/* After a full disk, takes the part of a line off the end, so that the rest can be parsed. */
static void keep_whole_lines(struct output_file *file, const char *bytes, size_t written)
{
	const char *last = file->trailer ? NULL : memrchr(bytes, '\n', written);

	cut_to(file, file->size + (last ? last + 1 - bytes : 0));
	if (file->trailer && file->size)
		write_fully(file->descriptor, file->trailer, strlen(file->trailer));
}

static void write_bytes(struct output_file *file, const char *bytes, size_t size)
{
	if (file->failure || !size)
		return;
	errno = EIO;

	size_t written = write_fully(file->descriptor, bytes, size);

	if (written == size) {
		file->size += (off_t)size;
		return;
	}
	file_fail(file, "write", errno);
	if (file->real_path)
		keep_whole_lines(file, bytes, written);
}

void file_flush(struct output_file *file)
{
	size_t size = file->pending.size;
	bool with_trailer = size && file->trailer && file->real_path;
	off_t end = file->size + (off_t)size;

	if (with_trailer)
		buffer_puts(&file->pending, file->trailer);
	if (file->pending.failed)
		file_fail(file, "write", ENOMEM);
	write_bytes(file, file->pending.data, file->pending.size);
	file->pending.size = 0;
	if (with_trailer && !file->failure) {
		file->size = end;
		if (lseek(file->descriptor, end, SEEK_SET) < 0)
			file_fail(file, "write", errno);
	}
}

void file_write(struct output_file *file, const void *bytes, size_t size)
{
	file_flush(file);
	write_bytes(file, bytes, size);
}

void file_copy(struct output_file *file, int from, off_t offset, size_t size)
{
	ssize_t done;

	file_flush(file);
	while (size && !file->failure &&
	       (done = copy_file_range(from, &offset, file->descriptor, NULL, size, 0)) > 0) {
		file->size += done;
		size -= done;
	}

	/* To a pipe or to another file system, or to learn what is wrong. */
	char *room = size && !file->failure ? buffer_room(&file->pending, size) : NULL;

	errno = EIO;
	if (room && pread(from, room, size, offset) == (ssize_t)size)
		write_bytes(file, room, size);
	else if (size)
		file_fail(file, "write", room ? errno : ENOMEM);
}

/* The name is hidden and has no known ending, so that collectors pass it over. */
static int create_in(const char *folder, size_t length, char **path)
{
	if (asprintf(path, "%.*s/.exotrace-XXXXXX", (int)length, folder) < 0) {
		*path = NULL;
		return -1;
	}

	int descriptor = mkostemp(*path, O_CLOEXEC);

	if (descriptor < 0) {
		free(*path);
		*path = NULL;
	}
	return descriptor;
}

static int create_beside(const struct output_file *file, char **path)
{
	return create_in(file->real_path, strrchr(file->real_path, '/') - file->real_path, path);
}

int file_open_scratch(struct output_file *file)
{
	const char *folder = getenv("TMPDIR");
	AUTO_FREE char *path = NULL;
	int descriptor = file->real_path ? create_beside(file, &path) : -1;

	if (!folder || !*folder)
		folder = "/tmp";
	if (descriptor < 0)
		descriptor = create_in(folder, strlen(folder), &path);
	if (descriptor < 0)
		file_fail(file, "create a scratch file in TMPDIR for", errno);
	else
		unlink(path);
	return descriptor;
}

/* A file that is a mount point, as one that is bound into a container, cannot be renamed over. */
static bool is_mount_point(const char *path)
{
	struct statx status;

	return !statx(AT_FDCWD, path, 0, 0, &status) &&
	       (status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

void file_begin_replacement(struct output_file *file)
{
	if (!file->real_path || file->failure)
		return;
	errno = EPERM;

	int descriptor =
		is_mount_point(file->real_path) ? -1 : create_beside(file, &file->temporary);

	if (descriptor < 0) {
		if (errno == EACCES || errno == EPERM || errno == EROFS)
			cut_to(file, 0);
		else
			file_fail(file, "replace", errno);
		return;
	}
	/* Whoever could read the old file should read the new one; only root can give it away. */
	if (fchown(descriptor, file->identity.st_uid, file->identity.st_gid) && errno != EPERM &&
	    errno != EINVAL && errno != EOPNOTSUPP)
		file_fail(file, "replace", errno);
	fchmod(descriptor, file->identity.st_mode & 0777);
	close(file->descriptor);
	file->descriptor = descriptor;
	file->size = 0;
}

void file_end_replacement(struct output_file *file)
{
	file_flush(file);
	file->stale = false;
	if (!file->temporary)
		return;
	if (!file->failure && rename(file->temporary, file->real_path))
		file_fail(file, "replace", errno);
	if (file->failure)
		unlink(file->temporary);
	free(file->temporary);
	file->temporary = NULL;
}

int file_finish(struct output_file *file)
{
	if (file->trailer && !file->real_path)
		buffer_puts(&file->pending, file->trailer);
	file_flush(file);
	if (file->created && file->real_path)
		unlink(file->real_path);
	if (!file->is_stdout && file->descriptor >= 0 && close(file->descriptor) && errno != EINTR)
		file_fail(file, "write", errno);

	int result = file_check(file);

	buffer_free(&file->pending);
	free(file->name);
	free(file->real_path);
	return result;
}

int file_put(const char *path, const struct buffer *contents)
{
	struct output_file file;

	if (contents->failed)
		return error_set("out of memory");
	if (file_open(&file, path))
		return -1;
	file_claim(&file, true);
	file_write(&file, contents->data, contents->size);

	bool reader_left = file.failure == EPIPE;

	return file_finish(&file) && !reader_left ? -1 : 0;
}
