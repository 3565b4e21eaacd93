#include "vmm/machine/qemu/backing.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/machine/qemu/proc.h"

/* A line of /proc/PID/maps, and the search for a descriptor of its file. */
struct area {
	uint64_t start, end, offset, inode;
	unsigned int major, minor;
	char access[5];
	pid_t pid;
	int flags;
	int fd;
};

static bool find_area(struct area *area, uint64_t host)
{
	char path[32];
	char *line = NULL;
	size_t capacity = 0;
	bool found = false;

	snprintf(path, sizeof(path), "/proc/%d/maps", area->pid);

	FILE *maps = fopen(path, "re");

	if (!maps)
		return false;
	while (!found && getline(&line, &capacity, maps) > 0) {
		found = sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %" SCNu64,
			       &area->start, &area->end, area->access, &area->offset, &area->major,
			       &area->minor, &area->inode) == 7 &&
			area->start <= host && host < area->end;
	}
	free(line);
	fclose(maps);
	return found;
}

static bool open_if_backing(void *context, int number)
{
	struct area *area = context;
	AUTO_CLOSE place = proc_open(area->pid, O_PATH, "fd/%d", number);
	struct stat status;

	if (place < 0 || fstat(place, &status) || !S_ISREG(status.st_mode) ||
	    status.st_ino != area->inode || status.st_dev != makedev(area->major, area->minor))
		return false;
	area->fd = proc_open(area->pid, area->flags, "fd/%d", number);
	return true;
}

/* map_files also reaches shared memory that has no descriptor, but only for root. */
static int open_backing(struct area *area)
{
	area->fd = proc_open(area->pid, area->flags, "map_files/%" PRIx64 "-%" PRIx64, area->start,
			     area->end);
	if (area->fd < 0)
		proc_find(area->pid, "fd", open_if_backing, area);
	return area->fd;
}

static struct backing *find_mapped(struct backings *backings, const struct area *area, uint64_t end)
{
	for (size_t i = 0; i < backings->files.count; i++) {
		struct backing *file = &backings->files.items[i];

		if (file->inode && file->inode == area->inode && end <= file->size &&
		    file->device == makedev(area->major, area->minor))
			return file;
	}
	return NULL;
}

/* Mapping from the file's start keeps to the alignment of huge pages. */
static struct backing *map_file(struct backings *backings, struct area *area, uint64_t end)
{
	AUTO_CLOSE fd = open_backing(area);
	struct stat status;

	if (fd < 0 || fstat(fd, &status) || end > (uint64_t)status.st_size ||
	    vector_reserve(&backings->files, backings->files.count + 1))
		return NULL;

	size_t size = align_up(status.st_size, status.st_blksize);
	void *mapping = mmap(NULL, size, PROT_READ | (backings->writable ? PROT_WRITE : 0),
			     MAP_SHARED | MAP_NORESERVE, fd, 0);

	if (mapping == MAP_FAILED)
		return NULL;
	madvise(mapping, size, MADV_DONTDUMP);

	struct backing *file = &backings->files.items[backings->files.count++];

	*file = (struct backing){ .device = makedev(area->major, area->minor),
				  .inode = area->inode,
				  .mapping = mapping,
				  .size = size };
	return file;
}

int backings_map(struct backings *backings, uint64_t host, uint64_t size, char **out)
{
	struct area area = { .pid = backings->pid,
			     .flags = backings->writable ? O_RDWR : O_RDONLY };

	*out = NULL;
	/* Addresses are random enough for this to catch a mistaken process. */
	if (!find_area(&area, host))
		return error_of(
			ERROR_UNSUPPORTED,
			"process %d does not hold the guest's RAM: run vmm on QEMU's own host",
			backings->pid);
	if (area.access[3] != 's')
		return 0;

	uint64_t offset = area.offset + host - area.start;
	struct backing *file = find_mapped(backings, &area, offset + size) ?:
				       map_file(backings, &area, offset + size);

	if (file) {
		file->in_use = true;
		*out = file->mapping + offset;
	}
	return 0;
}

void backings_release_unused(struct backings *backings)
{
	for (size_t i = 0; i < backings->files.count; i++) {
		struct backing *file = &backings->files.items[i];

		if (!file->in_use && file->inode &&
		    mmap(file->mapping, file->size, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1,
			 0) != MAP_FAILED)
			file->inode = 0;
		file->in_use = false;
	}
}

void backings_close(struct backings *backings)
{
	for (size_t i = 0; i < backings->files.count; i++)
		munmap(backings->files.items[i].mapping, backings->files.items[i].size);
	free(backings->files.items);
}
