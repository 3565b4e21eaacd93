/* Whole files in memory. */
#pragma once

#include "vmm/base/buffer.h"

/* Appends a file, which may be a pipe. `role` names it in errors, such as "the kernel". */
int file_append(struct buffer *to, const char *path, const char *role, size_t limit);

/* A descriptor, closed on exec, of a nameless file with these contents; or -1. */
int file_in_memory(const char *label, const void *bytes, size_t size);

struct mapped_file {
	const uint8_t *bytes;
	size_t size;
};

/* For reading. Empty, without an error, for NULL and for all but a regular file that can be read.
 */
struct mapped_file file_map(const char *path);
void file_unmap(struct mapped_file *file);

#define AUTO_MAPPED_FILE __attribute__((cleanup(file_unmap))) struct mapped_file

/* A malloc'ed "folder/name". */
char *path_join(const char *folder, const char *name);
bool path_is_folder(const char *path);

/* Closes a descriptor unless it is -1, and makes it -1. */
void file_close(int *fd);

#define AUTO_CLOSE __attribute__((cleanup(file_close))) int
