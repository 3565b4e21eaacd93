/*
 * A thread of a tool that waits in a system call for our answer. Functions that return a number
 * give a negative errno on failure.
 */
#pragma once

#include <linux/seccomp.h>
#include <sys/types.h>

#include "vmm/base/util.h"

/* In place of a call's result: */
#define CALL_GOES_ON INT64_MIN /* to the host's kernel */
#define CALL_WAITS (INT64_MIN + 1) /* it will be answered later */

struct caller {
	int listener;
	int memory; /* opened at its first use */
	struct seccomp_notif request;
};

/* A file of the host's. */
struct file_identity {
	dev_t device;
	ino_t inode;
};

/* Call it only when the listener is readable. False if the thread has given up meanwhile. */
bool caller_receive(int listener, struct caller *out);

/* Each caller that was received gets one answer. */
void caller_answer(struct caller *caller, int64_t result);

static inline uint64_t caller_argument(const struct caller *caller, unsigned int index)
{
	return caller->request.data.args[index];
}

/* -EPERM, with the error set, means that we may not reach the tool at all. */
int caller_read(struct caller *caller, uint64_t address, void *to, size_t size);
int caller_write(struct caller *caller, uint64_t address, const void *from, size_t size);

/* -E2BIG if it does not fit. */
int caller_read_string(struct caller *caller, uint64_t address, char *to, size_t size);

/* What one of its descriptors is open on. */
bool caller_identify(const struct caller *caller, int descriptor, struct file_identity *out);

/* Gives it a copy of our descriptor, as number `at` or, for -1, as its lowest free one. */
int caller_give(const struct caller *caller, int descriptor, int at);

/* Is that thread waiting for something, or gone? */
bool caller_sleeps(pid_t thread);
