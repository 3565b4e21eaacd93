/* The toy guest's calls, and its own log of them. */
#include "tests/support/toy_parts.h"

#define STACK_SIZE (TOY_STACK_WORDS * sizeof(uint64_t))
#define SAVED_REGISTERS 256
#define RETURN_OFFSET 32
#define SCRAP 0xa5a5a5a500000000

void toy_switch(struct toy_guest *guest, unsigned int task, unsigned int cpu)
{
	guest->task = task;
	guest->cpu = cpu;
}

static struct toy_frame *top(struct toy_guest *guest)
{
	struct toy_stack *stack = &guest->stacks[guest->task];

	return stack->depth ? &stack->frames[stack->depth - 1] : NULL;
}

static gva_t stack_pointer(struct toy_guest *guest)
{
	const struct toy_frame *frame = top(guest);

	return frame ? frame->sp :
		       guest->memory->lists.tasks[guest->task].stack + STACK_SIZE - SAVED_REGISTERS;
}

static struct toy_frame *push(struct toy_guest *guest, size_t call, gva_t sp)
{
	struct toy_stack *stack = &guest->stacks[guest->task];

	assert_true(stack->depth < TOY_DEEPEST);
	stack->frames[stack->depth] = (struct toy_frame){ .call = call, .sp = sp };
	return &stack->frames[stack->depth++];
}

void toy_interrupt(struct toy_guest *guest, bool on_interrupt_stack)
{
	gva_t sp = on_interrupt_stack ?
			   TOY_AT(running.interrupt_stacks) + (guest->cpu + 1) * STACK_SIZE :
			   stack_pointer(guest);

	push(guest, TOY_NO_CALL, sp - SAVED_REGISTERS);
}

void toy_resume(struct toy_guest *guest)
{
	assert_int_equal(top(guest)->call, TOY_NO_CALL);
	guest->stacks[guest->task].depth--;
}

/* The upper half of the register of an int is whatever the caller had there. */
static struct toy_call describe(struct toy_guest *guest, enum toy_name function, int32_t value)
{
	const struct toy_task *task = &guest->memory->lists.tasks[guest->task];
	const struct toy_frame *below = top(guest);
	struct toy_call call = { .function = function,
				 .body = function,
				 .parent = below ? below->call : TOY_NO_CALL,
				 .value = value,
				 .pid = task->tgid,
				 .tid = task->pid,
				 .preempt_count = guest->preempt_count,
				 .caller = toy_function(1) + RETURN_OFFSET,
				 .sp = stack_pointer(guest),
				 .cpu = guest->cpu };
	uint64_t *words = call.words + (function == TOY_TICK);

	toy_require(toy_has(guest, function), "%s is not loaded", toy_names[function]);
	if (call.parent != TOY_NO_CALL)
		call.caller = toy_address(guest, guest->calls.items[call.parent].function) +
			      RETURN_OFFSET;
	for (size_t i = 0; i < TOY_MOST_WORDS; i++)
		call.words[i] = guest->calls.count << 8 | i;
	words[0] = guest->calls.count;
	words[1] = (uint32_t)value | (guest->calls.count % 2 ? SCRAP : 0);
	return call;
}

static enum toy_name function_at(const struct toy_guest *guest, gva_t address)
{
	enum toy_name function = 0;

	while (function < TOY_TRACEABLE && toy_address(guest, function) != address)
		function++;
	toy_require(function < TOY_TRACEABLE, "a call was sent to 0x%" PRIx64, address);
	return function;
}

/* The function that a call is redirected to is taken to have no site. */
static void pass_site(struct toy_guest *guest, struct toy_frame *frame, enum toy_name function)
{
	struct toy_route route = toy_follow_site(guest, function);
	struct toy_walk walk = { .guest = guest, .frame = frame };
	enum toy_exit exit = TOY_GO_ON;

	if (route.ops) {
		frame->ops = route.ops;
		walk.step = TOY_OBJECT(guest, struct exo_ops, route.ops)->step;
		exit = toy_walk_steps(&walk);
		route = exit == TOY_EXIT_CHAIN ?
				toy_follow_chain(guest, function, frame->ops) :
				(struct toy_route){ .jump = exit == TOY_EXIT_JUMP ? walk.outcome :
										    0 };
	}

	struct toy_call *call = &guest->calls.items[frame->call];

	if (exit == TOY_EXIT_RESULT) {
		call->body = TOY_NAMES;
		call->result = (int64_t)walk.outcome;
		return;
	}
	toy_check_route(guest, function, route);
	if (route.jump)
		call->body = function_at(guest, route.jump);
	call->value = (int32_t)frame->words[1];
}

static void pass_tracepoint(struct toy_guest *guest, struct toy_frame *frame)
{
	for (const struct toy_probe *probe = guest->memory->running.probes; probe->func; probe++) {
		struct toy_walk walk = {
			.guest = guest,
			.frame = frame,
			.step = TOY_OBJECT(guest, struct exo_ops, probe->data)->step,
		};

		assert_int_equal(toy_stub_at(guest, probe->func), EXO_STUB_TRACEPOINT);
		frame->ops = frame->words[0] = probe->data;
		assert_int_equal(toy_walk_steps(&walk), TOY_EXIT_RESUME);
		assert_int_equal(frame->wrap_size, 0);
	}
}

static size_t begin(struct toy_guest *guest, struct toy_call call)
{
	struct toy_frame *frame = push(guest, guest->calls.count, call.sp);

	guest->ns += NS_PER_US;
	assert_int_equal(vector_push(&guest->calls, call), 0);
	memcpy(frame->words, call.words, sizeof(frame->words));
	if (call.function == TOY_TICK)
		pass_tracepoint(guest, frame);
	else
		pass_site(guest, frame, call.function);
	frame->sp -= frame->wrap_size + guest->frame_size;
	/* A record that had to wait for room has the time of the wait's end. */
	guest->calls.items[frame->call].entered_at = guest->ns;
	return frame->call;
}

size_t toy_enter(struct toy_guest *guest, enum toy_name function, int32_t value)
{
	return begin(guest, describe(guest, function, value));
}

size_t toy_tail_call(struct toy_guest *guest, enum toy_name function, int32_t value)
{
	struct toy_call call = describe(guest, function, value);
	const struct toy_call *parent = &guest->calls.items[call.parent];

	call.sp = parent->sp - top(guest)->wrap_size;
	call.caller = parent->caller;
	return begin(guest, call);
}

void toy_return(struct toy_guest *guest, int64_t result)
{
	struct toy_frame *frame = top(guest);
	struct toy_walk walk = { guest, frame, true, frame->wrap.step, 0 };
	struct toy_call *call = &guest->calls.items[frame->call];

	guest->ns += NS_PER_US;
	for (size_t i = 1; i < guest->toy->machine.arch->argument_registers; i++)
		frame->words[i] = SCRAP;
	frame->words[0] = call->body == TOY_NAMES ? call->result : result;
	if (frame->wrap_size)
		toy_walk_steps(&walk);
	call = &guest->calls.items[frame->call];
	call->result = (int64_t)frame->words[0];
	call->return_cpu = guest->cpu;
	call->returned_at = guest->ns;
	guest->stacks[guest->task].depth--;
}

size_t toy_call(struct toy_guest *guest, enum toy_name function, int32_t value, int64_t result)
{
	size_t serial = toy_enter(guest, function, value);

	toy_return(guest, result);
	return serial;
}
