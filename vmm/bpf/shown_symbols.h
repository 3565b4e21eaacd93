/* The likeness's part for the lists of symbols, functions and modules. */
#pragma once

#include "vmm/base/buffer.h"
#include "vmm/base/progress.h"
#include "vmm/linux/kernel.h"

/* /proc/kallsyms in the making. Zeros are its start. */
struct shown_symbols {
	struct buffer text;
	size_t next;
};

/* PROGRESS_MORE until it has added the file. */
int shown_symbols_add(struct shown_symbols *shown, const struct kernel *kernel,
		      struct buffer *bundle);

/* Fails with ERROR_BUSY while the guest changes its list of them. */
int shown_functions_add(const struct kernel *kernel, struct buffer *bundle);

void shown_modules_add(const struct kernel *kernel, struct buffer *bundle);
