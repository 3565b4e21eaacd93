/* System calls whose arguments say who made them and in which order. */
#include "tests/guest/workload.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FIRST_BAD_FD (-1000)
#define MAX_ERRNO 134

/*
 * Each is made as call(FIRST_BAD_FD - cpu, sequence number, tid). The first three reach ksys_NAME
 * on every stock kernel, whereas most such functions are inlined into their system call. The
 * default is the first, which nothing else in a test guest calls.
 */
static const struct {
	const char *name;
	long number;
} calls[] = {
	{ "readahead", SYS_readahead },
	{ "read", SYS_read },
	{ "write", SYS_write },
	{ "getppid", SYS_getppid },
};

struct worker {
	const struct options *options;
	struct team *team;
	pthread_t thread;
	int cpu;
	pid_t pid, tid;
	long calls;
	long outcomes[MAX_ERRNO + 1]; /* by errno; 0 is success, and the last is any other */
	uint64_t start_ns, end_ns;
};

struct team {
	pthread_barrier_t start;
	atomic_bool stop;
	int size;
	struct worker workers[MAX_CPUS];
};

static long call_number(const char *name)
{
	for (size_t i = 0; i < sizeof(calls) / sizeof(calls[0]); i++)
		if (!name || !strcmp(name, calls[i].name))
			return calls[i].number;
	errx(2, "unknown call '%s'", name);
}

static void *work(void *argument)
{
	struct worker *worker = argument;
	const struct options *options = worker->options;
	long count = options->endless ? INT64_MAX : given_or(options->count, 1000);
	long number = call_number(options->call);
	long fd = FIRST_BAD_FD - worker->cpu;

	worker->pid = getpid();
	worker->tid = gettid();
	set_comm(options->comm);
	pin(0, worker->cpu);
	pthread_barrier_wait(&worker->team->start);
	worker->start_ns = monotonic_ns();
	for (; worker->calls < count && !worker->team->stop; worker->calls++) {
		int error = syscall(number, fd, worker->calls, (long)worker->tid) < 0 ? errno : 0;

		worker->outcomes[error < MAX_ERRNO ? error : MAX_ERRNO]++;
	}
	worker->end_ns = monotonic_ns();
	return NULL;
}

static struct team *team_create(const struct options *options)
{
	struct team *team = shared_memory(sizeof(*team));
	int cpus[MAX_CPUS] = { (int)options->cpu };
	pthread_barrierattr_t attributes;

	team->size = options->cpu < 0 ? list_cpus(cpus) : 1;
	for (int i = 0; i < team->size; i++)
		team->workers[i] = (struct worker){ options, team, .cpu = cpus[i] };
	pthread_barrierattr_init(&attributes);
	pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&team->start, &attributes, team->size + 1);
	return team;
}

static void worker_start(struct worker *worker)
{
	if (worker->options->threads) {
		if (pthread_create(&worker->thread, NULL, work, worker))
			errx(1, "cannot start a thread");
	} else if (!fork_child()) {
		work(worker);
		_exit(0);
	}
}

static void worker_report(const struct worker *worker)
{
	const char *separator = "";

	printf("{\"cpu\":%d,\"pid\":%d,\"tid\":%d,\"fd\":%d,\"calls\":%ld,\"start_ns\":%" PRIu64
	       ",\"end_ns\":%" PRIu64 ",\"outcomes\":{",
	       worker->cpu, worker->pid, worker->tid, FIRST_BAD_FD - worker->cpu, worker->calls,
	       worker->start_ns, worker->end_ns);
	for (int error = 0; error <= MAX_ERRNO; error++) {
		const char *name = error ? strerrorname_np(error) : "ok";

		if (!worker->outcomes[error])
			continue;
		printf("%s\"%s\":%ld", separator, name ? name : "other", worker->outcomes[error]);
		separator = ",";
	}
	puts("}}");
}

static void announce(const struct team *team)
{
	printf("{\"ready\":true,\"tids\":[");
	for (int i = 0; i < team->size; i++)
		printf("%s%d", i ? "," : "", team->workers[i].tid);
	puts("]}");
}

void workload_calls(const struct options *options)
{
	struct team *team = team_create(options);

	/* A worker that failed would leave the others at the barrier. */
	call_number(options->call);
	if (options->cpu >= 0)
		pin(0, (int)options->cpu);
	/* Blocks the signals before any thread exists. */
	if (options->endless)
		stop_requested(0);

	for (int i = 0; i < team->size; i++)
		worker_start(&team->workers[i]);
	pthread_barrier_wait(&team->start);
	if (options->endless) {
		announce(team);
		while (!stop_requested(-1))
			continue;
		team->stop = true;
	}
	for (int i = 0; options->threads && i < team->size; i++)
		pthread_join(team->workers[i].thread, NULL);
	wait_for_children();
	for (int i = 0; i < team->size; i++)
		worker_report(&team->workers[i]);
}

/* Two more calls give a tracer something to read: a name, and a file. */
static long prepare_bench(const char *name, long cpu, long *arguments)
{
	static char file_name[] = "var/lib/service/state.db";

	arguments[0] = FIRST_BAD_FD - cpu;
	arguments[2] = gettid();
	if (name && !strcmp(name, "open")) {
		arguments[1] = (long)file_name;
		arguments[2] = O_RDONLY;
		*(volatile char *)file_name = 'v'; /* so that its page is there */
		return SYS_openat;
	}
	if (name && !strcmp(name, "pread")) {
		arguments[0] = must(open("/dev/zero", O_RDONLY), "/dev/zero");
		arguments[1] = (long)file_name;
		arguments[2] = 0;
		return SYS_pread64;
	}
	return call_number(name);
}

void workload_bench(const struct options *options)
{
	struct sched_param priority = { .sched_priority = 50 };
	long count = given_or(options->count, 10000);
	long cpu = given_or(options->cpu, 0), arguments[3] = { 0 };
	long number = prepare_bench(options->call, cpu, arguments);
	long tid = gettid();
	uint64_t elapsed = UINT64_MAX;

	set_comm(options->comm);
	pin(0, (int)cpu);
	must(sched_setscheduler(0, SCHED_FIFO, &priority), "sched_setscheduler");
	/* With nothing between them, short rounds cannot all meet a timer tick. */
	for (long round = 0; round < given_or(options->rounds, 1); round++) {
		uint64_t start = monotonic_ns();

		for (long i = 0; i < count; i++)
			syscall(number, arguments[0], arguments[1] ?: i, arguments[2], 0L);

		uint64_t took = monotonic_ns() - start;

		if (took < elapsed)
			elapsed = took;
	}
	printf("{\"pid\":%ld,\"calls\":%ld,\"ns\":%" PRIu64 ",\"ns_per_call\":%.2f}\n", tid, count,
	       elapsed, count ? (double)elapsed / (double)count : 0);
}
