/* Lists and stacks that the guest changes at each possible moment of our reading them. */
#include <setjmp.h>
#include <stdarg.h>

#include "tests/support/toy_kernel.h"
#include "tests/support/whole_reads.h"
#include "vmm/base/buffer.h"
#include "vmm/linux/modules.h"
#include "vmm/linux/printk.h"
#include "vmm/output/listing.h"

#include <cmocka.h>

#define POISON 0xdead000000000122
#define SLEEPER 2
#define IN(function) (toy_function(function) + 8)

static struct toy *toy;
static struct toy_lists *lists;
static struct kernel *kernel;
static struct machine_ops ops;
static void *(*map_ram)(struct machine *machine, gpa_t address, size_t size);

/* The guest makes its change just before this many more reads, unless it is paused. */
static void (*change)(void);
static long reads_left;
static size_t paused_reads;

static void *map_and_change(struct machine *machine, gpa_t address, size_t size)
{
	if (machine->pauses)
		paused_reads++;
	else if (change && reads_left-- == 0)
		change();
	return map_ram(machine, address, size);
}

static int start(void **state)
{
	toy = toy_create((struct toy_options){ .arch = ARCH_ARM64, .without = "__start_orc" });
	lists = &toy->memory->lists;
	kernel = toy_open(toy);
	ops = *toy->machine.ops;
	map_ram = ops.map;
	ops.map = map_and_change;
	toy->machine.ops = &ops;
	change = NULL;
	return 0;
}

static int finish(void **state)
{
	kernel_close(kernel);
	toy_destroy(toy);
	return 0;
}

/* Runs `check` once for each read that it makes, with the change just before that read. */
static void at_each_moment(void (*guest_change)(void), void (*check)(void))
{
	static uint64_t stack[TOY_STACK_WORDS];
	const struct toy_lists before = *lists;

	memcpy(stack, toy->memory->stack, sizeof(stack));
	change = guest_change;
	for (long moment = 0; !moment || reads_left < 0; moment++) {
		*lists = before;
		memcpy(toy->memory->stack, stack, sizeof(stack));
		reads_left = moment;
		check();
	}
}

static void unlink_first_process(void)
{
	lists->tasks[2].tasks.prev = TOY_AT(lists.tasks[0].tasks);
	lists->tasks[0].tasks.next = TOY_AT(lists.tasks[2].tasks);
	lists->tasks[1].tasks.prev = POISON;
}

static void free_first_process(void)
{
	unlink_first_process();
	memset(&lists->tasks[1], 0x6b, sizeof(lists->tasks[1]));
	memset(&lists->tasks[3], 0x6b, sizeof(lists->tasks[3]));
	memset(&lists->threads[1], 0, sizeof(lists->threads[1]));
}

/* Its memory becomes a new process at the list's end, from where one step leads to the head. */
static void reuse_first_process(void)
{
	struct toy_task *task = &lists->tasks[1];

	unlink_first_process();
	task->pid = task->tgid = 9;
	task->start_time++;
	task->thread_node.next = TOY_AT(lists.threads[1]);
	task->tasks =
		(struct toy_list){ TOY_AT(lists.tasks[0].tasks), TOY_AT(lists.tasks[2].tasks) };
	lists->tasks[2].tasks.next = lists->tasks[0].tasks.prev = TOY_AT(lists.tasks[1].tasks);
}

static void check_tasks(void)
{
	struct tasks tasks = { 0 };
	size_t seen[10] = { 0 };

	assert_int_equal(read_all_tasks(kernel, &tasks), 0);
	for (size_t i = 0; i < tasks.list.count; i++) {
		assert_in_range(tasks.list.items[i].tid, 1, ARRAY_SIZE(seen) - 1);
		assert_int_equal(seen[tasks.list.items[i].tid]++, 0);
	}
	assert_int_equal(seen[SLEEPER], 1);
	free(tasks.list.items);
}

static void a_task_that_is_freed_hides_no_other(void **state)
{
	at_each_moment(free_first_process, check_tasks);
}

static void a_task_whose_memory_is_used_again_hides_no_other(void **state)
{
	at_each_moment(reuse_first_process, check_tasks);
}

static void a_list_that_was_stopped_in_mid_change_is_read(void **state)
{
	lists->tasks[2].tasks.prev = TOY_AT(lists.tasks[0].tasks);
	check_tasks();
}

/* The sleeper is in function `first`, which the next two have called. */
static void sleep_in(size_t first)
{
	uint64_t *words = toy->memory->stack;

	lists->tasks[SLEEPER].thread =
		(struct toy_thread){ IN(first), TOY_AT(stack[10]), TOY_AT(stack[10]) };
	words[10] = TOY_AT(stack[600]);
	words[11] = IN(first + 1);
	words[601] = IN(first + 2);
	lists->tasks[SLEEPER].switches++;
}

static void sleep_elsewhere(void)
{
	sleep_in(4);
}

static void wake_and_keep_running(void)
{
	sleep_in(4);
	lists->tasks[SLEEPER].switches--;
	lists->tasks[SLEEPER].on_cpu = 1;
	lists->tasks[SLEEPER].thread.pc = IN(1);
}

/* The vCPU runs the sleeper whenever that is on a CPU. */
static int read_registers(struct machine *machine, unsigned int cpu, struct vcpu_registers *out)
{
	*out = toy->registers;
	if (lists->tasks[SLEEPER].on_cpu) {
		out->task = TOY_AT(lists.tasks[SLEEPER]);
		out->pc = IN(4);
		out->link = IN(5);
		out->sp = out->fp = TOY_AT(stack[10]);
	}
	return 0;
}

static void check_stacks(void)
{
	struct stacks stacks = { 0 };
	size_t seen = 0;

	assert_int_equal(read_all_stacks(kernel, STACKS_OF_ALL, &stacks), 0);
	for (size_t i = 0; i <= stacks.tasks.count; i++) {
		const struct stack *stack = i ? &stacks.tasks.items[i - 1] : stacks.vcpus.items;
		const struct stack_frame *frames = stacks.frames.items + stack->first_frame;

		if (stack->task.tid != SLEEPER)
			continue;
		seen++;
		assert_int_equal(stack->depth, 3);
		assert_int_equal(frames[1].address, frames[0].address + TOY_FUNCTION_SIZE);
		assert_int_equal(frames[2].address, frames[1].address + TOY_FUNCTION_SIZE);
	}
	assert_int_equal(seen, 1);
	stacks_free(&stacks);
}

static void a_stack_is_never_a_mix_of_two(void **state)
{
	sleep_in(1);
	at_each_moment(sleep_elsewhere, check_stacks);
}

static void a_task_that_wakes_for_good_has_its_vcpus_stack(void **state)
{
	ops.registers = read_registers;
	sleep_in(1);
	at_each_moment(wake_and_keep_running, check_stacks);
}

static void sleeping_tasks_add_nothing_to_the_pause(void **state)
{
	struct stacks stacks = { 0 };

	sleep_in(1);
	paused_reads = 0;
	assert_int_equal(read_all_stacks(kernel, STACKS_OF_VCPUS, &stacks), 0);
	stacks_free(&stacks);

	size_t for_vcpus = paused_reads;

	check_stacks();
	assert_int_equal(paused_reads, 2 * for_vcpus);
}

static void *map_slowly(struct machine *machine, gpa_t address, size_t size)
{
	if (reads_left++ % 16 == 0)
		sleep_ns(NS_PER_MS);
	return map_ram(machine, address, size);
}

static void a_slow_listing_returns_between_steps_and_can_end_there(void **state)
{
	AUTO_BUFFER whole = { 0 };
	enum progress progress = PROGRESS_MORE;
	size_t limit = 0;

	sleep_in(1);
	assert_int_equal(listing_print(kernel, LISTING_STACKS, STYLE_JSON, &whole), 0);
	ops.map = map_slowly;
	while (progress != PROGRESS_DONE) {
		AUTO_BUFFER text = { 0 };
		struct listing *listing = listing_open(kernel, LISTING_STACKS, STYLE_JSON, &text);

		limit = 2 * limit + 1;
		for (size_t i = 0; i < limit && (progress = listing_step(listing)); i++) {
			assert_int_equal(progress, PROGRESS_MORE);
			assert_int_equal(toy->machine.pauses, 0);
			assert_int_equal(modules_refresh(kernel), 0);
		}
		listing_close(listing);
		assert_memory_equal(buffer_text(&text), whole.data,
				    progress == PROGRESS_DONE ? whole.size : text.size);
	}
	assert_true(limit > 3);
}

static void append_record(void *text, const struct printk_record *record)
{
	buffer_printf(text, "%.*s;", (int)record->length, record->text);
}

static void the_whole_log_has_its_unfinished_lines(void **state)
{
	static const char *const lines[] = { "done", "", "continued", "open" };
	struct toy_descriptor *descriptors = toy->memory->log.descriptors;
	AUTO_BUFFER text = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(lines); i++)
		toy_log(toy, lines[i]);
	/* Reserved with no text yet; reserved again, to be continued; committed. */
	descriptors[1].state_var ^= 2ULL << 62;
	descriptors[2].state_var ^= 2ULL << 62;
	descriptors[3].state_var ^= 3ULL << 62;
	assert_int_equal(printk_pass_step(kernel, &(struct printk_pass){ 0 }, append_record, &text),
			 PROGRESS_DONE);
	assert_string_equal(buffer_text(&text), "done;continued;open;");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, finish)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_task_that_is_freed_hides_no_other),
		TEST(a_task_whose_memory_is_used_again_hides_no_other),
		TEST(a_list_that_was_stopped_in_mid_change_is_read),
		TEST(a_stack_is_never_a_mix_of_two),
		TEST(a_task_that_wakes_for_good_has_its_vcpus_stack),
		TEST(sleeping_tasks_add_nothing_to_the_pause),
		TEST(a_slow_listing_returns_between_steps_and_can_end_there),
		TEST(the_whole_log_has_its_unfinished_lines),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
