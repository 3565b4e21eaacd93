/* Stacks built by hand, for the frames that a real guest is rarely stopped in. */
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "tests/support/toy_kernel.h"
#include "vmm/linux/unwind.h"

#include <cmocka.h>

#define WORD(index) TOY_AT(stack[index])
/* Somewhere in a function, and so also a return address. */
#define IN(function) (toy_function(function) + 8)
#define STUB IN(7)

#define assert_frames(count, ...)                                         \
	do {                                                              \
		const gva_t expected[] = { __VA_ARGS__ };                 \
		assert_int_equal(count, ARRAY_SIZE(expected));            \
		for (size_t i = 0; i < ARRAY_SIZE(expected); i++)         \
			assert_int_equal(frames[i].address, expected[i]); \
	} while (0)

static struct toy *toy;
static struct kernel *kernel;
static uint64_t *stack;
static struct stack_frame frames[UNWIND_MAX_FRAMES];

static void start(enum arch_id arch, bool orc)
{
	toy = toy_create(
		(struct toy_options){ .arch = arch, .without = orc ? NULL : "__start_orc" });
	kernel = toy_open(toy);
	stack = toy->memory->stack;
	unwind_see_through(kernel, STUB);
}

static int finish(void **state)
{
	kernel_close(kernel);
	toy_destroy(toy);
	return 0;
}

static void put_record(size_t index, gva_t fp, gva_t pc)
{
	stack[index] = fp;
	stack[index + 1] = pc;
}

static size_t from_vcpu(gva_t pc, gva_t sp, gva_t fp, gva_t link)
{
	return unwind_vcpu(kernel,
			   &(struct vcpu_registers){ .pc = pc, .sp = sp, .fp = fp, .link = link },
			   frames);
}

static void arm64_strips_codes_and_sees_through_stubs(void **state)
{
	start(ARCH_ARM64, false);
	put_record(10, WORD(20), IN(2) ^ 0x2b5a000000000000);
	put_record(20, WORD(30), STUB);
	put_record(30, 0, IN(3));
	assert_frames(unwind_call(kernel, IN(1), WORD(10), WORD(10), frames), IN(1), IN(2), IN(3));
	assert_frames(unwind_call(kernel, STUB, WORD(30), WORD(30), frames), IN(3));
}

static void the_link_register_counts_only_without_a_record(void **state)
{
	start(ARCH_ARM64, false);
	put_record(10, 0, IN(3));
	assert_frames(from_vcpu(IN(1), WORD(10), WORD(10), IN(2)), IN(1), IN(2), IN(3));
	assert_frames(from_vcpu(IN(2), WORD(10), WORD(10), IN(3)), IN(2), IN(3));
	assert_frames(from_vcpu(IN(2), WORD(10), WORD(10), IN(2) - 4), IN(2), IN(3));
	assert_frames(from_vcpu(IN(2), WORD(10), WORD(10), 42), IN(2), IN(3));
}

static void a_riscv_leaf_has_half_a_record(void **state)
{
	start(ARCH_RISCV64, false);
	stack[9] = WORD(22);
	put_record(20, WORD(32), STUB);
	put_record(30, 0, IN(3));
	assert_frames(from_vcpu(IN(1), WORD(8), WORD(10), IN(2)), IN(1), IN(2), IN(3));
}

static void a_call_through_null_shows_its_caller(void **state)
{
	start(ARCH_ARM64, false);

	struct toy_saved *saved = (struct toy_saved *)&stack[100];
	gva_t record = WORD(100) + offsetof(struct toy_saved, record);

	*saved = (struct toy_saved){ .registers = { [29] = WORD(200), [30] = IN(2) },
				     .sp = WORD(200),
				     .status = 5,
				     .record = { 0, 0, 2 } };
	put_record(200, 0, IN(3));
	assert_frames(unwind_call(kernel, IN(1), WORD(100), record, frames), IN(1), 0, IN(2),
		      IN(3));
	assert_true(frames[0].is_return && !frames[1].is_return && frames[2].is_return);
	saved->status = 0;
	assert_frames(unwind_call(kernel, IN(1), WORD(100), record, frames), IN(1));
}

static void x86_without_orc_crosses_an_interrupt(void **state)
{
	start(ARCH_X86_64, false);
	put_record(500, WORD(100) + 1, IN(2));
	*(struct toy_saved *)&stack[100] =
		(struct toy_saved){ .registers[29] = WORD(200), .pc = IN(3), .sp = WORD(190) };
	put_record(200, 0, IN(4));
	assert_frames(unwind_call(kernel, IN(1), WORD(490), WORD(500), frames), IN(1), IN(2), IN(3),
		      IN(4));
}

static void orc_sees_through_stubs_and_into_modules(void **state)
{
	start(ARCH_X86_64, true);

	struct toy_frames *tables = &toy->memory->frames;
	struct toy_module *module = &toy->memory->lists.module;
	gva_t in_module = TOY_AT(module_text) + 8;

	/* function_1 has pushed the stub's frame pointer, and uses the register for a number. */
	tables->rules[1] = (struct toy_rule){ 24, -16, 0x215 };
	put_record(11, WORD(400), STUB);
	put_record(400, 0, in_module);
	*module = (struct toy_module){ .orc_unwind_ip = TOY_AT(frames.words[0]),
				       .orc_unwind = TOY_AT(frames.words[1]),
				       .num_orcs = 1 };
	tables->words[0] = TOY_AT(module_text) - TOY_AT(frames.words[0]);
	memcpy(&tables->words[1], &(struct toy_rule){ 40, 0, 0x205 }, sizeof(struct toy_rule));
	stack[406] = IN(2);
	tables->rules[2] = (struct toy_rule){ .bits = 0x100 };
	stack[407] = IN(3);
	assert_frames(unwind_call(kernel, IN(1), WORD(10), 42, frames), IN(1), in_module, IN(2));
}

static void a_chain_that_loops_ends_soon(void **state)
{
	start(ARCH_ARM64, false);
	put_record(10, WORD(20), IN(1));
	put_record(20, WORD(10), IN(2));
	assert_in_range(unwind_call(kernel, IN(1), WORD(10), WORD(10), frames), 3, 20);
}

static void a_deep_stack_is_cut_at_the_limit(void **state)
{
	start(ARCH_ARM64, false);
	for (size_t i = 0; i < 400; i += 2)
		put_record(i, TOY_AT(stack) + 8 * (i + 2), IN(1));
	assert_int_equal(unwind_call(kernel, IN(1), WORD(0), WORD(0), frames), UNWIND_MAX_FRAMES);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_teardown(arm64_strips_codes_and_sees_through_stubs, finish),
		cmocka_unit_test_teardown(the_link_register_counts_only_without_a_record, finish),
		cmocka_unit_test_teardown(a_riscv_leaf_has_half_a_record, finish),
		cmocka_unit_test_teardown(a_call_through_null_shows_its_caller, finish),
		cmocka_unit_test_teardown(x86_without_orc_crosses_an_interrupt, finish),
		cmocka_unit_test_teardown(orc_sees_through_stubs_and_into_modules, finish),
		cmocka_unit_test_teardown(a_chain_that_loops_ends_soon, finish),
		cmocka_unit_test_teardown(a_deep_stack_is_cut_at_the_limit, finish),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
