#include "vmm/machine/disk.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/base/log.h"

#define MARK_NAME "user.exotrace.raw"
#define SECTOR_SIZE 512

#define QCOW2_MAGIC "QFI\xfb"
#define QCOW2_EXTERNAL_DATA_FILE (1ULL << 2)

/* Big-endian. */
struct qcow2_header {
	char magic[4];
	uint32_t version;
	uint64_t backing_file_offset;
	uint8_t unused[56];
	uint64_t incompatible_features; /* from version 3 on */
};

enum mark {
	MARK_ABSENT,
	MARK_PRESENT,
	MARK_OTHER_SIZE, /* the host has resized the file since, or put another image into it */
	MARK_IMPOSSIBLE, /* a block device, or a file system without extended attributes */
};

struct image {
	const char *path;
	struct qcow2_header header;
	enum mark mark;
	char sectors[24]; /* the value of a mark: the size, which a guest cannot change */
};

static enum disk_format format_by_name(const char *path)
{
	const char *ending = strrchr(path, '.') ?: "";

	if (!strcasecmp(ending, ".raw"))
		return DISK_RAW;
	if (!strcasecmp(ending, ".qcow2") || !strcasecmp(ending, ".qcow"))
		return DISK_QCOW2;
	return DISK_UNDECLARED;
}

static enum mark read_mark(int fd, const char *sectors)
{
	char value[64] = { 0 };

	if (fgetxattr(fd, MARK_NAME, value, sizeof(value) - 1) >= 0)
		return strcmp(value, sectors) ? MARK_OTHER_SIZE : MARK_PRESENT;
	return errno == ENODATA ? MARK_ABSENT : MARK_IMPOSSIBLE;
}

static int read_image(struct image *image, int fd)
{
	struct stat status;

	if (fstat(fd, &status) || pread(fd, &image->header, sizeof(image->header), 0) < 0)
		return error_errno("cannot read the disk '%s'", image->path);
	snprintf(image->sectors, sizeof(image->sectors), "%" PRIu64,
		 align_up(status.st_size, SECTOR_SIZE) / SECTOR_SIZE);
	image->mark = S_ISREG(status.st_mode) ? read_mark(fd, image->sectors) : MARK_IMPOSSIBLE;
	return 0;
}

static bool looks_like_qcow2(const struct image *image)
{
	return !memcmp(image->header.magic, QCOW2_MAGIC, sizeof(image->header.magic));
}

/* Why a qcow2 header may be a guest's work or do harm; NULL if it can be believed. */
static const char *doubt(const struct image *image)
{
	const struct qcow2_header *header = &image->header;

	if (header->backing_file_offset)
		return "it names a backing file";
	if (be32toh(header->version) >= 3 &&
	    be64toh(header->incompatible_features) & QCOW2_EXTERNAL_DATA_FILE)
		return "it names a data file";
	if (image->mark == MARK_OTHER_SIZE)
		return "a guest has had this file as a raw disk";
	if (image->mark == MARK_IMPOSSIBLE)
		return "it lies where no extended attribute can tell whether a guest wrote that";
	return NULL;
}

static int probe(const struct image *image, enum disk_format *format)
{
	*format = DISK_RAW;
	if (!looks_like_qcow2(image))
		return 0;
	if (image->mark == MARK_PRESENT) {
		log_line("the disk '%s' stays raw, as a guest has had it, despite its qcow2 header",
			 image->path);
		return 0;
	}
	if (doubt(image))
		return error_of(ERROR_DENIED,
				"the disk '%s' has a qcow2 header, but %s; add ,format=raw if it "
				"is a raw disk, or ,format=qcow2 if you trust that header",
				image->path, doubt(image));
	log_line("the disk '%s' is taken for qcow2, by its header", image->path);
	*format = DISK_QCOW2;
	return 0;
}

/* The mark has to be on the host's disk before the guest's first write can be. */
static int write_mark(const struct image *image, int fd, enum disk_format format)
{
	if (image->mark == MARK_IMPOSSIBLE)
		return 0;
	if (format == DISK_QCOW2)
		return image->mark == MARK_ABSENT ? 0 : fremovexattr(fd, MARK_NAME);
	if (image->mark == MARK_PRESENT)
		return 0;
	return fsetxattr(fd, MARK_NAME, image->sectors, strlen(image->sectors), 0) ?: fsync(fd);
}

int disk_settle_format(struct machine_disk *disk)
{
	AUTO_CLOSE fd =
		open(disk->path, (disk->read_only ? O_RDONLY : O_RDWR) | O_CLOEXEC | O_NONBLOCK);
	enum disk_format declared = disk->format ?: format_by_name(disk->path);
	struct image image = { .path = disk->path };

	if (fd < 0)
		return error_errno("cannot open the disk '%s'", disk->path);
	if (read_image(&image, fd))
		return -1;
	if (declared == DISK_QCOW2 && !looks_like_qcow2(&image))
		return error_set("the disk '%s' is no qcow2 image; add ,format=raw if it is raw",
				 disk->path);
	disk->format = declared;
	if (!declared && probe(&image, &disk->format))
		return -1;
	/* A declared disk is opened alike by the same command, marked or not. */
	if (!disk->read_only && write_mark(&image, fd, disk->format) && !declared)
		return error_errno("cannot mark the disk '%s' as raw (,format=raw needs no mark)",
				   disk->path);
	return 0;
}
