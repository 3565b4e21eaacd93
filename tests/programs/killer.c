/*
 * Preloaded into vmm, kills it together with its child at an exact point of their talk with QEMU:
 * at the start of call number KILL_AT_CALL of connect(), send() or sendmsg(), or in the middle of
 * the gdb packet that is write number KILL_AT_WRITE. Both count from 1.
 */
#include <dlfcn.h>
#include <linux/sockios.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define QEMU_READ_SIZE 4096
#define REAL(name) ((typeof(name) *)dlsym(RTLD_NEXT, #name))

static struct {
	atomic_long calls_left;
	long writes_left;
	pid_t parent;
	pid_t child;
} *shared;

static void note_child(void)
{
	shared->child = getpid();
}

__attribute__((constructor)) static void set_up(void)
{
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	shared->calls_left = atol(getenv("KILL_AT_CALL") ?: "0");
	shared->writes_left = atol(getenv("KILL_AT_WRITE") ?: "0");
	shared->parent = getpid();
	pthread_atfork(NULL, NULL, note_child);
}

static void kill_both(void)
{
	pid_t other = getpid() == shared->parent ? shared->child : shared->parent;

	/* Stopped first, so that neither can act on the other's death. */
	if (other) {
		kill(other, SIGSTOP);
		kill(other, SIGKILL);
	}
	kill(getpid(), SIGKILL);
}

static void count_call(void)
{
	if (!--shared->calls_left)
		kill_both();
}

/* QEMU may drop what a dead peer has sent, so this waits until it has read all of it. */
static void deliver(int fd, const char *bytes, size_t size)
{
	char replies[4096];

	for (int unread = 1; size || unread; usleep(100)) {
		ssize_t put = size ? REAL(send)(fd, bytes, size, MSG_DONTWAIT) : 0;

		if (put > 0) {
			bytes += put;
			size -= put;
		}
		recv(fd, replies, sizeof(replies), MSG_DONTWAIT);
		ioctl(fd, SIOCOUTQ, &unread);
	}
}

/* Writes alone, in a piece that QEMU reads at once, arrive all or not at all. Ties rely on that. */
static void count_writes(int fd, const char *bytes, size_t size)
{
	const char *end = bytes + size;
	bool indivisible = size <= QEMU_READ_SIZE && !memmem(bytes, size, "$Q", 2);

	for (const char *at = bytes; (at = memmem(at, end - at, "\x03$M", 3)); at++) {
		const char *checksum = memchr(at, '#', end - at) ?: end;

		if (!--shared->writes_left) {
			deliver(fd, bytes, indivisible ? 0 : checksum - 1 - bytes);
			kill_both();
		}
		if (indivisible)
			return;
	}
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
ssize_t send(int fd, const void *bytes, size_t size, int flags)
{
	count_call();
	count_writes(fd, bytes, size);
	return REAL(send)(fd, bytes, size, flags);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	count_call();
	return REAL(sendmsg)(fd, message, flags);
}

int connect(int fd, __CONST_SOCKADDR_ARG address, socklen_t size)
{
	count_call();
	return REAL(connect)(fd, address, size);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
