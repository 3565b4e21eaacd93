/*
 * The workload: a static program that does known things inside a test guest, so that a trace has
 * something to be compared with. Every subcommand reports in JSON lines on standard output.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct options {
	const char *call;
	const char *comm;
	long count; /* -1 where not given, like the next four */
	long cpu;
	long milliseconds;
	long groups;
	long rounds;
	bool endless;
	bool threads;
	char **operands; /* ends with NULL */
};

void workload_calls(const struct options *options);
void workload_bench(const struct options *options);
void workload_sleep(const struct options *options);
void workload_sleepers(const struct options *options);
void workload_hog(const struct options *options);
void workload_open(const struct options *options);
void workload_hackbench(const struct options *options);
void workload_kexec(const struct options *options);

static inline long given_or(long value, long fallback)
{
	return value < 0 ? fallback : value;
}

/* These end the program with a message when they fail: a half-done workload proves nothing. */
long must(long result, const char *what);
void *shared_memory(size_t size);
void set_comm(const char *comm);
void pin(pid_t task, int cpu);
void wait_for_children(void);

/* The child dies with its parent. */
pid_t fork_child(void);

/* The online CPUs, in order. Returns how many there are. */
#define MAX_CPUS 256
int list_cpus(int cpus[MAX_CPUS]);

uint64_t monotonic_ns(void);

/* Waits for SIGTERM or SIGINT, for ever if `milliseconds` is negative. Never calls nanosleep. */
bool stop_requested(long milliseconds);
