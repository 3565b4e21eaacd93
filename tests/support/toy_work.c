#include "tests/support/toy_oracle.h"
#include "tests/support/toy_parts.h"

#define DEEPEST 6

int32_t toy_random_value(struct toy_guest *guest)
{
	static const int32_t values[] = { INT32_MIN, -4096, -22, -1, 0, 1, 2, 3, 255, INT32_MAX };

	return values[toy_random(guest, ARRAY_SIZE(values))];
}

static void enter_any(struct toy_guest *guest)
{
	enum toy_name function = toy_random(guest, TOY_IRQ_ENTER);

	toy_enter(guest, function, toy_random_value(guest));
}

static void make_nested_calls(struct toy_guest *guest, uint32_t preempt_count)
{
	size_t depth = toy_random(guest, 3);

	guest->preempt_count = preempt_count;
	for (size_t i = 0; i < depth; i++)
		enter_any(guest);
	while (depth--)
		toy_return(guest, toy_random_value(guest));
}

static void handle(struct toy_guest *guest, uint32_t preempt_count, bool on_interrupt_stack)
{
	toy_interrupt(guest, on_interrupt_stack);
	make_nested_calls(guest, preempt_count);
	toy_resume(guest);
}

/*
 * As in Linux, the count does not show the interrupt yet when irq_enter_rcu() is entered, and no
 * longer for what irq_exit_rcu() calls. Both run on the stack that was interrupted.
 */
void toy_take_interrupt(struct toy_guest *guest)
{
	bool has_own_stack = toy_random(guest, 2);

	toy_interrupt(guest, false);
	toy_enter(guest, TOY_IRQ_ENTER, 0);
	make_nested_calls(guest, TOY_IN_HARDIRQ);
	toy_return(guest, 0);
	handle(guest, TOY_IN_HARDIRQ, has_own_stack);
	toy_enter(guest, TOY_IRQ_EXIT, 0);
	handle(guest, TOY_IN_SOFTIRQ, has_own_stack);
	make_nested_calls(guest, 0);
	toy_return(guest, 0);
	toy_resume(guest);
}

static void switch_task(struct toy_guest *guest)
{
	unsigned int task = 1 + toy_random(guest, TOY_TASKS - 1);

	toy_switch(guest, task, guest->pins_tasks ? task % TOY_CPUS : toy_random(guest, TOY_CPUS));
}

static void move(struct toy_guest *guest, struct toy_vmm *vmm)
{
	size_t depth = guest->stacks[guest->task].depth;
	uint64_t choice = toy_random(guest, 20);

	if (choice < 7 && depth < DEEPEST)
		enter_any(guest);
	else if (choice < 13 && depth)
		toy_return(guest, toy_random_value(guest));
	else if (choice < 16)
		switch_task(guest);
	else if (choice == 16)
		toy_call(guest, TOY_TICK, toy_random_value(guest), 0);
	else if (choice == 17)
		toy_take_interrupt(guest);
	else if (choice == 18)
		toy_pass(guest, toy_random(guest, 50) * NS_PER_US);
	else if (vmm)
		assert_int_equal(toy_run(vmm, 0), 0);
}

void toy_work(struct toy_guest *guest, struct toy_vmm *vmm, size_t moves)
{
	switch_task(guest);
	while (moves--)
		move(guest, vmm);
	for (unsigned int task = 1; task < TOY_TASKS; task++) {
		toy_switch(guest, task, task % TOY_CPUS);
		while (guest->stacks[task].depth)
			toy_return(guest, toy_random_value(guest));
	}
}
