#include "vmm/client/link.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/error.h"

union one_descriptor {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(int))];
};

struct link_message link_text(enum link_kind kind, const char *text)
{
	struct link_message message = { .kind = kind };

	snprintf(message.text, sizeof(message.text), "%s", text);
	return message;
}

/* A Unix socket takes so few bytes whole or not at all. */
bool link_send(int link, const struct link_message *message, int descriptor)
{
	union one_descriptor control = { .bytes = { 0 } };
	struct iovec bytes = { (void *)message, sizeof(*message) };
	struct msghdr envelope = { .msg_iov = &bytes, .msg_iovlen = 1 };

	if (descriptor >= 0) {
		control.header.cmsg_len = CMSG_LEN(sizeof(int));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(control.bytes + CMSG_LEN(0), &descriptor, sizeof(int));
		envelope.msg_control = &control;
		envelope.msg_controllen = sizeof(control);
	}
	return sendmsg(link, &envelope, MSG_NOSIGNAL | MSG_DONTWAIT) == sizeof(*message);
}

int link_receive(int link, struct link_message *message, int *descriptor)
{
	union one_descriptor control = { .bytes = { 0 } };
	struct iovec bytes = { message, sizeof(*message) };
	struct msghdr envelope = { .msg_iov = &bytes,
				   .msg_iovlen = 1,
				   .msg_control = &control,
				   .msg_controllen = CMSG_LEN(sizeof(int)) };
	ssize_t size = recvmsg(link, &envelope, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

	*descriptor = -1;
	/* A peer that leaves with messages unread causes one reset, and its own are still there. */
	if (size < 0 && (errno == EAGAIN || errno == ECONNRESET))
		return 0;
	if (size > 0 && control.header.cmsg_type == SCM_RIGHTS)
		memcpy(descriptor, control.bytes + CMSG_LEN(0), sizeof(int));
	message->text[sizeof(message->text) - 1] = '\0';
	if (size == sizeof(*message))
		return 1;
	if (*descriptor >= 0)
		close(*descriptor);
	*descriptor = -1;
	return -1;
}

int link_await_ready(int link)
{
	struct link_message message;
	int descriptor, result;

	while (!(result = link_receive(link, &message, &descriptor)))
		poll(&(struct pollfd){ link, POLLIN, 0 }, 1, -1);
	if (result < 0)
		return error_set("the tool's launcher has died");
	return message.text[0] ? error_set("%s", message.text) : 0;
}
