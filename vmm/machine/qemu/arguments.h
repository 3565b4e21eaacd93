/* The command line of a QEMU that someone else has started. Strings that come back are new. */
#pragma once

#include "vmm/base/buffer.h"

/*
 * `line` holds the arguments, each with a NUL behind it. Gives the value of the next `-option`
 * after the value `previous`, which is NULL at first.
 */
const char *arguments_next(const struct buffer *line, const char *option, const char *previous);

/* From "first,key=value,key": that key's value, "on" for a bare one; with a NULL key, `first`. */
char *arguments_property(const char *value, const char *key);

bool arguments_have_chardev(const struct buffer *line, const char *id);

/* The first Unix socket on which it listens for QMP, as it was typed; or NULL. */
char *arguments_qmp_path(const struct buffer *line);
