/* Which lines of a kernel log count as trouble. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "vmm/base/util.h"
#include "vmm/target/watch.h"

#define PANIC "Kernel panic - not syncing: sysrq triggered crash"
#define WARNING "WARNING: CPU: 1 PID: 97 at mm/page_alloc.c:4754 __alloc_pages+0x2cc/0x380"
#define REDZONE "[Right Redzone overwritten] 0x10-0x10 @offset=8. First byte 0x0 instead of 0xcc"
#define CUT "------------[ cut here ]------------"

static void feed(struct watch *watch, uint8_t facility, uint8_t level, const char *text)
{
	watch_record(watch, &(struct printk_record){ .level = level,
						     .facility = facility,
						     .text = text,
						     .length = strlen(text) });
}

static void lines_are_classified(void **state)
{
	static const struct {
		enum trouble trouble;
		uint8_t level;
		const char *text;
	} cases[] = {
		{ TROUBLE_PANIC, 0, PANIC },
		{ TROUBLE_OOPS, 0, "Internal error: Oops: 0000000096000004 [#1] SMP" },
		{ TROUBLE_OOPS, 4, "general protection fault: 0000 [#12] PREEMPT SMP NOPTI" },
		{ TROUBLE_OOPS, 0, "Oops - illegal instruction [#1]" },
		{ TROUBLE_OOPS, 3, "BUG: KASAN: slab-use-after-free in f+0x10/0x20" },
		{ TROUBLE_WARNING, 4, WARNING },
		{ TROUBLE_WARNING, 4, "WARNING: mm/slub.c:10 at f+0x10/0x20, CPU#0: sh/97" },
		{ TROUBLE_WARNING, 0, "watchdog: BUG: soft lockup - CPU#0 stuck for 22s! [sh:97]" },
		{ TROUBLE_OOPS, 3, "BUG: KFENCE: out-of-bounds read in f+0x10/0x20" },
		{ TROUBLE_OOPS, 3, "BUG: KCSAN: data-race in f / g" },
		{ TROUBLE_OOPS, 0, "BUG: workqueue lockup - pool cpus=0 stuck for 31s!" },
		{ TROUBLE_OOPS, 3, "BUG kmalloc-64 (Not tainted): Right Redzone overwritten" },
		{ TROUBLE_OOPS, 3, REDZONE },
		{ TROUBLE_OOPS, 3, "list_del corruption. prev->next should be 1, but was 2." },
		{ TROUBLE_OOPS, 3, "pagealloc: memory corruption" },
		{ TROUBLE_OOPS, 3, "mm/pgtable-generic.c:54: bad pmd 0000000012345678." },
		{ TROUBLE_WARNING, 3, "INFO: task sh:97 blocked for more than 120 seconds." },
		{ TROUBLE_WARNING, 3,
		  "INFO: task a:9 blocked in I/O wait for more than 1 seconds." },
		{ TROUBLE_WARNING, 3, "rcu: INFO: rcu_sched self-detected stall on CPU" },
		{ TROUBLE_WARNING, 3, "rcu: INFO: rcu_preempt detected expedited stalls on CPUs/" },
		{ TROUBLE_WARNING, 3, "INFO: rcu_tasks detected stalls on tasks:" },
		{ TROUBLE_WARNING, 0, "watchdog: CPU0: Watchdog detected hard LOCKUP on cpu 1" },
		{ TROUBLE_WARNING, 4, "WARNING: possible circular locking dependency detected" },
		{ TROUBLE_WARNING, 4, "[ BUG: Invalid wait context ]" },
		{ TROUBLE_WARNING, 3, "INFO: trying to register non-static key." },
		{ TROUBLE_WARNING, 0,
		  "unregister_netdevice: waiting for lo to become free. Usage" },
		{ TROUBLE_WARNING, 6, "kmemleak: 2 new suspected memory leaks (see /sys/kernel/" },
		{ TROUBLE_WARNING, 6, "not ok 3 list-kunit-test" },
		{ TROUBLE_NONE, 6, "not ok 1[97]: segfault at 0" },
		{ TROUBLE_NONE, 6, "INFO: NMI handler (f) took too long to run: 1.000 msecs" },
		{ TROUBLE_NONE, 4,
		  "RETBleed: WARNING: Spectre v2 mitigation leaves CPU vulnerable" },
		{ TROUBLE_NONE, 4, "CPU: 0 PID: 97 Comm: a: BUG: b Not tainted" },
		{ TROUBLE_NONE, 4, "WARNING: the mand mount option is being deprecated" },
		{ TROUBLE_NONE, 6, "BUG: x[97]: segfault at 0" },
		{ TROUBLE_NONE, 4, "CPU: 0 PID: 97 Comm: a [#1] Not tainted" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct watch watch = { .threshold = TROUBLE_WARNING };

		feed(&watch, 0, cases[i].level, cases[i].text);
		if (watch.found != cases[i].trouble)
			fail_msg("%d for '%s'", watch.found, cases[i].text);
	}
}

static void user_space_cannot_feign_a_panic(void **state)
{
	struct watch watch = { .threshold = TROUBLE_WARNING };

	feed(&watch, 1, 0, PANIC);
	assert_int_equal(watch.found, TROUBLE_NONE);
}

static void milder_reports_pass(void **state)
{
	struct watch watch = { .threshold = TROUBLE_OOPS };

	feed(&watch, 0, 4, WARNING);
	feed(&watch, 0, 4, "---[ end trace 0000000000000000 ]---");
	feed(&watch, 0, 0, PANIC);
	assert_int_equal(watch.found, TROUBLE_PANIC);
	assert_string_equal(watch.line, PANIC);
	assert_false(watch.finished);
}

static void a_sanitizers_report_ends_at_its_second_rule(void **state)
{
	struct watch watch = { .threshold = TROUBLE_OOPS };

	feed(&watch, 0, 3, "==================================================================");
	feed(&watch, 0, 3, "BUG: KASAN: slab-use-after-free in f+0x10/0x20");
	assert_false(watch.finished);
	feed(&watch, 0, 3, "==================================================================");
	assert_true(watch.finished);
}

/* `lines` are errors of the kernel's, up to a NULL. */
static enum trouble found_despite(const char *ignored, const char *const *lines)
{
	struct watch watch = { .threshold = TROUBLE_WARNING };

	assert_int_equal(watch_patterns_compile(&watch.ignored, "--ignore-log", &ignored, 1), 0);
	for (; *lines; lines++)
		feed(&watch, 0, 0, *lines);
	watch_patterns_free(&watch.ignored);
	return watch.found;
}

#define LINES(...) ((const char *const[]){ __VA_ARGS__, NULL })

static void one_line_excuses_its_report_and_no_other(void **state)
{
	const char *slab = "BUG kmalloc-64 (Not tainted): Object corrupt";
	const char *slab_warning = "WARNING: CPU: 0 PID: 1 at mm/slub.c:1110 object_err+0x1/0x2";

	assert_false(found_despite("page_alloc\\.c:[0-9]+", LINES(CUT, WARNING)));
	assert_false(found_despite("^known$", LINES(CUT, "known", WARNING)));
	assert_true(found_despite("known", LINES(CUT, "known", WARNING, CUT, WARNING)));
	assert_true(found_despite("known", LINES("known", CUT, WARNING)));
	assert_false(found_despite("Redzone", LINES(REDZONE, slab, CUT, slab_warning)));
	assert_true(found_despite("Redzone", LINES(REDZONE, slab, CUT, WARNING)));
	assert_true(found_despite("Redzone", LINES(REDZONE, slab, "FIX kmalloc-64: x", slab)));
	assert_int_equal(found_despite(".", LINES(PANIC)), TROUBLE_PANIC);
}

static void overwritten_records_are_counted(void **state)
{
	static const uint64_t numbers[] = { 0, 1, 5, 6 };
	struct watch watch = { .threshold = TROUBLE_WARNING };

	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		watch_record(&watch, &(struct printk_record){ .sequence = numbers[i], .text = "" });
	assert_int_equal(watch.missed, 3);
}

static void bad_expressions_are_refused(void **state)
{
	static const char *const texts[] = { "(", "[a", "error \\d+" };

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		struct watch_patterns patterns = { 0 };

		assert_int_equal(watch_patterns_compile(&patterns, "--flag", &texts[i], 1), -1);
		watch_patterns_free(&patterns);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(lines_are_classified),
		cmocka_unit_test(a_sanitizers_report_ends_at_its_second_rule),
		cmocka_unit_test(user_space_cannot_feign_a_panic),
		cmocka_unit_test(milder_reports_pass),
		cmocka_unit_test(one_line_excuses_its_report_and_no_other),
		cmocka_unit_test(overwritten_records_are_counted),
		cmocka_unit_test(bad_expressions_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
