/*
 * One batch of changes to kernel text, read and written during one pause. Start with
 * { .kernel = kernel }. Reads do not see the batch's own writes.
 */
#pragma once

#include "vmm/base/buffer.h"
#include "vmm/linux/kernel.h"

#define TEXT_PAGE 4096

struct text_page {
	gva_t address;
	gpa_t physical;
	uint8_t bytes[TEXT_PAGE];
};

struct text {
	const struct kernel *kernel;
	struct text_page pages[2]; /* a site may lie across two */
	gva_t mapped; /* where `mapping` starts: text mostly lies in large pages */
	struct kernel_mapping mapping;
	VECTOR(struct machine_text) writes;
	struct buffer bytes;
};

int text_read(struct text *text, gva_t address, void *to, size_t size);
int text_write(struct text *text, gva_t address, const void *from, size_t size);

/* Applies the writes, all or none, and leaves the batch empty. */
int text_commit(struct text *text);
void text_free(struct text *text);

#define AUTO_TEXT __attribute__((cleanup(text_free))) struct text
