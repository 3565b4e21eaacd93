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
		{ "vfs_read", { PROBE_FUNCTION, "", "vfs_read", false } },
		{ "f[[:digit:]]s_*", { PROBE_FUNCTION, "", "f[[:digit:]]s_*", false } },
		{ "k:vfs_*", { PROBE_FUNCTION, "", "vfs_*", false } },
		{ "kprobe:vfs_read+0", { PROBE_FUNCTION, "", "vfs_read", false } },
		{ "kfunc:vmlinux:vfs_read", { PROBE_FUNCTION, "vmlinux", "vfs_read", false } },
		{ "fentry/vfs_read", { PROBE_FUNCTION, "", "vfs_read", false } },
		{ "fr:ext4:ext4_*", { PROBE_FUNCTION, "ext4", "ext4_*", true } },
		{ "kr:vfs_read", { PROBE_FUNCTION, "", "vfs_read", true } },
		{ "vfs_read%return", { PROBE_FUNCTION, "", "vfs_read", true } },
		{ "probe:vfs_read__return", { PROBE_FUNCTION, "", "vfs_read", true } },
		{ ":mod:ext4", { PROBE_FUNCTION, "ext4", "*", false } },
		{ "*write*:mod:ext4", { PROBE_FUNCTION, "ext4", "*write*", false } },
		{ "lo_open [loop]", { PROBE_FUNCTION, "loop", "lo_open", false } },
		{ "tp:sched_*", { PROBE_TRACEPOINT, "", "sched_*", false } },
		{ "rt:vmlinux:sched_*", { PROBE_TRACEPOINT, "vmlinux", "sched_*", false } },
		{ "sched:sched_switch", { PROBE_EITHER, "sched", "sched_switch", false } },
		{ "sched/*", { PROBE_EITHER, "sched", "*", false } },
	};
	struct spec_problem problem;
	struct probe probe;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const struct probe *wanted = &cases[i].probe;

		if (!probe_parse(&probe, cases[i].text, &problem))
			fail_msg("%s", problem.text);
		if (probe.kind != wanted->kind || probe.returns != wanted->returns ||
		    strcmp(probe.scope, wanted->scope) != 0 ||
		    strcmp(probe.name, wanted->name) != 0)
			fail_msg("'%s' is misread", cases[i].text);
	}
}

static void other_kinds_are_refused_by_name(void **state)
{
	static const char *const cases[][2] = {
		{ "tracepoint:sched:sched_switch", "tracepoint: probes" },
		{ "t:sched:sched_switch", "tp:NAME" },
		{ "syscalls:sys_enter_openat", "*_sys_NAME" },
		{ "p:hz:99", "profile: probes" },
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
