#include "vmm/bpf/caller.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/error.h"

#define PATH_SIZE 64

bool caller_receive(int listener, struct caller *out)
{
	*out = (struct caller){ .listener = listener, .memory = -1 };
	return !ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &out->request);
}

void caller_answer(struct caller *caller, int64_t result)
{
	struct seccomp_notif_resp response = { .id = caller->request.id };

	if (caller->memory >= 0)
		close(caller->memory);
	caller->memory = -1;
	if (result == CALL_GOES_ON)
		response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
	else if (result < 0)
		response.error = (int)result;
	else
		response.val = result;
	ioctl(caller->listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

/* If the thread still waits after the opening, its id has not gone to another process. */
static int open_memory(struct caller *caller)
{
	char path[PATH_SIZE];

	if (caller->memory >= 0)
		return 0;
	snprintf(path, sizeof(path), "/proc/%u/mem", caller->request.pid);

	int memory = open(path, O_RDWR | O_CLOEXEC);

	if (memory < 0)
		error_errno("vmm cannot reach the tool's memory, as it could if both had one user "
			    "and one PID namespace: %s",
			    path);
	if (ioctl(caller->listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &caller->request.id)) {
		if (memory >= 0)
			close(memory);
		return -ESRCH;
	}
	caller->memory = memory;
	return memory < 0 ? -EPERM : 0;
}

int caller_read(struct caller *caller, uint64_t address, void *to, size_t size)
{
	int result = open_memory(caller);

	if (result)
		return result;
	return pread(caller->memory, to, size, (off_t)address) == (ssize_t)size ? 0 : -EFAULT;
}

int caller_write(struct caller *caller, uint64_t address, const void *from, size_t size)
{
	int result = open_memory(caller);

	if (result)
		return result;
	return pwrite(caller->memory, from, size, (off_t)address) == (ssize_t)size ? 0 : -EFAULT;
}

int caller_read_string(struct caller *caller, uint64_t address, char *to, size_t size)
{
	int result = open_memory(caller);
	ssize_t length = result ? 0 : pread(caller->memory, to, size, (off_t)address);

	if (result || (length > 0 && memchr(to, '\0', length)))
		return result;
	return length == (ssize_t)size ? -E2BIG : -EFAULT;
}

bool caller_identify(const struct caller *caller, int descriptor, struct file_identity *out)
{
	char path[PATH_SIZE];
	struct stat status;

	snprintf(path, sizeof(path), "/proc/%u/fd/%d", caller->request.pid, descriptor);
	if (stat(path, &status))
		return false;
	*out = (struct file_identity){ status.st_dev, status.st_ino };
	return true;
}

int caller_give(const struct caller *caller, int descriptor, int at)
{
	struct seccomp_notif_addfd addition = { .id = caller->request.id,
						.flags = at < 0 ? 0 : SECCOMP_ADDFD_FLAG_SETFD,
						.srcfd = descriptor,
						.newfd = MAX(at, 0),
						.newfd_flags = O_CLOEXEC };
	int result;

	do
		result = ioctl(caller->listener, SECCOMP_IOCTL_NOTIF_ADDFD, &addition);
	while (result < 0 && errno == EINTR);
	return result < 0 ? -errno : result;
}

bool caller_sleeps(pid_t thread)
{
	char text[512] = "";

	snprintf(text, sizeof(text), "/proc/%d/stat", thread);

	int file = open(text, O_RDONLY | O_CLOEXEC);
	ssize_t length = file < 0 ? 0 : read(file, text, sizeof(text) - 1);

	if (file >= 0)
		close(file);
	text[MAX(length, 0)] = '\0';

	const char *state = strrchr(text, ')');

	return !state || !state[1] || !strchr("RD", state[2]);
}
