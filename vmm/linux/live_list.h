/*
 * Walks a list_head of a running guest. The kernel's own readers hold an RCU lock, which keeps a
 * removed member from being freed. We hold nothing, so each step is checked after it is made.
 * Private to vmm/linux.
 */
#pragma once

#include "vmm/linux/internal.h"

#define READER_PAGE 4096
#define READER_PAGES 64

/* Remembers where pages lie, since a read may cost a system call for each page table. */
struct reader {
	const struct kernel *kernel;
	struct {
		gva_t address;
		gpa_t physical;
	} pages[READER_PAGES];
};

int reader_read(struct reader *reader, gva_t address, void *to, size_t size);
/* 0 if the field is missing or cannot be read. */
uint64_t reader_field(struct reader *reader, gva_t object, struct field field);

struct live_list {
	gva_t head;
	uint32_t node; /* the offset of a member's list_head */
	/* Optional. They tell a member from a later one at its address. `birth` is in ns. */
	struct field number, birth;
	size_t limit;

	int (*each)(void *context, gva_t member);
	void *context;
	/* Of the items that `each` has collected. Those of a member that has left are taken back.
	 */
	size_t *collected;
};

/*
 * Visits, in order, each member that is on the list throughout, and perhaps some that come or go.
 * New members must be added at either end. Fails with ERROR_BUSY if the list does not close.
 */
int live_list_walk(struct reader *reader, const struct live_list *list);

/* tasks.c: task_read(), for many tasks in a row. */
int task_read_through(struct reader *reader, gva_t address, struct task *out);
