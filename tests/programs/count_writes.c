/*
 * Writes 1 to COUNT and then 0 to /proc/sys/kernel/panic, and prints how many writes to the int at
 * ADDRESS the last of BREAKPOINTS hardware breakpoints of perf has counted on this CPU.
 * usage: count_writes ADDRESS BREAKPOINTS COUNT
 */
#include <err.h>
#include <fcntl.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int count, char **arguments)
{
	if (count != 4)
		errx(2, "usage: count_writes ADDRESS BREAKPOINTS COUNT");

	struct perf_event_attr attributes = { .type = PERF_TYPE_BREAKPOINT,
					      .size = sizeof(attributes),
					      .bp_type = HW_BREAKPOINT_W,
					      .bp_addr = strtoull(arguments[1], NULL, 0),
					      .bp_len = sizeof(int) };
	long event = -1, last = strtol(arguments[3], NULL, 0);
	unsigned long long writes = 0;

	for (long left = strtol(arguments[2], NULL, 0); left; left--)
		if ((event = syscall(SYS_perf_event_open, &attributes, -1, sched_getcpu(), -1, 0)) <
		    0)
			err(1, "perf_event_open");
	for (long value = 1; value <= last + 1; value++) {
		int file = open("/proc/sys/kernel/panic", O_WRONLY);

		if (dprintf(file, "%ld", value % (last + 1)) < 0 || close(file))
			err(1, "/proc/sys/kernel/panic");
	}
	if (event >= 0 && read((int)event, &writes, sizeof(writes)) < 0)
		err(1, "read");
	printf("%llu\n", writes);
	return 0;
}
