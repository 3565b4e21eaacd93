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
		{ "vfs_read", { PROBE_FUNCTION, "", "vfs_read", false, .period = 0 } },
		{ "f[[:digit:]]s_*",
		  { PROBE_FUNCTION, "", "f[[:digit:]]s_*", false, .period = 0 } },
		{ "k:vfs_*", { PROBE_FUNCTION, "", "vfs_*", false, .period = 0 } },
		{ "kprobe:vfs_read+0", { PROBE_FUNCTION, "", "vfs_read", false, .period = 0 } },
		{ "kfunc:vmlinux:vfs_read",
		  { PROBE_FUNCTION, "vmlinux", "vfs_read", false, .period = 0 } },
		{ "fentry/vfs_read", { PROBE_FUNCTION, "", "vfs_read", false, .period = 0 } },
		{ "fr:ext4:ext4_*", { PROBE_FUNCTION, "ext4", "ext4_*", true, .period = 0 } },
		{ "kr:vfs_read", { PROBE_FUNCTION, "", "vfs_read", true, .period = 0 } },
		{ "vfs_read%return", { PROBE_FUNCTION, "", "vfs_read", true, .period = 0 } },
		{ "probe:vfs_read__return", { PROBE_FUNCTION, "", "vfs_read", true, .period = 0 } },
		{ ":mod:ext4", { PROBE_FUNCTION, "ext4", "*", false, .period = 0 } },
		{ "*write*:mod:ext4", { PROBE_FUNCTION, "ext4", "*write*", false, .period = 0 } },
		{ "lo_open [loop]", { PROBE_FUNCTION, "loop", "lo_open", false, .period = 0 } },
		{ "tp:sched_*", { PROBE_TRACEPOINT, "", "sched_*", false, .period = 0 } },
		{ "rt:vmlinux:sched_*",
		  { PROBE_TRACEPOINT, "vmlinux", "sched_*", false, .period = 0 } },
		{ "sched:sched_switch",
		  { PROBE_EITHER, "sched", "sched_switch", false, .period = 0 } },
		{ "sched/*", { PROBE_EITHER, "sched", "*", false, .period = 0 } },
		{ "t:sched:sched_switch",
		  { PROBE_EVENT, "sched", "sched_switch", false, .period = 0 } },
		{ "tracepoint/ext4/*", { PROBE_EVENT, "ext4", "*", false, .period = 0 } },
		{ "tracepoint:sched_switch",
		  { PROBE_EVENT, "", "sched_switch", false, .period = 0 } },
		{ "sys:open*", { PROBE_SYSCALL, "", "open*", true, .period = 0 } },
		{ "SYSCALL:read", { PROBE_SYSCALL, "", "read", true, .period = 0 } },
		{ "syscalls:sys_enter_openat",
		  { PROBE_SYSCALL, "", "openat", false, .period = 0 } },
		{ "tracepoint:syscalls:sys_exit_*", { PROBE_SYSCALL, "", "*", true, .period = 0 } },
		{ "syscalls:*", { PROBE_SYSCALL, "", "*", true, .period = 0 } },
		{ "profile:hz:099", { PROBE_SAMPLER, "", "hz:99", false, .period = 10101010 } },
		{ "p:MS:10", { PROBE_SAMPLER, "", "ms:10", false, .period = 10000000 } },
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

static void places_are_taken(void **state)
{
	static const struct {
		const char *text;
		struct probe probe;
	} cases[] = {
		{ "vfs_read+0x24", { PROBE_OFFSET, "", "vfs_read", .offset = 0x24 } },
		{ "k:brd:f.isra.0+010", { PROBE_OFFSET, "brd", "f.isra.0", .offset = 10 } },
		{ "0xffff000000001000", { PROBE_OFFSET, .offset = 0xffff000000001000 } },
		{ "line:fs/open.c:1402", { PROBE_LINE, "", "fs/open.c", .line = 1402 } },
		{ "line:brd:/src/brd.c:7", { PROBE_LINE, "brd", "/src/brd.c", .line = 7 } },
		{ "watch:jiffies", { PROBE_WATCH, "", "jiffies", .size = 0 } },
		{ "watch:brd:rd_nr+2:2:w",
		  { PROBE_WATCH, "brd", "rd_nr", .offset = 2, .size = 2 } },
		{ "mem:0x1000/4:rw", { PROBE_WATCH, .offset = 0x1000, .size = 4, .reads = true } },
	};
	struct spec_problem problem;
	struct probe probe;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const struct probe *wanted = &cases[i].probe;

		assert_true(probe_parse(&probe, cases[i].text, &problem));
		assert_int_equal(probe.kind, wanted->kind);
		assert_string_equal(probe.scope, wanted->scope);
		assert_string_equal(probe.name, wanted->name);
		assert_int_equal(probe.offset, wanted->offset);
		assert_int_equal(probe.line, wanted->line);
		assert_int_equal(probe.size, wanted->size);
		assert_int_equal(probe.reads, wanted->reads);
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
		{ "watch:jiffies:x", "for writes" },
		{ "watch:jiffies:3", "1, 2, 4 or 8" },
		{ "watch:jif*", "no wildcard" },
		{ "watch:", "one symbol" },
		{ "watch:a:b:c", "write watch:" },
		{ "line:fs/open.c", "line:FILE:LINE" },
		{ "line:fs/open.c:0", "line:FILE:LINE" },
		{ "line::7", "line:FILE:LINE" },
		{ "it:task", "iter: probes" },
		{ "BEGIN", "BEGIN and END" },
		{ "cycles:pp", "counters" },
		{ "sdt_libc:setjmp", "user space" },
		{ "kretprobe:vfs_read+8", "no return" },
		{ "vfs_*+8", "no wildcard" },
		{ "vfs_read+-8", "one number" },
		{ "tp:sched_switch+8", "only a function" },
		{ "k:0xffffffff810000000", "one number" },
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
		cmocka_unit_test(places_are_taken),
		cmocka_unit_test(other_kinds_are_refused_by_name),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
