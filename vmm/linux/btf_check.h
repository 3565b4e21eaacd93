/* Do the types from a file describe the guest's kernel? BTF itself does not say which it is of. */
#pragma once

#include "vmm/linux/btf.h"

struct types_file *types_file_open(const char *path);
void types_file_close(struct types_file *file);

/*
 * Both check the kernel's core types, which must have come from the file: first against what can be
 * seen of a kernel at any time, where `own` are the guest's own types or NULL; then against what it
 * has set up by the time that it is settled.
 */
int types_file_check_image(struct types_file *file, const struct kernel *kernel,
			   const struct types *own);
int types_file_check_settled(const struct types_file *file, const struct kernel *kernel);
