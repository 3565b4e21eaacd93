/* Patterns as bpftrace, perf and trace-cmd spell them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "proto/probe.h"
#include "vmm/base/util.h"

static void spellings_are_taken(void **state)
{
	static const struct {
		const char *text;
		struct probe probe;
	} cases[] = {
		{ "vfs_read", { PROBE_FUNCTION, "", "vfs_read", false, 0 } },
		{ "f[[:digit:]]s_*", { PROBE_FUNCTION, "", "f[[:digit:]]s_*", false, 0 } },
		{ "k:vfs_*", { PROBE_FUNCTION, "", "vfs_*", false, 0 } },
		{ "kprobe:vfs_read+0", { PROBE_FUNCTION, "", "vfs_read", false, 0 } },
		{ "kfunc:vmlinux:vfs_read", { PROBE_FUNCTION, "vmlinux", "vfs_read", false, 0 } },
		{ "fentry/vfs_read", { PROBE_FUNCTION, "", "vfs_read", false, 0 } },
		{ "fr:ext4:ext4_*", { PROBE_FUNCTION, "ext4", "ext4_*", true, 0 } },
		{ "kr:vfs_read", { PROBE_FUNCTION, "", "vfs_read", true, 0 } },
		{ "vfs_read%return", { PROBE_FUNCTION, "", "vfs_read", true, 0 } },
		{ "probe:vfs_read__return", { PROBE_FUNCTION, "", "vfs_read", true, 0 } },
		{ ":mod:ext4", { PROBE_FUNCTION, "ext4", "*", false, 0 } },
		{ "*write*:mod:ext4", { PROBE_FUNCTION, "ext4", "*write*", false, 0 } },
		{ "lo_open [loop]", { PROBE_FUNCTION, "loop", "lo_open", false, 0 } },
		{ "tp:sched_*", { PROBE_TRACEPOINT, "", "sched_*", false, 0 } },
		{ "rt:vmlinux:sched_*", { PROBE_TRACEPOINT, "vmlinux", "sched_*", false, 0 } },
		{ "sched:sched_switch", { PROBE_EITHER, "sched", "sched_switch", false, 0 } },
		{ "sched/*", { PROBE_EITHER, "sched", "*", false, 0 } },
		{ "t:sched:sched_switch", { PROBE_EVENT, "sched", "sched_switch", false, 0 } },
		{ "tracepoint/ext4/*", { PROBE_EVENT, "ext4", "*", false, 0 } },
		{ "tracepoint:sched_switch", { PROBE_EVENT, "", "sched_switch", false, 0 } },
		{ "sys:open*", { PROBE_SYSCALL, "", "open*", true, 0 } },
		{ "SYSCALL:read", { PROBE_SYSCALL, "", "read", true, 0 } },
		{ "syscalls:sys_enter_openat", { PROBE_SYSCALL, "", "openat", false, 0 } },
		{ "tracepoint:syscalls:sys_exit_*", { PROBE_SYSCALL, "", "*", true, 0 } },
		{ "syscalls:*", { PROBE_SYSCALL, "", "*", true, 0 } },
		{ "profile:hz:099", { PROBE_SAMPLER, "", "hz:99", false, 10101010 } },
		{ "p:MS:10", { PROBE_SAMPLER, "", "ms:10", false, 10000000 } },
	};
	struct spec_problem problem;
	struct probe probe;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const struct probe *wanted = &cases[i].probe;

		if (!probe_parse(&probe, cases[i].text, &problem))
			fail_msg("%s", problem.text);
		if (probe.kind != wanted->kind || probe.returns != wanted->returns ||
		    probe.period != wanted->period || strcmp(probe.scope, wanted->scope) != 0 ||
		    strcmp(probe.name, wanted->name) != 0)
			fail_msg("'%s' is misread", cases[i].text);
	}
}

static void other_kinds_are_refused_by_name(void **state)
{
	static const char *const cases[][2] = {
		{ "t:sched:sched_switch%return", "no return" },
		{ "syscalls:openat", "sys:NAME" },
		{ "sys:fs:openat", "just a name" },
		{ "profile:99", "write profile:hz:99" },
		{ "profile:hz:0", "write profile:hz:99" },
		{ "profile:hz:9.5", "write profile:hz:99" },
		{ "profile:hz:1001", "at most 1000" },
		{ "profile:s:999999999", "once an hour" },
		{ "i:s:1", "interval: probes" },
		{ "u:/bin/sh:main", "uprobe:" },
		{ "ur:libc:malloc", "uretprobe: probes" },
		{ "U:/bin/sh:probe", "usdt: probes" },
		{ "s:faults:1", "software: probes" },
		{ "h:cycles:", "hardware: probes" },
		{ "mem:0x1000:rw", "watchpoint: probes" },
		{ "it:task", "iter: probes" },
		{ "BEGIN", "BEGIN and END" },
		{ "cycles:pp", "counters" },
		{ "sdt_libc:setjmp", "user space" },
		{ "kprobe:vfs_read+8", "offset" },
		{ "k:0xffffffff81000000", "address" },
		{ "vfs_read:12", "line" },
		{ "vfs_read@fs/read_write.c", "source file" },
		{ "vfs_read:stacktrace", "triggers" },
		{ "!vfs_read", "--exclude" },
		{ "kprobe:", "name is missing" },
		{ "kprobe:vfs_read { exit() }", "no spaces" },
		{ "a:b:c", "kind of probe" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct spec_problem problem = { 0 };
		struct probe probe;

		if (probe_parse(&probe, cases[i][0], &problem) ||
		    !strstr(problem.text, cases[i][1]))
			fail_msg("'%s' gave '%s'", cases[i][0], problem.text);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(spellings_are_taken),
		cmocka_unit_test(other_kinds_are_refused_by_name),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
