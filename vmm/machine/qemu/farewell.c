#include "vmm/machine/qemu/farewell.h"

#include <sys/socket.h>

#include "vmm/base/error.h"
#include "vmm/machine/file.h"
#include "vmm/machine/qemu/wire.h"

/*
 * Ends a packet that was cut off at any byte. The stub refuses a write with too few bytes, whatever
 * its checksum, and ignores these characters between packets.
 */
#define END_OF_ANY_PACKET "#00#00"

/*
 * QEMU reads all of this at once, and works through it before it serves anything else, although
 * the connection is gone from the second packet on. The guest is resumed last, since any further
 * byte would stop it again. Unlike the stub's `c`, the monitor's `cont` leaves a guest alone whose
 * disks a migration has handed over.
 */
static void compose(const struct farewell *farewell, struct gdb *gdb)
{
	gdb_queue(gdb, "Qqemu.PhyMemMode:0");
	gdb_queue_monitor(gdb, "gdbserver none");
	if (farewell->owners_stub[0])
		gdb_queue_monitor(gdb, "gdbserver \"%s,wait=off\"", farewell->owners_stub);
	if (farewell->resume)
		gdb_queue_monitor(gdb, "cont");
}

/*
 * QEMU 7.2 drops a connection unread if its other end is closed. A descriptor that is on its way
 * through a socket keeps its file open, so this one is sent through itself.
 */
static int send_with_own_descriptor(int fd, const struct buffer *bytes)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fd))] = { 0 };
	struct msghdr message = { .msg_iov = &(struct iovec){ bytes->data, bytes->size },
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	struct cmsghdr *header = CMSG_FIRSTHDR(&message);

	header->cmsg_len = CMSG_LEN(sizeof(fd));
	header->cmsg_level = SOL_SOCKET;
	header->cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(header), &fd, sizeof(fd));
	return sendmsg(fd, &message, MSG_NOSIGNAL) == (ssize_t)bytes->size ? 0 : -1;
}

int farewell_deposit(const struct farewell *farewell, const char *path)
{
	struct gdb gdb = { .fd = wire_connect(path) };
	int result = 0;

	buffer_puts(&gdb.output, END_OF_ANY_PACKET);
	compose(farewell, &gdb);
	if (gdb.fd < 0 || gdb.output.failed || send_with_own_descriptor(gdb.fd, &gdb.output))
		result = error_errno("cannot make a second connection to QEMU's gdbstub");
	gdb_close(&gdb);
	return result;
}

void farewell_say(const struct farewell *farewell, struct gdb *gdb)
{
	compose(farewell, gdb);
	/* It ends in a failure, since QEMU hangs up in place of a reply. */
	gdb_flush(gdb);
}
