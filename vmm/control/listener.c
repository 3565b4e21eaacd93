#include "vmm/control/listener.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "vmm/base/error.h"

static int new_socket(void)
{
	int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	return descriptor < 0 ? error_errno("cannot create a socket") : descriptor;
}

static int remove_stale(const char *flag, const struct sockaddr_un *address)
{
	const char *path = address->sun_path;
	struct stat file;

	if (lstat(path, &file))
		return 0;
	if (!S_ISSOCK(file.st_mode))
		return error_set("%s %s exists and is not a socket; choose another path", flag,
				 path);

	int probe = new_socket();

	if (probe < 0)
		return -1;

	bool live = !connect(probe, (const struct sockaddr *)address, sizeof(*address));
	int cause = errno;

	close(probe);
	if (live || cause == EAGAIN)
		return error_of(ERROR_BUSY,
				"%s %s is in use by a running program; choose another path", flag,
				path);
	errno = cause;
	if (cause != ECONNREFUSED || unlink(path))
		return error_errno("cannot replace the socket %s", path);
	return 0;
}

int listener_open(struct listener *listener, const char *flag, const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct stat file;

	*listener = (struct listener){ .descriptor = -1, .path = path };
	if (strlen(path) >= sizeof(address.sun_path))
		return error_of(ERROR_USAGE,
				"%s %s is too long: a socket's path has at most %zu bytes", flag,
				path, sizeof(address.sun_path) - 1);
	memcpy(address.sun_path, path, strlen(path));
	if (remove_stale(flag, &address))
		return -1;
	listener->descriptor = new_socket();
	if (listener->descriptor < 0)
		return -1;

	/* Linux gives the file the mode of the unbound socket, so it is never open to others. */
	if (fchmod(listener->descriptor, 0600) ||
	    bind(listener->descriptor, (struct sockaddr *)&address, sizeof(address)) ||
	    listen(listener->descriptor, SOMAXCONN) || lstat(path, &file)) {
		error_errno("cannot listen on %s", path);
		listener_close(listener);
		return -1;
	}
	listener->device = file.st_dev;
	listener->inode = file.st_ino;
	return 0;
}

void listener_close(struct listener *listener)
{
	struct stat file;

	if (listener->descriptor < 0)
		return;
	if (!lstat(listener->path, &file) && file.st_dev == listener->device &&
	    file.st_ino == listener->inode)
		unlink(listener->path);
	close(listener->descriptor);
	listener->descriptor = -1;
}
