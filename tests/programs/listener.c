/*
 * Counts a trace event with perf while it sends itself signals, and prints the count. With "bpf", a
 * program that returns 0 is attached, as BCC's tools do, which hides the event from all of perf.
 * usage: listener EVENT-ID SIGNALS [bpf]
 */
#include <err.h>
#include <linux/bpf.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static void attach_program(int event)
{
	const struct bpf_insn code[] = { { .code = BPF_ALU64 | BPF_MOV | BPF_K },
					 { .code = BPF_JMP | BPF_EXIT } };
	union bpf_attr load = { 0 };

	load.prog_type = BPF_PROG_TYPE_TRACEPOINT;
	load.insn_cnt = 2;
	load.insns = (uintptr_t)code;
	load.license = (uintptr_t)"MIT";

	long program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load));

	if (program < 0 || ioctl(event, PERF_EVENT_IOC_SET_BPF, program))
		err(1, "bpf");
}

int main(int count, char **arguments)
{
	if (count < 3)
		errx(2, "usage: listener EVENT-ID SIGNALS [bpf]");

	struct perf_event_attr attributes = { .type = PERF_TYPE_TRACEPOINT,
					      .size = sizeof(attributes),
					      .config = strtoul(arguments[1], NULL, 10) };
	int event = (int)syscall(SYS_perf_event_open, &attributes, 0, -1, -1, 0);
	uint64_t heard;

	if (event < 0)
		err(1, "perf_event_open");
	if (count > 3)
		attach_program(event);
	for (long left = strtol(arguments[2], NULL, 10); left > 0; left--)
		kill(getpid(), SIGURG);
	if (read(event, &heard, sizeof(heard)) < 0)
		err(1, "read");
	printf("%llu\n", (unsigned long long)heard);
	return 0;
}
