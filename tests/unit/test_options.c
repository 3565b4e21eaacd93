/* vmm's command line, and the quantities that it shares with vmmctl. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/linux/tasks.h"
#include "vmm/run/options.h"

#define LINE(...) ((char *const[]){ __VA_ARGS__, NULL })
#define LAUNCH(...) LINE("--kernel", "vmlinuz", __VA_ARGS__)
#define TRACE(...) LAUNCH("--trace", "f", __VA_ARGS__)
#define AUTO_OPTIONS __attribute__((cleanup(options_free))) struct options

struct quantity {
	const char *text;
	uint64_t value; /* 0 if it is to be refused */
};

static void check_quantities(int (*read)(const char *, const char *, uint64_t *),
			     const struct quantity *cases)
{
	for (; cases->text; cases++) {
		uint64_t value;

		if (read("--flag", cases->text, &value))
			value = 0;
		if (value != cases->value)
			fail_msg("'%s' gave %llu", cases->text, (unsigned long long)value);
	}
}

static void sizes(void **state)
{
	static const struct quantity cases[] = {
		{ "4096", 4096 },
		{ "64k", 65536 },
		{ "64 MB", 67108864 },
		{ "1.5GiB", 1610612736 },
		{ " 2M\r", 2097152 },
		{ "0", 0 },
		{ "-1M", 0 },
		{ "1,5G", 0 },
		{ "1.2.3", 0 },
		{ "M", 0 },
		{ "1X", 0 },
		{ "99999999999T", 0 },
		{ "1M1", 0 },
		{ "", 0 },
		{ 0 },
	};

	check_quantities(flags_size, cases);
}

static void times(void **state)
{
	static const struct quantity cases[] = {
		{ "30", 30000000000 },
		{ "500ms", 500000000 },
		{ ".5s", 500000000 },
		{ "10 min", 600000000000 },
		{ "7us", 7000 },
		{ "1h30m", 5400000000000 },
		{ "1h30", 0 },
		{ "1 30", 0 },
		{ "1:30", 0 },
		{ "0s", 0 },
		{ "-5s", 0 },
		{ "1e3", 0 },
		{ "99999999999d", 0 },
		{ "", 0 },
		{ 0 },
	};

	check_quantities(flags_time, cases);
}

static void accept_line(struct options *options, char *const *line)
{
	if (options_parse(options, line) || options_check(options))
		fail_msg("%s", error_text());
}

static void defaults(void **state)
{
	AUTO_OPTIONS launched = { 0 };
	AUTO_OPTIONS attached = { 0 };

	accept_line(&launched, LINE("--kernel=vmlinuz"));
	assert_string_equal(launched.machine.kernel, "vmlinuz");
	assert_int_equal(launched.machine.cpus, 2);
	assert_int_equal(launched.machine.memory, 1073741824);
	assert_false(options_follow_reboots(&launched));
	accept_line(&attached, LINE("--label", "a=b", "--domain", "web1"));
	assert_true(options_follow_reboots(&attached));
	assert_string_equal(attached.labels.items[0], "domain=web1");
}

static void flags_belong_to_the_last_tracer(void **state)
{
	AUTO_OPTIONS options = { 0 };

	accept_line(&options, LAUNCH("--trace", "\357\273\277a, b\rc\r\n", "--cpus", "3",
				     "--override", "-ENOMEM", "--trace=d", "--allow-writes", "--by",
				     "comm,x[1] == ',',comm"));

	const struct spec *specs = options.tracers.list.items;

	assert_int_equal(options.tracers.list.count, 2);
	assert_int_equal(specs[0].functions.count, 3);
	assert_string_equal(specs[0].functions.items[0], "a");
	assert_string_equal(specs[0].functions.items[1], "b");
	assert_string_equal(specs[0].functions.items[2], "c");
	assert_string_equal(specs[0].override, "-ENOMEM");
	assert_false(specs[0].count);
	assert_null(specs[1].override);
	assert_true(specs[1].count);
	assert_int_equal(specs[1].by.count, 2);
	assert_string_equal(specs[1].by.items[1], "x[1] == ','");
}

static void machine_flags(void **state)
{
	AUTO_OPTIONS options = { 0 };

	accept_line(&options,
		    LAUNCH("--disk", "a,b.img,ro", "--disk", "c.img", "--disk=d,format=qcow2,ro",
			   "--disk=e,ro,format=raw", "--memory", "512", "--max-overhead", "5%",
			   "--", "-smp", "--trace"));
	assert_string_equal(options.machine.disks[0].path, "a,b.img");
	assert_true(options.machine.disks[0].read_only);
	assert_false(options.machine.disks[1].read_only);
	assert_int_equal(options.machine.disks[1].format, DISK_UNDECLARED);
	assert_int_equal(options.machine.disks[2].format, DISK_QCOW2);
	assert_int_equal(options.machine.disks[3].format, DISK_RAW);
	assert_string_equal(options.machine.disks[3].path, "e");
	assert_true(options.machine.disks[2].read_only && options.machine.disks[3].read_only);
	assert_int_equal(options.machine.memory, 536870912);
	assert_int_equal(options.max_overhead, 5);
	assert_string_equal(options.machine.qemu_arguments[1], "--trace");
	assert_int_equal(options.tracers.list.count, 0);
}

/* "@FILE" for a file with these bytes, which lasts as long as the process. */
static char *list_file(const char *bytes, size_t size)
{
	static char words[8][32];
	static size_t used;
	int file = file_in_memory("list", bytes, size);

	snprintf(words[used], sizeof(words[used]), "@/proc/self/fd/%d", file);
	return words[used++];
}

#define LIST_FILE(text) list_file(text, sizeof(text) - 1)

static void lists_come_from_files(void **state)
{
	AUTO_OPTIONS options = { 0 };

	accept_line(
		&options,
		LAUNCH("--trace",
		       LIST_FILE("\357\273\277# it's a list\r\n\r\n a # one\r\nb, kr:c,\rd [m]"),
		       "--show", LIST_FILE("comm == \"#\" # why\n")));

	const struct spec *spec = options.tracers.list.items;

	assert_int_equal(spec->functions.count, 4);
	assert_string_equal(spec->functions.items[0], "a");
	assert_string_equal(spec->functions.items[3], "d [m]");
	assert_true(spec->ret);
	assert_string_equal(spec->show.items[0], "comm == \"#\"");
}

static void json_means_json_lines(void **state)
{
	AUTO_OPTIONS options = { 0 };

	accept_line(&options, TRACE("-o", "a", "--json", "-o", "b", "--format", "json"));
	assert_string_equal(options.outputs.items[0].format, "jsonl");
	assert_string_equal(options.outputs.items[1].format, "jsonl");
}

static void mistakes_are_named(void **state)
{
	const struct {
		char *const *line;
		const char *message;
	} cases[] = {
		{ LINE("--trace", "f"), "name a guest" },
		{ LAUNCH("--qmp", "s"), "only one of" },
		{ LAUNCH("--kernel", "other"), "--kernel is given twice" },
		{ LAUNCH("--trac", "f"), "nearest: --trace" },
		{ LAUNCH("--trace"), "--trace needs a value" },
		{ LAUNCH("--trace", "--count"), "but --count follows" },
		{ LAUNCH("--trace", " , "), "--trace is empty" },
		{ LAUNCH("--trace", "@/nonexistent"), "cannot read the list '/nonexistent'" },
		{ LAUNCH("--list", LIST_FILE("# none\n")), "is empty" },
		{ TRACE("--graph", LIST_FILE("a\r\n\r\nb c\r\n")), ":3: 'b c'" },
		{ TRACE("--exclude", LIST_FILE("\377\376a\0")), "UTF-16" },
		{ LAUNCH("--ignore-log", "x"), "needs --fail-on" },
		{ LAUNCH("--count"), "after a --trace" },
		{ LAUNCH("--paused"), "needs --socket" },
		{ LAUNCH("--copy", "file"), "needs --exec" },
		{ LAUNCH("--cleanup"), "for a running guest" },
		{ LAUNCH("--disk", "d,format=vmdk"), "takes raw|qcow2, not 'vmdk'" },
		{ LAUNCH("--disk", "d,format=raw,format=qcow2"), "given twice" },
		{ LAUNCH("--cpus", "0"), "from 1 to" },
		{ LAUNCH("--fail-on", "panik"), "warn|oops" },
		{ LAUNCH("-o", "vmlinuz"), "would overwrite" },
		{ LINE("--qmp", "s", "--disk", "d"), "--disk is for a guest that is launched" },
		{ TRACE("vfs_write"), "quote patterns" },
		{ TRACE("--ps"), "cannot go with --trace" },
		{ TRACE("--triage"), "cannot go with --trace" },
		{ TRACE("--top"), "--top cannot go with --trace" },
		{ TRACE("--state", "D"), "--state needs --stacks or --ps" },
		{ TRACE("--state", "D,Q"), "R is running" },
		{ TRACE("--state", ","), "--state takes states" },
		{ TRACE("--sort", "rss"), "--sort needs --top" },
		{ TRACE("--sort", "pid"), "cpu|memory|time" },
		{ TRACE("--top", "--ps"), "by itself" },
		{ TRACE("--ret=1"), "takes no value" },
		{ TRACE("--if", "a", "--if", "b"), "&&" },
		{ TRACE("--if", "a =="), "--if" },
		{ TRACE("--limit", "1.5"), "whole number" },
		{ TRACE("--depth", "2"), "needs --graph" },
		{ TRACE("--count", "--hist", "ret"), "cannot be in one tracer" },
		{ TRACE("--override", "0"), "--allow-writes" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO_OPTIONS options = { 0 };

		if (!options_parse(&options, cases[i].line) && !options_check(&options))
			fail_msg("accepted, without '%s'", cases[i].message);
		if (!strstr(error_text(), cases[i].message) || error_kind() != ERROR_USAGE)
			fail_msg("'%s' is no usage error with '%s'", error_text(),
				 cases[i].message);
	}
}

static void states_are_taken_as_people_type_them(void **state)
{
	static char *const spellings[] = { "D,R", "d,r", "r, D", "DR", "blocked,Running", "D R," };

	for (size_t i = 0; i < ARRAY_SIZE(spellings); i++) {
		AUTO_OPTIONS options = { 0 };

		assert_int_equal(
			options_parse(&options, LAUNCH("--stacks", "--state", spellings[i])), 0);
		assert_int_equal(options.view.states, task_state_bit('D') | task_state_bit('R'));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(sizes),
		cmocka_unit_test(times),
		cmocka_unit_test(defaults),
		cmocka_unit_test(flags_belong_to_the_last_tracer),
		cmocka_unit_test(machine_flags),
		cmocka_unit_test(states_are_taken_as_people_type_them),
		cmocka_unit_test(mistakes_are_named),
		cmocka_unit_test(lists_come_from_files),
		cmocka_unit_test(json_means_json_lines),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
