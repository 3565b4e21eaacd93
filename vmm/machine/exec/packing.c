#include "vmm/machine/exec/packing.h"

#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/machine/exec/init.h"
#include "vmm/machine/qemu/command.h"

#define ARCHIVE_LIMIT (2048ULL << 20)
#define CPIO_ALIGNMENT 4
#define STORED_PATH_SIZE 32

static void pad(struct buffer *archive)
{
	buffer_append(archive, "\0\0\0", align_up(archive->size, CPIO_ALIGNMENT) - archive->size);
}

/* The "newc" format: inode, mode, owner, group, links, time, size, four devices, name size, sum. */
static void add_entry(struct buffer *archive, const char *path, unsigned int mode, uint32_t time,
		      const void *bytes, size_t size)
{
	const size_t fields[] = { 0, mode, 0, 0, 1, time, size, 0, 0, 0, 0, strlen(path) + 1, 0 };

	buffer_puts(archive, "070701");
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		buffer_printf(archive, "%08zx", fields[i]);
	buffer_append(archive, path, strlen(path) + 1);
	pad(archive);
	buffer_append(archive, bytes, size);
	pad(archive);
}

void packing_add(struct packing *packing, const char *path, unsigned int mode, const void *bytes,
		 size_t size)
{
	add_entry(&packing->archive, path, mode, 0, bytes, size);
}

void packing_step(struct packing *packing, enum exec_step kind, const char *subject,
		  const char *detail)
{
	buffer_printf(&packing->plan, "%c%s%c%s%c", kind, subject ?: "", 0, detail ?: "", 0);
}

int packing_begin(struct packing *packing)
{
	const struct machine_config *config = packing->config;
	uint64_t *token = &packing->setup->token;

	packing->stored.value_size = STORED_PATH_SIZE;
	packing->copied.value_size = sizeof(char *);
	packing->programs.value_size = packing->libraries.value_size = sizeof(bool);
	/* The guest holds the archive while it unpacks it. */
	packing->limit = command_chooses_memory(config) ? ARCHIVE_LIMIT :
							  MIN(config->memory / 2, ARCHIVE_LIMIT);
	if (getrandom(token, sizeof(*token), 0) != sizeof(*token))
		return error_errno("cannot get random bytes");
	*token |= 1;
	buffer_append(&packing->plan, token, sizeof(*token));
	packing_add(packing, EXEC_PROGRAMS, S_IFDIR | 0755, NULL, 0);
	packing_add(packing, EXEC_MODPROBE, S_IFLNK | 0777, EXEC_INIT, strlen(EXEC_INIT));
	return 0;
}

static int check_room(const struct packing *packing, const char *path, size_t size)
{
	if (packing->archive.size + size <= packing->limit)
		return 0;
	return error_of(
		ERROR_USAGE,
		"with '%s', the guest's files take over %zu MiB, and half of --memory or 2 GiB is the most: give more memory, or use --share or --root, which copy nothing",
		path, packing->limit >> 20);
}

const char *packing_store(struct packing *packing, const char *path, const char *role,
			  unsigned int mode)
{
	AUTO_BUFFER contents = { 0 };
	struct stat status;

	if (stat(path, &status)) {
		error_errno("cannot open %s '%s'", role, path);
		return NULL;
	}
	mode = mode ?: status.st_mode & 0777;

	const uint64_t identity[] = { status.st_dev, status.st_ino, mode };
	char *stored = map_get(&packing->stored, identity, sizeof(identity));

	if (!stored || *stored)
		return stored;
	if (check_room(packing, path, status.st_size) ||
	    file_append(&contents, path, role, packing->limit))
		return NULL;
	snprintf(stored, STORED_PATH_SIZE, EXEC_FOLDER "/%zu", packing->stored.entries.count);
	add_entry(&packing->archive, stored, S_IFREG | mode, status.st_mtime, contents.data,
		  contents.size);
	return stored;
}

int packing_export(struct packing *packing, const char *path, const char *tag, bool writable)
{
	struct machine_export export = { .path = duplicate(path), .writable = writable };

	snprintf(export.tag, sizeof(export.tag), "%s", tag);
	if (export.path && !vector_push(&packing->setup->exports, export))
		return 0;
	free(export.path);
	return -1;
}

int packing_finish(struct packing *packing, struct buffer *initrd)
{
	AUTO_BUFFER head = { 0 };
	size_t size;
	const char *init = exec_init(packing->arch, &size);

	/* These come first, so that they can tell of a kernel that has no room for the rest. */
	add_entry(&head, EXEC_FOLDER, S_IFDIR | 0755, 0, NULL, 0);
	add_entry(&head, EXEC_INIT, S_IFREG | 0755, 0, init, size);
	add_entry(&head, EXEC_PLAN, S_IFREG | 0600, 0, packing->plan.data, packing->plan.size);
	packing_add(packing, "TRAILER!!!", 0, NULL, 0);
	buffer_append(&head, packing->archive.data, packing->archive.size);
	buffer_append(&head, initrd->data, initrd->size);
	if (head.failed || packing->archive.failed || packing->plan.failed)
		return error_set("out of memory for the initramfs");
	buffer_free(initrd);
	*initrd = head;
	head = (struct buffer){ 0 };
	return 0;
}

void packing_free(struct packing *packing)
{
	for (size_t i = 0; i < packing->copied.entries.count; i++)
		free(*(char **)map_value(&packing->copied, i));
	map_free(&packing->copied);
	map_free(&packing->stored);
	map_free(&packing->programs);
	map_free(&packing->libraries);
	buffer_free(&packing->archive);
	buffer_free(&packing->plan);
}
