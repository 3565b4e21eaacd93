#include "vmm/run/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#include "vmm/base/error.h"

#define TICK_MS 100
#define PATIENCE_NS (2 * NS_PER_SECOND)
#define MOST_STREAMS 16
#define DESCRIPTORS_SEARCHED 1024

/* `reader` and `memory` are open once the stream is diverted. */
static struct stream {
	int descriptor;
	int reader;
	int memory;
	atomic_bool diverted;
} streams[MOST_STREAMS] = { { .descriptor = STDOUT_FILENO }, { .descriptor = STDERR_FILENO } };

static atomic_size_t stream_count = 2;
static atomic_flag looking = ATOMIC_FLAG_INIT;

static bool takes_more(int descriptor, int wait_ms)
{
	struct pollfd entry = { .fd = descriptor, .events = POLLOUT };

	return poll(&entry, 1, wait_ms) > 0;
}

static void divert(struct stream *stream)
{
	stream->reader = fcntl(stream->descriptor, F_DUPFD_CLOEXEC, 0);
	stream->memory = memfd_create("spool", MFD_CLOEXEC);
	if (stream->reader >= 0 && stream->memory >= 0 &&
	    dup2(stream->memory, stream->descriptor) >= 0) {
		stream->diverted = true;
		return;
	}
	close(stream->reader);
	close(stream->memory);
}

static void on_tick(int number)
{
	int saved_errno = errno;

	if (atomic_flag_test_and_set(&looking))
		return;
	for (size_t i = 0; i < stream_count; i++)
		if (!streams[i].diverted && !takes_more(streams[i].descriptor, 0))
			divert(&streams[i]);
	atomic_flag_clear(&looking);
	errno = saved_errno;
}

void spool_install(void)
{
	struct sigaction action = { .sa_handler = on_tick, .sa_flags = SA_RESTART };

	sigaction(SIGALRM, &action, NULL);
}

void spool_watch(const char *path)
{
	struct stat wanted, open;

	if (stat(path, &wanted) || !S_ISFIFO(wanted.st_mode))
		return;
	for (int descriptor = STDERR_FILENO + 1; descriptor < DESCRIPTORS_SEARCHED; descriptor++) {
		if (stream_count == MOST_STREAMS || fstat(descriptor, &open) ||
		    open.st_dev != wanted.st_dev || open.st_ino != wanted.st_ino)
			continue;
		streams[stream_count].descriptor = descriptor;
		stream_count++;
	}
}

void spool_start_after(uint64_t delay_ns)
{
	uint64_t first = delay_ns + TICK_MS * NS_PER_MS;
	struct itimerval timer = {
		.it_interval = { .tv_usec = TICK_MS * 1000L },
		.it_value = { (time_t)(first / NS_PER_SECOND),
			      (suseconds_t)(first % NS_PER_SECOND / NS_PER_US) },
	};

	setitimer(ITIMER_REAL, &timer, NULL);
}

void spool_stop(void)
{
	setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL);
}

/* A pipe that polls as writable takes PIPE_BUF bytes without blocking. */
static int deliver(const struct stream *stream, bool (*hurry)(void))
{
	char bytes[PIPE_BUF];
	uint64_t last_progress = now_ns();
	off_t offset = 0;
	ssize_t size;

	while ((size = pread(stream->memory, bytes, sizeof(bytes), offset)) > 0) {
		if (!takes_more(stream->reader, TICK_MS)) {
			if (hurry() && now_ns() - last_progress > PATIENCE_NS)
				return error_set(
					"the output is cut short: its reader takes no more");
			continue;
		}
		size = write(stream->reader, bytes, size);
		if (size < 0 && errno != EAGAIN)
			return errno == EPIPE ? 0 : error_errno("cannot write the output");
		offset += MAX(size, 0);
		last_progress = now_ns();
	}
	return 0;
}

int spool_deliver(bool (*hurry)(void))
{
	int result = 0;

	for (size_t i = 0; i < stream_count; i++) {
		if (!streams[i].diverted)
			continue;
		if (deliver(&streams[i], hurry))
			result = -1;
		else if (streams[i].descriptor == STDERR_FILENO)
			dup2(streams[i].reader, STDERR_FILENO);
	}
	return result;
}
