/* How long an attach looks for a kernel that it cannot see. */
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "tests/support/toy_kernel.h"
#include "vmm/base/error.h"
#include "vmm/target/target.h"

#include <cmocka.h>

static struct toy *toy;
static struct machine_ops ops;
static struct vcpu_registers in_kernel;
static struct target target;

static void always_alive(struct machine *machine, struct machine_status *out)
{
	out->state = MACHINE_ALIVE;
}

static int start(void **state)
{
	toy = toy_create((struct toy_options){ .arch = ARCH_ARM64 });
	ops = *toy->machine.ops;
	ops.status = always_alive;
	toy->machine.ops = &ops;
	in_kernel = toy->registers;
	target_init(&target, &toy->machine, NULL);
	return 0;
}

static int finish(void **state)
{
	target_forget(&target);
	toy_destroy(toy);
	return 0;
}

/* As if a second had passed since the last look. */
static int look(void)
{
	target.search_began_at -= NS_PER_SECOND;
	target.next_attempt_at = 0;
	return target_find(&target);
}

static void wait_through(unsigned int looks, enum vcpu_nesting nesting)
{
	toy->registers = (struct vcpu_registers){ .nesting = nesting };
	for (unsigned int i = 0; i < looks; i++)
		assert_int_equal(look(), PROGRESS_WAITING);
}

static void a_guest_in_its_firmware_is_soon_refused(void **state)
{
	wait_through(2, NESTING_NONE);
	assert_int_equal(look(), -1);
	assert_non_null(strstr(error_text(), "firmware"));
}

static void a_vcpu_that_seldom_leaves_its_nested_guest_is_waited_for(void **state)
{
	wait_through(199, NESTING_POSSIBLE);
	toy->registers = in_kernel;
	assert_int_equal(look(), 0);
	assert_string_equal(kernel_release(target.kernel), "0.1-toy");
}

static void one_that_never_leaves_it_is_refused(void **state)
{
	wait_through(199, NESTING_CERTAIN);
	assert_int_equal(look(), -1);
	assert_non_null(strstr(error_text(), "VM of the guest's own"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(a_guest_in_its_firmware_is_soon_refused, start,
						finish),
		cmocka_unit_test_setup_teardown(
			a_vcpu_that_seldom_leaves_its_nested_guest_is_waited_for, start, finish),
		cmocka_unit_test_setup_teardown(one_that_never_leaves_it_is_refused, start, finish),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
