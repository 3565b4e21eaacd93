#include "vmm/machine/qemu/farewell.h"

#include <inttypes.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/machine/qemu/wire.h"

/*
 * Ends a packet that was cut off at any byte. The stub refuses a write with too few bytes, whatever
 * its checksum, and ignores these characters between packets.
 */
#define END_OF_ANY_PACKET "#00#00"

/* In bytes a second: the least that QEMU does not round to "no limit". */
#define CRAWL 10

static void limit_migration(struct gdb *gdb, uint64_t bandwidth)
{
	gdb_queue_monitor(gdb, "migrate_set_parameter max-bandwidth %" PRIu64 "B", bandwidth);
}

/*
 * QEMU reads all of this at once, and works through it before it serves anything else, although
 * the connection is gone from the second packet on. The guest is resumed last, since any further
 * byte would stop it again. Unlike the stub's `c`, the monitor's `cont` leaves a guest alone whose
 * disks a migration's destination has locked.
 */
static void compose(const struct farewell *farewell, struct gdb *gdb)
{
	gdb_queue(gdb, "Qqemu.PhyMemMode:0");
	if (farewell->migrating)
		limit_migration(gdb, farewell->bandwidth);
	gdb_queue_monitor(gdb, "gdbserver none");
	if (farewell->owners_stub[0])
		gdb_queue_monitor(gdb, "gdbserver \"%s,wait=off\"", farewell->owners_stub);
	if (farewell->resume && !farewell->leased)
		gdb_queue_monitor(gdb, "cont");
}

/*
 * QEMU 7.2 drops a connection unread if its other end is closed. A descriptor that is on its way
 * through a socket keeps its file open, so this one is sent through itself.
 */
int farewell_deposit(const struct farewell *farewell, const char *path)
{
	struct gdb gdb = { .fd = wire_connect(path) };
	int result = 0;

	buffer_puts(&gdb.output, END_OF_ANY_PACKET);
	compose(farewell, &gdb);
	if (gdb.fd < 0 || gdb.output.failed ||
	    wire_send_descriptor(gdb.fd, gdb.output.data, gdb.output.size, gdb.fd))
		result = error_errno("cannot make a second connection to QEMU's gdbstub");
	gdb_close(&gdb);
	return result;
}

/* A migration that ended in our stop would deliver a paused guest. */
void farewell_open(const struct farewell *farewell, struct gdb *gdb)
{
	if (farewell->migrating)
		limit_migration(gdb, CRAWL);
	gdb_knock(gdb);
}

void farewell_say(const struct farewell *farewell, struct gdb *gdb)
{
	compose(farewell, gdb);
	/* It ends in a failure, since QEMU hangs up in place of a reply. */
	gdb_flush(gdb);
}
