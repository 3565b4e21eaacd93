/*
 * The GDB remote protocol as QEMU's stub speaks it. Packets are queued and sent together, without
 * waiting for each reply. Any packet stops a guest that runs.
 */
#pragma once

#include "vmm/base/buffer.h"

/* The stub takes packets of 4,096 characters, two for each byte. */
#define GDB_MAX_WRITE 2000

struct gdb {
	int fd;
	uint64_t patience; /* for any sign of life */
	struct buffer output;
	struct buffer input;
	size_t owed_replies;
	size_t owed_acknowledgements;

	/* What gdb_flush() has seen: */
	struct buffer reply; /* to the last packet */
	bool refused; /* a reply was an error, or empty */
	bool saw_stop; /* the guest had been running */
	struct buffer stop; /* the last report of one, for whoever empties it */
};

void gdb_queue(struct gdb *gdb, const char *format, ...) PRINTF_LIKE(2, 3);
void gdb_queue_bytes(struct gdb *gdb, const char *bytes, size_t size);
void gdb_queue_write(struct gdb *gdb, uint64_t address, const void *bytes, size_t size);

/* A command of the human monitor. */
void gdb_queue_monitor(struct gdb *gdb, const char *format, ...) PRINTF_LIKE(2, 3);

/* Sends a packet without waiting, so that `fd` becomes readable when the stub is there. */
void gdb_knock(struct gdb *gdb);

/* Sends the queue and takes all replies. Fails only if the stub is gone or silent. */
int gdb_flush(struct gdb *gdb);

/* Returns once the guest stands still, or runs. */
int gdb_stop(struct gdb *gdb);
int gdb_continue(struct gdb *gdb);

/* With a debugger's own packet for that. */
int gdb_continue_as(struct gdb *gdb, const char *packet);

/* Stops the guest, and leaves a report in `stop`. QEMU removes the breakpoints of one vCPU. */
int gdb_ask_for_report(struct gdb *gdb);

/* Takes what the stub has said unasked. Fails if it is gone. */
int gdb_listen(struct gdb *gdb);

/* Appends a packet with its checksum, as either side sends it. */
void gdb_frame(struct buffer *out, const char *bytes, size_t size);

/* Only one vCPU runs, by the stub's name for it. */
int gdb_continue_alone(struct gdb *gdb, const char *thread);

/*
 * The same for a guest that runs, in one step of QEMU's, so that no command of its monitor finds
 * the guest stopped. If someone else has stopped it, they do nothing but set `refused`.
 */
int gdb_stop_if_running(struct gdb *gdb);
int gdb_switch_if_running(struct gdb *gdb, const char *thread);

void gdb_close(struct gdb *gdb);
