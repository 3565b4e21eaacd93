/* Files on their way from vmm to a tool's tree, many in one run of bytes. */
#pragma once

#include "vmm/base/buffer.h"

/* `path` has no leading slash. */
void bundle_add(struct buffer *bundle, const char *path, const void *bytes, size_t size);
void bundle_printf(struct buffer *bundle, const char *path, const char *format, ...)
	PRINTF_LIKE(3, 4);
/* Adds the file, and empties `text`. */
void bundle_move(struct buffer *bundle, const char *path, struct buffer *text);
void bundle_remove(struct buffer *bundle, const char *path);

/*
 * Writes the files of the bundle in the file `bundle` under the folder `tree`, and nowhere else
 * whatever it holds. With `is_read`, each appears whole.
 */
int bundle_unpack(int bundle, int tree, bool is_read);
