#include "vmm/machine/qemu/seat.h"

#include <fcntl.h>
#include <linux/net.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "vmm/base/file.h"
#include "vmm/machine/qemu/proc.h"
#include "vmm/machine/qemu/wire.h"

#define LOOK_INTERVAL (250 * NS_PER_MS)
/* A manager's commands come in series. */
#define BRISK_INTERVAL (40 * NS_PER_MS)
#define BRISK_TIME (2 * NS_PER_SECOND)
#define LONGEST_RESERVATION (500 * NS_PER_MS)
#define LEAVING_PATIENCE (200 * NS_PER_MS)

int seat_open(struct seat *seat, const char *path)
{
	*seat = (struct seat){ open(path, O_PATH | O_CLOEXEC), { -1, -1 } };
	if (seat->socket < 0)
		return -1;
	return socketpair(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0, seat->handover);
}

int seat_queue(const struct seat *seat)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", seat->socket);

	int fd = wire_connect(path);

	/* While QEMU has not read this blank line, the usher knows that it is we who wait. */
	if (fd >= 0 && wire_send(fd, "\n", 1, 0))
		wire_send_descriptor(seat->handover[0], "", 1, fd);
	return fd;
}

void seat_close(struct seat *seat)
{
	file_close(&seat->socket);
	file_close(&seat->handover[0]);
	file_close(&seat->handover[1]);
}

static void take_over(struct usher *usher)
{
	for (int fd; (fd = wire_take_descriptor(usher->handover)) >= 0; usher->connection = fd)
		file_close(&usher->connection);
}

/* A connection in a backlog is listed under its listener's name. This closes `table`. */
static bool lists_waiter(int table, const char *name)
{
	FILE *lines = fdopen(table, "r");
	char line[256], path[sizeof(line)];
	unsigned int state;
	bool found = false;

	if (!lines)
		return false;
	while (!found && fgets(line, sizeof(line), lines))
		found = sscanf(line, "%*s %*s %*s %*s %*s %x %*s %255[^\n]", &state, path) == 2 &&
			state == SS_CONNECTING && !strcmp(path, name);
	fclose(lines);
	return found;
}

/* It is listed in the network namespace of whoever made it, which may be QEMU's or ours. */
static bool someone_waits(const struct usher *usher)
{
	struct {
		struct sockaddr_un address;
		char end;
	} peer = { 0 };
	socklen_t size = sizeof(peer.address);
	struct stat ours = { 0 }, qemus = { 0 };
	int unread = 0;

	if (ioctl(usher->connection, SIOCOUTQ, &unread) || unread ||
	    getpeername(usher->connection, (struct sockaddr *)&peer.address, &size))
		return false;

	int table = proc_open(usher->qemu, O_RDONLY, "net/unix");

	fstat(table, &qemus);
	if (lists_waiter(table, peer.address.sun_path))
		return true;
	return !stat("/proc/net/unix", &ours) && ours.st_ino != qemus.st_ino &&
	       lists_waiter(proc_open(getpid(), O_RDONLY, "net/unix"), peer.address.sun_path);
}

uint64_t usher_step(struct usher *usher)
{
	uint64_t now = now_ns(), due = MAX(usher->next_look, usher->reserved_until);

	if (usher->handover < 0)
		return WIRE_FOREVER;
	if (now < due)
		return due;
	take_over(usher);
	if (usher->connection >= 0 && someone_waits(usher)) {
		shutdown(usher->connection, SHUT_WR);
		file_close(&usher->connection);
		usher->brisk_until = now + BRISK_TIME;
	}
	usher->next_look = now + (now < usher->brisk_until ? BRISK_INTERVAL : LOOK_INTERVAL);
	return usher->next_look;
}

void usher_reserve(struct usher *usher, bool reserved)
{
	usher->reserved_until = reserved ? now_ns() + LONGEST_RESERVATION : 0;
}

/* After a plain close, QEMU could give the answer to our last request to its next client. */
void usher_leave(struct usher *usher)
{
	take_over(usher);
	if (!shutdown(usher->connection, SHUT_WR))
		wire_wait(usher->connection, POLLRDHUP, now_ns() + LEAVING_PATIENCE);
	file_close(&usher->connection);
}
