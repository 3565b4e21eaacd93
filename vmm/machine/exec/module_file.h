/* A kernel module's file, which may be compressed. */
#pragma once

#include "proto/module_index.h"
#include "vmm/base/buffer.h"
#include "vmm/base/file.h"

/* Start with zeros. */
struct module_file {
	struct mapped_file elf; /* a view of one of the next two */
	struct mapped_file mapping;
	struct buffer unpacked;
	struct mapped_file facts; /* a view of the section with KEY=VALUE strings */
};

/* The caller closes it in any case. */
int module_file_open(struct module_file *file, const char *path);
void module_file_close(struct module_file *file);

#define AUTO_MODULE_FILE __attribute__((cleanup(module_file_close))) struct module_file

/* The next value for a key such as "alias=", or NULL. Start `position` at 0. */
const char *module_file_next(const struct module_file *file, const char *key, size_t *position);

/* The module's name for a file such as fs/x-y.ko.xz; NULL if the path is no module's. */
const char *module_file_name(const char *path, char name[MODULE_NAME_SIZE]);
bool module_file_is_compressed(const char *path);
