#include <errno.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/machine/qemu/reach.h"

#define PATIENCE (10 * NS_PER_SECOND)
#define LOOK_INTERVAL (100 * NS_PER_MS)

static bool skip_prefix(const char **text, const char *prefix)
{
	if (strncmp(*text, prefix, strlen(prefix)) != 0)
		return false;
	*text += strlen(prefix);
	return true;
}

/* In QEMU's options a comma ends a value, and two stand for one. */
static char *first_value(const char *options)
{
	char *value = duplicate(options), *to = value;

	if (!value)
		return NULL;
	for (const char *at = options; *at; at++) {
		if (*at == ',' && at[1] != ',')
			break;
		at += *at == ',';
		*to++ = *at;
	}
	*to = '\0';
	return value;
}

char *reach_socket_path(const char *address)
{
	const char *rest = address;

	if (!access(address, F_OK))
		return duplicate(address);
	if (skip_prefix(&rest, "tcp:") || skip_prefix(&rest, "telnet:")) {
		error_of(
			ERROR_USAGE,
			"--qmp takes a Unix socket, not '%s': give QEMU another -qmp unix:PATH,server=on,wait=off",
			address);
		return NULL;
	}
	if (!skip_prefix(&rest, "unix:") && !strstr(rest, ",server"))
		return duplicate(address);
	skip_prefix(&rest, "path=");
	if (*rest && *rest != ',')
		return first_value(rest);
	error_of(ERROR_USAGE, "--qmp '%s' has no path", address);
	return NULL;
}

static int explain_refusal(const char *path)
{
	int reason = errno;
	struct stat status;

	if (reason == EACCES || reason == EPERM)
		return error_of(
			ERROR_DENIED,
			"no permission to connect to '%s': run vmm as root, or as the user that runs QEMU",
			path);
	if (!stat(path, &status) && !S_ISSOCK(status.st_mode))
		return error_set(
			"'%s' is not a socket: --qmp wants the path from QEMU's -qmp unix:PATH",
			path);
	return error_of(reason == ENOENT || reason == ECONNREFUSED ? ERROR_NOT_FOUND : ERROR_FAILED,
			"no QEMU listens on '%s': %s", path, strerror(reason));
}

/* QEMU serves one client at a time. The next few wait in silence, and any more are turned away. */
static int await_turn(struct monitor *monitor, const char *path)
{
	for (uint64_t deadline = now_ns() + PATIENCE; now_ns() < deadline;) {
		if (monitor->fd < 0)
			monitor->fd = seat_queue(monitor->seat);
		if (monitor->fd < 0 && errno != EAGAIN)
			return explain_refusal(path);
		if (monitor->fd < 0)
			sleep_ns(LOOK_INTERVAL);
		else if (monitor_await_greeting(monitor, now_ns() + LOOK_INTERVAL))
			return 0;
		if (monitor->closed || strstr(buffer_text(&monitor->input), "(qemu)"))
			return error_set(
				"'%s' does not speak QMP: start QEMU with -qmp, not -monitor",
				path);
	}
	return error_of(
		ERROR_BUSY,
		"no QMP greeting on '%s': another client keeps it, so give QEMU a second -qmp socket; for a libvirt guest use --domain",
		path);
}

int reach_by_socket(struct monitor *monitor, const char *path, pid_t *peer)
{
	struct ucred credentials = { 0 };
	socklen_t size = sizeof(credentials);

	monitor->seat = allocate(1, sizeof(*monitor->seat));
	if (!monitor->seat)
		return -1;
	if (seat_open(monitor->seat, path))
		return explain_refusal(path);
	if (await_turn(monitor, path))
		return -1;
	getsockopt(monitor->fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size);
	*peer = credentials.pid;
	return 0;
}
