/*
 * Passes the kernel a name that lies in a page in a chosen state, again and again.
 * usage: cold_names open|write|exec STATE NAME COUNT
 *
 * Opens have the directory descriptor -77. The state "disk" needs /dev/ram0, and "swapped" needs
 * swap. Prints how many calls succeeded.
 */
#include <err.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define HUGE_SIZE (2L << 20)
/* Far enough into a file for its page cache to be a tree of several levels. */
#define FILE_PAGE 200
#define IN_PAGE 100

static long page;

static char *map(size_t size, int protection, int file, long offset)
{
	char *start = mmap(NULL, size, protection, MAP_PRIVATE | (file < 0 ? MAP_ANONYMOUS : 0),
			   file, offset);

	if (start == MAP_FAILED)
		err(1, "mmap");
	return start;
}

/* Maps two pages, of which the second has the name. */
static char *map_file(const char *path, const char *name, int protection)
{
	int file = open(path, O_RDWR | O_CREAT, 0600);

	if (file < 0 || pwrite(file, name, strlen(name) + 1, FILE_PAGE * page + IN_PAGE) < 0 ||
	    fsync(file))
		err(1, "%s", path);
	posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);

	char *start = map(2 * page, protection, file, (FILE_PAGE - 1) * page);

	close(file);
	return start + page;
}

static char *map_written(const char *name, size_t size)
{
	char *start = map(2 * size, PROT_READ | PROT_WRITE, -1, 0);

	start += -(unsigned long)start % size;
	madvise(start, size, MADV_HUGEPAGE);
	memcpy(start + size - page + IN_PAGE, name, strlen(name) + 1);
	return start + size - page;
}

static char *require_absent(char *start)
{
	unsigned char resident = 1;

	for (int i = 0; i < 1000 && resident & 1; i++) {
		madvise(start, page, MADV_PAGEOUT);
		if (mincore(start, page, &resident))
			err(1, "mincore");
	}
	if (resident & 1)
		errx(1, "the page stays resident");
	return start;
}

static char *deny_access(char *last_page, size_t size)
{
	if (mprotect(last_page + page - size, size, PROT_NONE))
		err(1, "mprotect");
	return last_page;
}

static char *prepare_page(const char *state, const char *name)
{
	if (!strcmp(state, "touched"))
		return map_written(name, page);
	if (!strcmp(state, "cached"))
		return map_file("/tmp/name", name, PROT_READ);
	if (!strcmp(state, "disk"))
		return require_absent(map_file("/dev/ram0", name, PROT_READ));
	if (!strcmp(state, "swapped"))
		return require_absent(map_written(name, page));
	if (!strcmp(state, "protected"))
		return deny_access(map_written(name, page), page);
	if (!strcmp(state, "huge"))
		return deny_access(map_written(name, HUGE_SIZE), HUGE_SIZE);
	if (!strcmp(state, "fresh"))
		return map(page, PROT_READ, -1, 0);
	if (!strcmp(state, "unmapped"))
		return (char *)(1L << 36);
	if (strcmp(state, "data") != 0)
		errx(1, "no state '%s'", state);

	/* Like a program's initialised data, of which some has been written. */
	char *start = map_file("/tmp/name", name, PROT_READ | PROT_WRITE);

	start[-1] = 1;
	return start;
}

static long pass(const char *how, char *name)
{
	char *nothing[] = { "true", NULL };

	if (!strcmp(how, "exec"))
		return syscall(SYS_execve, name, nothing, nothing + 1);
	if (!strcmp(how, "open"))
		return close(syscall(SYS_openat, -77, name, O_RDONLY));

	int file = open("/tmp/written", O_WRONLY | O_CREAT, 0600);

	return write(file, name, 5) < 0 || close(file) ? -1 : 0;
}

int main(int count, char **arguments)
{
	int succeeded = 0;

	if (count != 5)
		errx(2, "usage: cold_names open|write|exec STATE NAME COUNT");
	page = sysconf(_SC_PAGESIZE);
	/* So that the tree of memory areas has several levels too. */
	for (int i = 0; i < 300; i++)
		map(page, i % 2 ? PROT_READ : PROT_NONE, -1, 0);
	for (int left = atoi(arguments[4]); left; left--) {
		bool null = !strcmp(arguments[2], "null");
		char *start = null ? NULL : prepare_page(arguments[2], arguments[3]);

		succeeded += !pass(arguments[1], null ? NULL : start + IN_PAGE);
		munmap(start, page);
	}
	printf("%d\n", succeeded);
}
