/*
 * pointers names SEED COUNT: opens names of every length and place, and some that are none.
 * pointers files: reads nothing from files of several kinds.
 * pointers numbers N...: passes each to readahead() as its offset.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define BAD_FD (-77)
#define SAME_PLACE ((void *)(1UL << 34))

static char *place_name(char *pages, size_t page)
{
	static const size_t longest[] = { 9, 40, 140, 1000, 5000 };
	size_t length = random() % longest[random() % 5];
	char *end = pages + 2 * page,
	     *name = random() % 3 ? pages + random() % 64 : end - length - 1;

	for (size_t i = 0; i < length; i++)
		name[i] = "ab/"[random() % (i ? 3 : 2)];
	/* One in eight of those at the end runs on into the third page, which is not there. */
	name[length] = name + length + 1 == end && random() % 8 == 0 ? 'z' : '\0';
	return name;
}

static void open_names(long count)
{
	static const unsigned long strays[] = { 0, 8, 4096, -1, -4096, 1UL << 62, 3UL << 62 };
	size_t page = sysconf(_SC_PAGESIZE);
	char *pages = mmap(SAME_PLACE, 3 * page, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);

	munmap(pages + 2 * page, page);
	while (count--) {
		unsigned long name = random() % 10 ? (unsigned long)place_name(pages, page) :
						     strays[random() % 7];

		syscall(SYS_openat, BAD_FD, name, O_RDONLY, 0);
	}
}

static void read_files(void)
{
	int ends[2];
	char byte;

	if (pipe2(ends, O_NONBLOCK))
		exit(1);

	const int files[] = { open("/dev/zero", O_RDONLY),
			      open("/proc/version", O_RDONLY | O_NONBLOCK),
			      open("/bin/pointers", O_RDONLY),
			      open("/sys/kernel/uevent_seqnum", O_RDONLY),
			      ends[0],
			      socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0),
			      eventfd(0, EFD_NONBLOCK) };

	for (size_t i = 0; i < sizeof(files) / sizeof(*files); i++)
		syscall(SYS_read, files[i], &byte, 0);
}

int main(int count, char **words)
{
	if (count == 4 && !strcmp(words[1], "names")) {
		srandom(strtoul(words[2], NULL, 0));
		open_names(strtol(words[3], NULL, 0));
	} else if (count == 2) {
		read_files();
	} else {
		for (int i = 2; i < count; i++)
			syscall(SYS_readahead, BAD_FD, strtoul(words[i], NULL, 0), 0);
	}
	return 0;
}
