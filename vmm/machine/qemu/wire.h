/* Stream sockets with deadlines, which are times of now_ns(). Signals do not end a wait. */
#pragma once

#include <sys/types.h>

#include "vmm/base/buffer.h"

#define WIRE_FOREVER UINT64_MAX

/* The poll() events that came, or 0 at the deadline. */
short wire_wait(int fd, short events, uint64_t deadline);

/* Appends what has arrived, without waiting. Returns its size, or -1 when the peer is gone. */
ssize_t wire_take(int fd, struct buffer *to);

/* False if the peer is gone or the deadline has passed. They set no error. */
bool wire_send(int fd, const void *bytes, size_t size, uint64_t deadline);
bool wire_receive(int fd, void *bytes, size_t size, uint64_t deadline);

/* Sends all the bytes at once, with a copy of `passed`, or fails with only errno set. */
int wire_send_descriptor(int fd, const void *bytes, size_t size, int passed);

/* The descriptor that came with the next byte, without waiting; or -1. */
int wire_take_descriptor(int fd);

int wire_pair(int pair[2]);

/* Connects without waiting, to a path of any length. Returns -1 with only errno set. */
int wire_connect(const char *path);
