/* What a kernel tells of itself in /proc/version and under /proc/sys. */
#pragma once

#include <sys/utsname.h>

#include "vmm/base/buffer.h"
#include "vmm/linux/memory.h"

int settings_uname(const struct kernel *kernel, struct utsname *out);

/* These append /proc/version and /proc/config.gz. False if the kernel has none to be found. */
bool settings_version(const struct kernel *kernel, const struct utsname *names, struct buffer *out);
bool settings_config(const struct kernel *kernel, struct buffer *out);

bool settings_built_by_clang(const struct kernel *kernel);

/* The addresses of the ints behind two sysctls, or 0. */
gva_t settings_pid_max(const struct kernel *kernel);
gva_t settings_max_stack(const struct kernel *kernel);
