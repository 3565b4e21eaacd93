#include "vmm/machine/qemu/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"

#define READ_STEP 65536

short wire_wait(int fd, short events, uint64_t deadline)
{
	struct pollfd watched = { .fd = fd, .events = events };

	for (;;) {
		uint64_t now = now_ns();
		uint64_t left = deadline > now ? MIN(deadline - now, NS_PER_SECOND) : 0;
		int ready = poll(&watched, 1, (int)((left + NS_PER_MS - 1) / NS_PER_MS));

		if (ready > 0)
			return watched.revents;
		if (!left && !ready)
			return 0;
	}
}

static bool is_temporary(ssize_t result)
{
	return result < 0 && (errno == EAGAIN || errno == EINTR);
}

ssize_t wire_take(int fd, struct buffer *to)
{
	char *room = buffer_room(to, READ_STEP);
	ssize_t got = room ? recv(fd, room, READ_STEP, MSG_DONTWAIT) : 0;

	if (got <= 0)
		return is_temporary(got) ? 0 : -1;
	to->size += got;
	return got;
}

bool wire_send(int fd, const void *bytes, size_t size, uint64_t deadline)
{
	for (size_t done = 0; done < size;) {
		ssize_t put = send(fd, (const char *)bytes + done, size - done,
				   MSG_DONTWAIT | MSG_NOSIGNAL);

		if (put > 0)
			done += put;
		else if (!is_temporary(put) || !wire_wait(fd, POLLOUT, deadline))
			return false;
	}
	return true;
}

bool wire_receive(int fd, void *bytes, size_t size, uint64_t deadline)
{
	for (size_t done = 0; done < size;) {
		if (!wire_wait(fd, POLLIN, deadline))
			return false;

		ssize_t got = recv(fd, (char *)bytes + done, size - done, MSG_DONTWAIT);

		if (got > 0)
			done += got;
		else if (!is_temporary(got))
			return false;
	}
	return true;
}

union rights {
	struct cmsghdr header;
	char room[CMSG_SPACE(sizeof(int))];
};

static struct msghdr message_of(struct iovec *bytes, union rights *rights)
{
	return (struct msghdr){ .msg_iov = bytes,
				.msg_iovlen = 1,
				.msg_control = rights,
				.msg_controllen = sizeof(*rights) };
}

int wire_send_descriptor(int fd, const void *bytes, size_t size, int passed)
{
	union rights rights = { .room = { 0 } };
	struct msghdr message = message_of(&(struct iovec){ (void *)bytes, size }, &rights);

	rights.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(passed)),
					  .cmsg_level = SOL_SOCKET,
					  .cmsg_type = SCM_RIGHTS };
	memcpy(CMSG_DATA(&rights.header), &passed, sizeof(passed));
	return sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) == (ssize_t)size ? 0 : -1;
}

int wire_take_descriptor(int fd)
{
	union rights rights;
	char byte;
	struct msghdr message = message_of(&(struct iovec){ &byte, 1 }, &rights);
	int passed = -1;

	if (recvmsg(fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) > 0 && CMSG_FIRSTHDR(&message))
		memcpy(&passed, CMSG_DATA(&rights.header), sizeof(passed));
	return passed;
}

int wire_pair(int pair[2])
{
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair))
		return error_errno("cannot make a socket pair");
	return 0;
}

int wire_connect(const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	AUTO_CLOSE place = open(path, O_PATH | O_CLOEXEC);
	int fd = place < 0 ? -1 : socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d", place);
	if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)))
		file_close(&fd);
	return fd;
}
