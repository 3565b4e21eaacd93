#include "vmm/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/error.h"

#define READ_STEP 65536
#define HUGE_PAGE (2 << 20)

static int too_large(const char *path, const char *role, size_t limit)
{
	return error_set("%s '%s' is larger than %zu MiB: is it the right file?", role, path,
			 limit >> 20);
}

/* The faults on small pages cost several times as much as reading a kernel does. */
static void prefer_huge_pages(char *room, size_t size)
{
	size_t skipped = -(uintptr_t)room % HUGE_PAGE;

	if (room && size >= skipped + HUGE_PAGE)
		madvise(room + skipped, align_down(size - skipped, HUGE_PAGE), MADV_HUGEPAGE);
}

int file_append(struct buffer *to, const char *path, const char *role, size_t limit)
{
	AUTO_CLOSE fd = open(path, O_RDONLY | O_CLOEXEC);
	size_t start = to->size;
	struct stat status;

	if (fd < 0 || fstat(fd, &status))
		return error_errno("cannot open %s '%s'", role, path);
	if ((size_t)status.st_size > limit)
		return too_large(path, role, limit);
	prefer_huge_pages(buffer_room(to, status.st_size + READ_STEP), status.st_size);
	while (to->size - start <= limit) {
		char *room = buffer_room(to, READ_STEP);

		if (!room)
			return error_set("out of memory for %s '%s'", role, path);

		ssize_t got = read(fd, room, to->capacity - to->size - 1);

		if (!got)
			return 0;
		if (got < 0 && errno != EINTR)
			return error_errno("cannot read %s '%s'", role, path);
		to->size += MAX(got, 0);
	}
	return too_large(path, role, limit);
}

int file_in_memory(const char *label, const void *bytes, size_t size)
{
	int fd = memfd_create(label, MFD_CLOEXEC);

	for (size_t done = 0; fd >= 0 && done < size;) {
		ssize_t put = write(fd, (const char *)bytes + done, size - done);

		if (put < 0)
			file_close(&fd);
		else
			done += put;
	}
	return fd < 0 ? error_errno("cannot make the in-memory file '%s'", label) : fd;
}

struct mapped_file file_map(const char *path)
{
	struct stat status;

	/* Merely opening a named pipe would disturb its writer. */
	if (!path || stat(path, &status) || !S_ISREG(status.st_mode))
		return (struct mapped_file){ 0 };

	AUTO_CLOSE fd = open(path, O_RDONLY | O_CLOEXEC);
	void *bytes = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);

	return bytes == MAP_FAILED ? (struct mapped_file){ 0 } :
				     (struct mapped_file){ bytes, status.st_size };
}

void file_unmap(struct mapped_file *file)
{
	if (file->bytes)
		munmap((void *)file->bytes, file->size);
}

char *path_join(const char *folder, const char *name)
{
	size_t length = strlen(folder);
	char *path;

	if (asprintf(&path, "%s%s%s", folder, length && folder[length - 1] == '/' ? "" : "/",
		     name) >= 0)
		return path;
	error_set("out of memory");
	return NULL;
}

bool path_is_folder(const char *path)
{
	struct stat status;

	return !stat(path, &status) && S_ISDIR(status.st_mode);
}

void file_close(int *fd)
{
	int saved_errno = errno;

	if (*fd >= 0)
		close(*fd);
	*fd = -1;
	errno = saved_errno;
}
