/* vmm/linux in the states that a real guest cannot be put in at will. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "tests/support/toy_kernel.h"
#include "tests/support/whole_reads.h"
#include "vmm/base/error.h"
#include "vmm/linux/modules.h"
#include "vmm/linux/printk.h"
#include "vmm/linux/sites.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/tasks.h"

#include <cmocka.h>

static struct toy *toy;
static struct kernel *kernel;

static int finish(void **state)
{
	kernel_close(kernel);
	if (toy)
		toy_destroy(toy);
	kernel = NULL;
	toy = NULL;
	return 0;
}

static void start(struct toy_options options)
{
	finish(NULL);
	toy = toy_create(options);
	kernel = toy_open(toy);
}

static void assert_error(enum error_kind kind, const char *words)
{
	if (!strstr(error_text(), words))
		fail_msg("'%s' is not in: %s", words, error_text());
	assert_int_equal(error_kind(), kind);
}

static void every_layout_opens_on_every_cpu(void **state)
{
	for (size_t i = 0; i < 3 * ARCH_COUNT; i++) {
		struct symbol symbol;

		start((struct toy_options){ .arch = i / 3, .kallsyms = i % 3 });
		assert_string_equal(kernel_release(kernel), "0.1-toy");
		assert_int_equal(symbol_address(kernel, "function_777"), toy_function(777));
		assert_true(symbol_at(kernel, toy_function(1) - 1, &symbol));
		assert_string_equal(symbol.name, "schedule");
		assert_int_equal(symbol.size, TOY_FUNCTION_SIZE);
		assert_int_equal(kernel_is_running(kernel), 1);
	}
}

static void what_a_kernel_lacks_is_named(void **state)
{
	struct ftrace_sites sites = { 0 };

	start((struct toy_options){ .without = "ftrace_" });
	assert_int_equal(sites_read(kernel, &sites), -1);
	assert_error(ERROR_UNSUPPORTED, "CONFIG_DYNAMIC_FTRACE=y");

	memset(toy->memory->btf, 0, sizeof(toy->memory->btf));
	assert_null(kernel_open(&toy->machine, NULL));
	assert_error(ERROR_UNSUPPORTED, "CONFIG_DEBUG_INFO_BTF=y");

	memset(toy->memory->kallsyms, 0, sizeof(toy->memory->kallsyms));
	assert_null(kernel_open(&toy->machine, NULL));
	assert_error(ERROR_NOT_FOUND, "not Linux");

	snprintf((char *)toy->memory->btf, sizeof(toy->memory->btf), "Linux version 0.1");
	assert_null(kernel_open(&toy->machine, NULL));
	assert_error(ERROR_UNSUPPORTED, "CONFIG_KALLSYMS=y");
}

static void another_boot_at_the_same_addresses_is_noticed(void **state)
{
	start((struct toy_options){ 0 });
	toy->memory->lists.tasks[2].start_time++;
	assert_false(kernel_is_running(kernel));
}

static void only_true_sites_are_listed(void **state)
{
	struct ftrace_sites sites = { 0 };

	start((struct toy_options){ .arch = ARCH_ARM64 });

	struct toy_site *records = toy->memory->lists.sites;

	records[0].flags = 1 << 20; /* used once, and no longer */
	records[1].flags = 1;
	records[2].flags = 1 << 25; /* disabled */
	records[3].ip += 16; /* in a weak function behind function_4 */
	records[4].ip += 4; /* likewise, behind a function of one instruction */
	records[5].ip += 4;
	memcpy(toy->memory->text[6], &(uint32_t){ 0xd503245f }, 4); /* bti c */
	assert_int_equal(sites_read(kernel, &sites), 0);

	static const char *const names[] = { "function_1", "function_2", "function_6", "function_7",
					     "toy_probe" };

	assert_int_equal(sites.list.count, ARRAY_SIZE(names));
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		assert_string_equal(sites.list.items[i].name, names[i]);
		assert_int_equal(sites.list.items[i].in_use, i == 1);
	}
	free(sites.list.items);
}

static void assert_declared(gva_t function, const char *expected)
{
	AUTO_BUFFER text = { 0 };

	prototype_declare(&text, prototype_of(kernel, function), "f");
	assert_string_equal(buffer_text(&text), expected);
}

static void prototypes_are_declared_as_in_c(void **state)
{
	start((struct toy_options){ 0 });
	assert_declared(toy_function(1),
			"int f(const struct task_struct *task, int (*callback)(void), ...)");
	assert_declared(toy_function(2), "int f(void)");
	assert_declared(TOY_AT(module_text), "void f(int count)");
	assert_false(prototype_of(kernel, toy_function(1))->trusted);
	assert_false(prototype_of(kernel, toy_function(9))->known);
}

static void a_module_that_comes_again_keeps_its_types(void **state)
{
	start((struct toy_options){ 0 });

	struct toy_list *head = &toy->memory->lists.modules, loaded = *head;
	const struct btf *types = types_of(kernel, "toy");

	assert_ptr_not_equal(types, types_of(kernel, NULL));
	head->next = TOY_AT(lists.modules);
	assert_int_equal(modules_refresh(kernel), 0);
	assert_int_equal(symbol_address(kernel, "toy_remove"), 0);
	*head = loaded;
	assert_int_equal(modules_refresh(kernel), 0);
	assert_int_equal(symbol_address(kernel, "toy_remove"), TOY_AT(module_text[1]));
	assert_ptr_equal(types_of(kernel, "toy"), types);
}

static void lists_that_loop_are_refused(void **state)
{
	struct tasks tasks = { 0 };
	struct ftrace_sites sites = { 0 };

	start((struct toy_options){ 0 });
	assert_int_equal(read_all_tasks(kernel, &tasks), 0);
	assert_int_equal(tasks.list.count, TOY_TASKS - 1);

	struct toy_lists *lists = &toy->memory->lists;

	lists->tasks[2].tasks.next = TOY_AT(lists.tasks[1].tasks);
	lists->module.list.next = TOY_AT(lists.module.list);
	lists->groups[1].next = TOY_AT(lists.groups[0]);
	assert_int_equal(read_all_tasks(kernel, &tasks), -1);
	assert_error(ERROR_BUSY, "corrupt");
	assert_int_equal(modules_refresh(kernel), -1);
	assert_error(ERROR_BUSY, "corrupt");
	assert_int_equal(sites_read(kernel, &sites), -1);
	assert_error(ERROR_FAILED, "corrupt");
	free(tasks.list.items);
	free(sites.list.items);
}

static void append_record(void *text, const struct printk_record *record)
{
	buffer_printf(text, "%d:%.*s ", (int)record->sequence, (int)record->length, record->text);
}

static void assert_log(uint64_t *sequence, const char *expected)
{
	AUTO_BUFFER text = { 0 };

	assert_int_equal(printk_read(kernel, sequence, append_record, &text), 0);
	assert_string_equal(buffer_text(&text), expected);
}

static void the_log_is_followed_around_its_ring(void **state)
{
	uint64_t sequence = 0;

	start((struct toy_options){ 0 });
	assert_log(&sequence, "");
	for (int i = 0; i < 100; i++) {
		char line[64], expected[80];

		snprintf(line, sizeof(line), "%0*d", i % 50, i);
		snprintf(expected, sizeof(expected), "%d:%s ", i, line);
		toy_log(toy, line);
		assert_log(&sequence, expected);
	}
	for (int i = 0; i < 10; i++)
		toy_log(toy, "x");
	assert_log(&sequence, "102:x 103:x 104:x 105:x 106:x 107:x 108:x 109:x ");
}

static void an_unfinished_record_is_waited_for(void **state)
{
	uint64_t sequence = 0;

	start((struct toy_options){ 0 });
	toy_log(toy, "one");
	toy_log(toy, "two");
	toy_log(toy, "three");
	toy->memory->log.descriptors[1].state_var ^= 1ULL << 63;
	assert_log(&sequence, "0:one ");
	toy->memory->log.descriptors[1].state_var ^= 1ULL << 63;
	assert_log(&sequence, "1:two 2:three ");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_layout_opens_on_every_cpu),
		cmocka_unit_test(what_a_kernel_lacks_is_named),
		cmocka_unit_test(another_boot_at_the_same_addresses_is_noticed),
		cmocka_unit_test(only_true_sites_are_listed),
		cmocka_unit_test(prototypes_are_declared_as_in_c),
		cmocka_unit_test(a_module_that_comes_again_keeps_its_types),
		cmocka_unit_test(lists_that_loop_are_refused),
		cmocka_unit_test(the_log_is_followed_around_its_ring),
		cmocka_unit_test(an_unfinished_record_is_waited_for),
	};

	return cmocka_run_group_tests(tests, NULL, finish);
}
