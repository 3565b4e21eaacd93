/* The table of open calls, against a count for each stack. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "vmm/trace/frames.h"

#define STACKS 5000

static gva_t address_of(size_t stack)
{
	return 0xffff800080000000 + stack * 16384;
}

static bool is_on_an_odd_stack(void *context, struct frame *frame)
{
	return frame->place % 2;
}

static bool always(void *context, struct frame *frame)
{
	return true;
}

/* The stacks in use move on, so that empty ones are dropped while others hold calls. */
static void each_stack_keeps_its_calls_in_order(void **state)
{
	static int depths[STACKS];
	struct frames frames = { 0 };
	unsigned int seed = 1;

	for (size_t turn = 0; turn < 200000; turn++) {
		size_t stack = (turn / 20 + rand_r(&seed) % 100) % STACKS;
		struct frame *top = frames_top(&frames, address_of(stack));

		assert_int_equal(top ? top->depth : 0, depths[stack]);
		assert_int_equal(top ? top->place : stack, stack);
		if (rand_r(&seed) % 3) {
			frames_pop(&frames, address_of(stack));
			depths[stack] -= top != NULL;
		} else {
			top = frames_push(&frames, address_of(stack));
			top->depth = ++depths[stack];
			top->place = stack;
		}
		if (turn == 150000) {
			frames_remove_if(&frames, is_on_an_odd_stack, NULL);
			for (size_t i = 1; i < STACKS; i += 2)
				depths[i] = 0;
		}
	}
	frames_remove_if(&frames, always, NULL);
	assert_int_equal(frames.count, 0);
	frames_free(&frames);
}

static void stacks_that_have_emptied_take_no_memory(void **state)
{
	struct frames frames = { 0 };

	for (size_t stack = 0; stack < 100000; stack++) {
		assert_non_null(frames_push(&frames, address_of(stack)));
		frames_pop(&frames, address_of(stack));
	}
	assert_in_range(frames.stacks.capacity, 1, 1000);
	frames_free(&frames);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_stack_keeps_its_calls_in_order),
		cmocka_unit_test(stacks_that_have_emptied_take_no_memory),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
