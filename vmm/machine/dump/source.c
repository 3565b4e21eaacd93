#include "vmm/machine/dump/source.h"

#include <elf.h>
#include <endian.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>
#include <zlib.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/base/numbers.h"
#include "vmm/machine/decompress.h"

#define HEAD_SIZE 4096 /* also that of a flattened file's header */
#define CHUNK_SIZE (64U << 10)
#define FLATTENED_END UINT64_MAX

struct head {
	char bytes[HEAD_SIZE];
	size_t size;
};

struct copy {
	gzFile from; /* zlib passes on unchanged what is not gzip */
	struct dump_source *to;
	const char *folder;
	uint64_t room;
};

static bool starts_with(const struct head *head, const char *magic)
{
	return head->size >= strlen(magic) && !memcmp(head->bytes, magic, strlen(magic));
}

static bool is_seekable_format(const struct head *head)
{
	return starts_with(head, ELFMAG) || starts_with(head, "KDUMP   ");
}

static int explain_foreign(const struct head *head)
{
	static const char *const known[][2] = {
		{ "LibvirtQemud",
		  "a saved domain, and not a dump of memory: use virsh dump --memory-only" },
		{ "QEVM",
		  "a migration stream, and not a dump of memory: use dump-guest-memory, or give virsh dump --memory-only" },
		{ "QFI\xfb", "a qcow2 disk image, and not a dump of memory" },
		{ "PAGEDU", "a dump of Windows, and only Linux can be read" },
	};
	const char *packer = decompress_format((const uint8_t *)head->bytes, head->size);

	if (!head->size)
		return error_set("it is empty");
	if (packer)
		return error_set("it is compressed with %s: unpack it, to a file or into a pipe",
				 packer);
	for (size_t i = 0; i < ARRAY_SIZE(known); i++) {
		if (starts_with(head, known[i][0]))
			return error_set("it is %s", known[i][1]);
	}
	return error_set(
		"it is neither an ELF core nor in the kdump format, which dump-guest-memory, virsh dump --memory-only and kdump write");
}

/* Returns how many bytes there were, or -1. */
static int copy_read(struct copy *copy, void *to, unsigned int size)
{
	int got = gzread(copy->from, to, size), status;
	const char *reason = gzerror(copy->from, &status);

	if (status == Z_ERRNO)
		return error_errno("reading failed");
	if (got < 0)
		return error_set("its gzip data is damaged%s", strrchr(reason, ':') ?: "");
	copy->to->ended_early |= status == Z_BUF_ERROR;
	return got;
}

static int copy_write(struct copy *copy, uint64_t offset, const char *bytes, size_t size)
{
	if (size > copy->room)
		return error_set(
			"a copy of it would take over half of the free space in %s: set TMPDIR to a larger place",
			copy->folder);
	copy->room -= size;
	for (size_t done = 0; done < size;) {
		ssize_t put =
			pwrite(copy->to->fd, bytes + done, size - done, (off_t)(offset + done));

		if (put < 0)
			return error_errno("cannot copy it to %s", copy->folder);
		done += put;
	}
	return 0;
}

/* Zeros, which much of a guest's memory is, become holes. */
static int copy_plain(struct copy *copy, const struct head *head)
{
	char chunk[CHUNK_SIZE];
	uint64_t offset = head->size;
	int got;

	if (copy_write(copy, 0, head->bytes, head->size))
		return -1;
	for (; (got = copy_read(copy, chunk, sizeof(chunk))) > 0; offset += got) {
		bool is_zero = !chunk[0] && !memcmp(chunk, chunk + 1, got - 1);

		if (!is_zero && copy_write(copy, offset, chunk, got))
			return -1;
	}
	if (!got && ftruncate(copy->to->fd, (off_t)offset))
		return error_errno("cannot copy it to %s", copy->folder);
	return got;
}

static int copy_record(struct copy *copy, uint64_t offset, uint64_t size)
{
	char chunk[CHUNK_SIZE];

	if ((int64_t)(offset | size | (offset + size)) < 0)
		return error_set("it is damaged: a flattened record has no valid place");
	for (uint64_t done = 0; done < size;) {
		int got = copy_read(copy, chunk, MIN(size - done, sizeof(chunk)));

		if (got <= 0)
			return got;
		if (copy_write(copy, offset + done, chunk, got))
			return -1;
		done += got;
	}
	return 0;
}

/* A flattened file is a log of writes. libkdumpfile before 0.5.3 does not read it. */
static int copy_flattened(struct copy *copy)
{
	uint64_t record[2]; /* an offset and a size */
	int got;

	while ((got = copy_read(copy, record, sizeof(record))) == sizeof(record)) {
		/* One more read makes zlib compare its checksum. */
		if (record[0] == FLATTENED_END)
			return copy_read(copy, record, 1) < 0 ? -1 : 0;
		if (copy_record(copy, be64toh(record[0]), be64toh(record[1])))
			return -1;
	}
	copy->to->ended_early = true;
	return got < 0 ? -1 : 0;
}

/* The file system may be the one that holds the disks of running guests, so it is never filled. */
static int copy_create(struct copy *copy)
{
	char path[PATH_MAX];
	struct statvfs space;

	snprintf(path, sizeof(path), "%s/exotrace-dump-XXXXXX", copy->folder);
	copy->to->fd = mkostemp(path, O_CLOEXEC);
	if (copy->to->fd < 0 || unlink(path) || fstatvfs(copy->to->fd, &space))
		return error_errno("cannot copy it to %s, which TMPDIR can change", copy->folder);
	copy->room = (uint64_t)space.f_bavail * space.f_frsize / 2;
	return 0;
}

static int copy_stream(struct copy *copy)
{
	struct head head;
	int got = copy_read(copy, head.bytes, sizeof(head.bytes));

	if (got < 0)
		return -1;
	head.size = got;
	if (starts_with(&head, "makedumpfile"))
		return copy_create(copy) ?: copy_flattened(copy);
	if (is_seekable_format(&head))
		return copy_create(copy) ?: copy_plain(copy, &head);
	return explain_foreign(&head);
}

static int replace_with_copy(struct dump_source *source)
{
	const char *folder = getenv("TMPDIR");
	struct copy copy = { gzdopen(source->fd, "r"), source,
			     .folder = folder && *folder ? folder : "/var/tmp" };

	if (!copy.from)
		return error_set("out of memory");
	source->fd = -1;

	int result = copy_stream(&copy);

	gzclose(copy.from);
	return result;
}

/* Leaves the head empty unless the source is a regular file. */
static int look_at(struct dump_source *source, struct head *head)
{
	struct stat status;

	if (source->fd < 0 || fstat(source->fd, &status))
		return error_errno("opening failed");
	if (S_ISDIR(status.st_mode))
		return error_set("it is a directory: name the dump in it");
	source->size = S_ISREG(status.st_mode) ? status.st_size : 0;
	head->size = MIN(source->size, sizeof(head->bytes));
	return dump_source_read(source, 0, head->bytes, head->size);
}

int dump_source_open(struct dump_source *source, const char *path)
{
	struct head head;

	*source = (struct dump_source){ .fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY) };
	if (look_at(source, &head) ||
	    (!is_seekable_format(&head) && (replace_with_copy(source) || look_at(source, &head))))
		return -1;
	if (!is_seekable_format(&head))
		return error_set("it is truncated or damaged: its records hold no header");
	source->format = starts_with(&head, ELFMAG) ? DUMP_ELF : DUMP_KDUMP;
	return 0;
}

int dump_source_need(const struct dump_source *source, uint64_t offset, uint64_t size)
{
	if (offset > source->size || size > source->size - offset)
		return error_set("it is truncated or damaged: it ends within its own headers");
	return 0;
}

int dump_source_read(const struct dump_source *source, uint64_t offset, void *to, size_t size)
{
	if (dump_source_need(source, offset, size))
		return -1;

	ssize_t got = size ? pread(source->fd, to, size, (off_t)offset) : 0;

	if (got < 0)
		return error_errno("reading failed");
	return (size_t)got == size ? 0 : error_set("it has shrunk while it was read");
}
