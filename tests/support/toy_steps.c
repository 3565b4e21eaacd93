/* Interprets the tracer's steps for a call of the toy guest. */
#include "tests/support/toy_parts.h"

#define LONGEST_WALK 200
#define SCRAP 0x5c5c5c5c5c5c5c5c

static const struct exo_step *step_at(struct toy_guest *guest, gva_t address, unsigned int *code)
{
	const struct exo_shared *shared = toy_shared(guest);
	uint64_t offset = address - toy_runtime(guest)->shared - offsetof(struct exo_shared, steps);
	size_t index = offset / sizeof(struct exo_step);

	toy_require(offset % sizeof(struct exo_step) == 0 && index < shared->step_count,
		    "there is no step at 0x%" PRIx64, address);
	*code = toy_code_at(guest, shared->steps[index].code);
	toy_require(*code < EXO_CODE_HOOK ||
			    (*code >= EXO_CODE_TEST_WORD && *code < EXO_CODE_TOTAL),
		    "step %zu has no code", index);
	return &shared->steps[index];
}

static bool is_fused(unsigned int code)
{
	return code >= EXO_CODE_ENTRY_RESUME && code < EXO_CODE_ONLY_PID;
}

static bool is_wide_wrap(unsigned int code)
{
	return code == EXO_CODE_WIDE_WRAP || code == EXO_CODE_WIDE_WRAP_SAVING;
}

static bool is_wrap(unsigned int code)
{
	return code == EXO_CODE_WRAP || code == EXO_CODE_WRAP_SAVING || is_wide_wrap(code);
}

static bool is_test(unsigned int code)
{
	return (code >= EXO_CODE_TEST_PID && code <= EXO_CODE_TEST_TREE) ||
	       (code >= EXO_CODE_TEST_WORD && !is_fused(code) && !is_wide_wrap(code));
}

static uint32_t *tree_count(struct toy_guest *guest)
{
	gva_t task = TOY_AT(lists.tasks) + guest->task * sizeof(struct toy_task);

	return TOY_OBJECT(guest, uint32_t,
			  toy_runtime(guest)->tree + (task >> EXO_TREE_SHIFT & EXO_TREE_MASK));
}

static bool passes(const struct toy_walk *walk, unsigned int code, const struct exo_step *step)
{
	const struct toy_task *task = &walk->guest->memory->lists.tasks[walk->guest->task];
	uint64_t value;

	switch (code) {
	case EXO_CODE_TEST_TREE:
		return *tree_count(walk->guest);
	case EXO_CODE_ONLY_PID:
		return (uint32_t)task->tgid == step->low;
	case EXO_CODE_ONLY_TID:
		return (uint32_t)task->pid == step->low;
	case EXO_CODE_TEST_PID:
		value = (uint32_t)task->tgid;
		break;
	case EXO_CODE_TEST_TID:
		value = (uint32_t)task->pid;
		break;
	case EXO_CODE_TEST_IN_TASK:
	case EXO_CODE_ONLY_IN_TASK:
		toy_require(step->action + sizeof(value) <= sizeof(*task),
			    "a test leaves its task");
		memcpy(&value, (const char *)task + step->action, sizeof(value));
		break;
	case EXO_CODE_TEST_CPU:
		value = walk->guest->cpu;
		break;
	default:
		value = walk->frame
				->words[code - (code >= EXO_CODE_ONLY_WORD ? EXO_CODE_ONLY_WORD :
									     EXO_CODE_TEST_WORD)];
	}
	return ((value - step->low) & step->mask) <= step->span;
}

static void count(struct toy_walk *walk, uint64_t offset)
{
	toy_require(offset <= offsetof(struct exo_counters, lost) && offset % 8 == 0,
		    "there is no counter at offset %" PRIu64, offset);
	((uint64_t *)toy_counters(walk))[offset / 8]++;
	walk->guest->costs.counted++;
}

static enum toy_exit test(struct toy_walk *walk, unsigned int code, const struct exo_step *step)
{
	if (passes(walk, code, step))
		return TOY_GO_ON;
	if (code >= EXO_CODE_ONLY_PID && code != EXO_CODE_TEST_IN_TASK) {
		count(walk, 0);
		return TOY_EXIT_RESUME;
	}
	walk->step = step->other;
	return TOY_GO_ON;
}

static bool is_in_upper_half(struct toy_guest *guest, gva_t sp)
{
	const struct exo_runtime *runtime = toy_runtime(guest);
	const struct exo_cpu *cpu = TOY_OBJECT(
		guest, struct exo_cpu, runtime->cpus + ((gva_t)guest->cpu << EXO_CPU_SHIFT));
	gva_t own = guest->memory->lists.tasks[guest->task].stack;

	return sp - own - runtime->stack_span < runtime->stack_span ||
	       sp - cpu->interrupt_stack - runtime->stack_span < runtime->stack_span;
}

static void wrap(struct toy_walk *walk, unsigned int code, const struct exo_step *step)
{
	bool saving = code == EXO_CODE_WRAP_SAVING || code == EXO_CODE_WIDE_WRAP_SAVING;
	struct toy_guest *guest = walk->guest;
	struct toy_frame *frame = walk->frame;
	const struct toy_call *call = &guest->calls.items[frame->call];
	size_t registers = guest->toy->machine.arch->argument_registers;

	toy_require(!frame->wrap_size, "a call is wrapped twice");
	if (!is_in_upper_half(guest, call->sp)) {
		walk->step = step->other;
		return;
	}
	toy_require(TOY_OBJECT(guest, struct exo_ops, frame->ops)->stack_words ==
			    (call->function == TOY_VFS_RENAME ? TOY_MOST_WORDS - registers : 0),
		    "%s would not find its arguments on the stack", toy_names[call->function]);
	toy_require(is_wide_wrap(code) == (call->function == TOY_MODULE_REMOVE),
		    "%s has the wrong kind of wrap", toy_names[call->function]);
	frame->wrap_size = saving ? EXO_FRAME_SAVING : EXO_FRAME_PLAIN;
	frame->wrap.step = step->low;
	frame->wrap.time = saving ? toy_counter(guest) : SCRAP;
	memcpy(frame->wrap.words, frame->words, sizeof(frame->wrap.words));
	guest->costs.wraps++;
}

/* The guest's waits for the last two go on outside the call. */
static enum toy_exit act(struct toy_walk *walk, const struct exo_step *step)
{
	struct toy_guest *guest = walk->guest;

	switch (step->action) {
	case EXO_ACTION_RECORD:
	case EXO_ACTION_HYPERCALL:
		return toy_record(walk, step);
	case EXO_ACTION_TREE:
		*tree_count(guest) += step->low;
		break;
	case EXO_ACTION_MODULE:
		assert_int_equal(guest->calls.items[walk->frame->call].function,
				 TOY_DO_INIT_MODULE);
		toy_shared(guest)->requests.modules[0] = TOY_AT(lists.module);
		guest->loader.announced = true;
		break;
	default:
		assert_int_equal(step->action, EXO_ACTION_LEAVING);
		toy_shared(guest)->requests.leaving = 1;
		guest->life = TOY_LEAVING;
	}
	return TOY_GO_ON;
}

/* A step that records by itself pays no heed to its constants, until its ring needs a look. */
static enum toy_exit record(struct toy_walk *walk, unsigned int code, const struct exo_step *step)
{
	bool wrapped = code >= EXO_CODE_CALL_RESUME;

	if (code == EXO_CODE_RETURN_FINISH)
		return toy_record_quickly(walk, EXO_KIND_RETURN, 0) ? TOY_EXIT_FINISH :
								      act(walk, step);
	if (toy_record_quickly(walk, wrapped ? EXO_KIND_CALL : EXO_KIND_ENTRY,
			       code - (wrapped ? EXO_CODE_CALL_RESUME : EXO_CODE_ENTRY_RESUME)))
		return TOY_EXIT_RESUME;
	return act(walk, step);
}

static enum toy_exit take_step(struct toy_walk *walk)
{
	unsigned int code;
	const struct exo_step *step = step_at(walk->guest, walk->step, &code);

	walk->step = step->next;
	switch (code) {
	case EXO_CODE_RESUME:
		return TOY_EXIT_RESUME;
	case EXO_CODE_CHAIN:
		return TOY_EXIT_CHAIN;
	case EXO_CODE_FINISH:
		return TOY_EXIT_FINISH;
	case EXO_CODE_REDIRECT:
		walk->outcome = TOY_OBJECT(walk->guest, struct exo_ops, walk->frame->ops)->redirect;
		return walk->outcome ? TOY_EXIT_JUMP : TOY_EXIT_RESUME;
	case EXO_CODE_COUNT_RESUME:
		count(walk, 0);
		return TOY_EXIT_RESUME;
	case EXO_CODE_COUNT:
		count(walk, step->low);
		return TOY_GO_ON;
	case EXO_CODE_WRAP:
	case EXO_CODE_WRAP_SAVING:
	case EXO_CODE_WIDE_WRAP:
	case EXO_CODE_WIDE_WRAP_SAVING:
		wrap(walk, code, step);
		return TOY_GO_ON;
	case EXO_CODE_ELAPSED:
		assert_true(walk->returning);
		walk->frame->words[EXO_WORD_ELAPSED] =
			toy_counter(walk->guest) - walk->frame->wrap.time;
		return TOY_GO_ON;
	case EXO_CODE_ACTION:
		return act(walk, step);
	default:
		return is_test(code) ? test(walk, code, step) : record(walk, code, step);
	}
}

enum toy_exit toy_walk_steps(struct toy_walk *walk)
{
	enum toy_exit exit = TOY_GO_ON;

	for (size_t i = 0; exit == TOY_GO_ON; i++) {
		toy_require(i < LONGEST_WALK, "the steps go round in a circle");
		exit = take_step(walk);
	}
	toy_require(walk->returning == (exit == TOY_EXIT_FINISH),
		    "the steps of an entry and of a return are mixed up");
	return exit;
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by LONGEST_WALK */
static void check_entry_steps(struct toy_guest *guest, enum toy_name function, gva_t ops,
			      gva_t address, size_t length)
{
	unsigned int code;
	const struct exo_step *step = step_at(guest, address, &code);

	toy_require(length < LONGEST_WALK, "the steps go round in a circle");
	if (code == EXO_CODE_CHAIN)
		toy_check_route(guest, function, toy_follow_chain(guest, function, ops));
	if (code == EXO_CODE_RESUME || code == EXO_CODE_COUNT_RESUME ||
	    (code >= EXO_CODE_ENTRY_RESUME && !is_wide_wrap(code) && code != EXO_CODE_TEST_IN_TASK))
		toy_check_route(guest, function, (struct toy_route){ 0 });
	if (code > EXO_CODE_COUNT_RESUME)
		check_entry_steps(guest, function, ops, step->next, length + 1);
	if (is_wrap(code) || is_test(code))
		check_entry_steps(guest, function, ops, step->other, length + 1);
}

void toy_check_sites(struct toy_guest *guest)
{
	for (enum toy_name function = 0; function < TOY_TRACEABLE; function++) {
		if (!toy_has(guest, function))
			continue;

		struct toy_route route = toy_follow_site(guest, function);

		if (route.ops)
			check_entry_steps(guest, function, route.ops,
					  TOY_OBJECT(guest, struct exo_ops, route.ops)->step, 0);
		else
			toy_check_route(guest, function, route);
		toy_check_journal(guest, function, route.ops);
	}
	toy_takes_detour(guest, TOY_UPDATE_PROCESS_TIMES, EXO_STUB_TICK);
	toy_takes_detour(guest, TOY_ARCH_FTRACE_UPDATE_CODE, EXO_STUB_UPDATE);
}
