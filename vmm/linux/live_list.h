/*
 * Walks a list_head of a running guest. The kernel's own readers hold an RCU lock, which keeps a
 * removed member from being freed. We hold nothing, so each step is checked after it is made.
 */
#pragma once

#include "vmm/base/buffer.h"
#include "vmm/linux/structs.h"

#define READER_PAGE 4096
#define READER_PAGES 64

/* Remembers where pages lie, since a read may cost a system call for each page table. */
struct reader {
	const struct kernel *kernel;
	struct {
		gva_t address;
		gpa_t physical;
	} pages[READER_PAGES];
	/* Addresses that are known to be in the kernel's linear map, and need no tables. */
	gva_t linear_start, linear_end;
	uint64_t linear_offset;
};

/* Tells the reader of an object from a slab, from which it learns where the linear map lies. */
void reader_meet_slab(struct reader *reader, gva_t object);

int reader_read(struct reader *reader, gva_t address, void *to, size_t size);
/* Appends a string of at most `most` bytes, without its NUL. */
int reader_append_string(struct reader *reader, gva_t address, size_t most, struct buffer *to);
/* 0 if the field is missing or cannot be read. */
uint64_t reader_field(struct reader *reader, gva_t object, struct field field);

struct live_list {
	gva_t head;
	uint32_t node; /* the offset of a member's list_head */
	/* Optional. They tell a member from a later one at its address. `birth` is in ns. */
	struct field number, birth;
	size_t limit;
	/* Of the caller's items. Those of a member that turns out to have left are taken back. */
	size_t *collected;
};

/*
 * Meets, in order, each member that is on the list throughout, and perhaps some that come or go.
 * New members must be added at either end. Any time may pass between two calls.
 */
struct live_walk {
	struct reader *reader;
	struct live_list list;
	VECTOR(struct live_visit) trail;
	uint64_t horizon; /* a member that was born later was added during the walk */
	size_t moves;
};

/* `walk` is zeroed, or has been used before. */
void live_walk_start(struct live_walk *walk, struct reader *reader, struct live_list list);
void live_walk_free(struct live_walk *walk);

/* 1 and the next member, or 0 at the end. Fails with ERROR_BUSY if the list does not close. */
int live_walk_next(struct live_walk *walk, gva_t *member);

/*
 * For a caller that could not read the last member. If that has left the list, the walk can go on.
 * Else this fails, with the caller's error.
 */
int live_walk_excuse(struct live_walk *walk);
