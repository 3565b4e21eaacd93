/*
 * Batches the reads of another process's memory while a vCPU waits. Each address depends on the
 * last answer, but most hits follow the path of an earlier one, and one system call can read all of
 * that.
 *
 * No value outlives its hit. Those read ahead are given out once, in their order, and only while
 * nothing else has been read or written. So the caller sees what the same reads would have found
 * a moment sooner, and a second look at a word is still a later one.
 */
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include "vmm/base/util.h"

#define READ_AHEAD_NS (50 * NS_PER_US)
#define READ_AHEAD_PIECES 48
#define READ_AHEAD_BYTES 4096
#define READ_AHEAD_GUESSES_SHIFT 10

/* The addresses of the last two reads. */
struct read_trail {
	uint64_t earlier, last;
};

/* For one thread. Start with zeros, and set the pid. */
struct read_ahead {
	pid_t pid;
	struct read_trail trail;
	struct read_guess {
		struct iovec piece; /* what followed a trail; empty at the end of a hit */
		bool is_repeated;
	} guesses[1 << READ_AHEAD_GUESSES_SHIFT];

	struct iovec pieces[READ_AHEAD_PIECES];
	size_t count, next, offset;
	uint64_t read_at;
	char bytes[READ_AHEAD_BYTES];
};

/* False if the caller has to read these bytes by itself. */
bool read_ahead_get(struct read_ahead *ahead, uint64_t address, void *to, size_t size,
		    uint64_t now);

/* For any access that does not come through here. */
static inline void read_ahead_drop(struct read_ahead *ahead)
{
	ahead->count = 0;
}

void read_ahead_end_hit(struct read_ahead *ahead);
