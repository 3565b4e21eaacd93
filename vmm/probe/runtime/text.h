/*
 * One batch of changes to kernel text, read and written during one pause. Start with
 * { .kernel = kernel }. Reads do not see the batch's own writes, and writes must not overlap.
 *
 * Writes land in the order in which they were made. If we are killed, the guest runs on with any
 * prefix of them, so each prefix must be safe, and one that the next vmm can undo. A write of up to
 * MACHINE_TEXT_WHOLE bytes lands whole, and a longer one from its start to its end.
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

/* Makes the last write land together with the next. MACHINE_TEXT_WHOLE limits their sum. */
void text_tie(struct text *text);

/* Applies the writes and leaves the batch empty. On failure, none is applied. */
int text_commit(struct text *text);
void text_free(struct text *text);

#define AUTO_TEXT __attribute__((cleanup(text_free))) struct text
