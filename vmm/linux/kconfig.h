/* The build options that vmm's jobs need. The guest's symbols show which of them it has. */
#pragma once

#include "vmm/base/buffer.h"

struct kernel;

/* Every job needs symbols besides, and types unless it only reads the log. */
enum kernel_need {
	NEED_LOG = 1 << 0,
	NEED_CALLSITES = 1 << 1,
	NEED_RETURNS = 1 << 2,
	NEED_EVENTS = 1 << 3,
	NEED_SAMPLES = 1 << 4,
	NEED_KPROBES = 1 << 5,
	NEED_WATCHPOINTS = 1 << 6,
	/* No symbol shows these, since some of their options may be modules: */
	NEED_PROGRAMS = 1 << 7,
	NEED_FOLDERS = 1 << 8,
	NEED_ROOT = 1 << 9,
};

/* Fails, and names them all, if the kernel lacks options for these needs or has no types. */
int kconfig_check(const struct kernel *kernel, unsigned int needs);

/* Sets the error for a kernel without symbols, of whose other options nothing can be seen. */
int kconfig_fail_unseen(const struct kernel *kernel, unsigned int needs);

/*
 * By a build's .config, if that is there: fails if the kernel could not run the programs, and then
 * names what it lacks for the other needs too.
 */
int kconfig_check_launch(const char *path, unsigned int needs);

/* For the kernel's merge_config.sh: all that any job needs, with what that depends on. */
void kconfig_fragment(struct buffer *out);
