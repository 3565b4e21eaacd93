/*
 * A task's stack stands still while the task is off its CPU, so it is read without a pause, and
 * counts if the task has not run meanwhile. Only the few that will not rest need a pause.
 */
#include "vmm/linux/stacks.h"

#include "vmm/linux/context.h"
#include "vmm/linux/identity.h"
#include "vmm/linux/live_list.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/runqueues.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/task_fields.h"
#include "vmm/linux/vcpu.h"

#define ROUNDS_BETWEEN_PAUSES 4
#define TASKS_PER_PAUSE 4
#define MOST_FRUITLESS_PAUSES 3
#define MOST_LOOKS 50

struct vcpu {
	struct vcpu_registers registers;
	gva_t task; /* 0 if none */
	bool offline;
	bool nested;
	bool elsewhere; /* than in this kernel: one of those, or parked by the last */
};

enum survey_phase {
	SURVEY_VCPUS,
	SURVEY_LIST, /* of the tasks */
	SURVEY_RESTING, /* going round the unread tasks while the guest runs */
	SURVEY_RESTLESS, /* a pause for some of those that are left */
};

struct stack_survey {
	const struct kernel *kernel;
	enum stacks_scope scope;
	uint32_t states;
	struct runqueues queues;
	struct lock_fields locks;
	enum survey_phase phase;
	struct reader reader;
	struct stacks *out;
	struct task_walk *walk;
	struct tasks listed;
	VECTOR(size_t) unread; /* indices into out->tasks */
	size_t tried, kept; /* of `unread`, in this round */
	unsigned int rounds; /* since the last pause */
	unsigned int bad_looks; /* pauses in a row that came at a bad moment */
	unsigned int fruitless_pauses;
	struct vcpu vcpus[EXO_MAX_CPUS]; /* as of the last pause */
};

static struct stack_frame *frames_room(struct stacks *stacks, struct stack *stack)
{
	stack->first_frame = stacks->frames.count;
	if (vector_reserve(&stacks->frames, stacks->frames.count + UNWIND_MAX_FRAMES))
		return NULL;
	return stacks->frames.items + stack->first_frame;
}

static int unwind_on_vcpu(struct stack_survey *survey, const struct vcpu *vcpu, struct stack *stack)
{
	struct stack_frame *frames = frames_room(survey->out, stack);

	if (!frames)
		return -1;
	if (!vcpu->task || task_read_through(&survey->reader, vcpu->task, &stack->task))
		stack->task.address = 0;
	stack->pc = vcpu->registers.pc;
	stack->offline = vcpu->offline;
	stack->nested = vcpu->nested;
	stack->user = vcpu->registers.user && !vcpu->nested;
	stack->depth = vcpu->elsewhere ? 0 : unwind_vcpu(survey->kernel, &vcpu->registers, frames);
	survey->out->frames.count += stack->depth;
	return 0;
}

/* The scheduler counts a switch before it takes the task off its CPU. */
static uint64_t switches_of(struct stack_survey *survey, gva_t task)
{
	const struct task_fields *fields = survey->kernel->task;

	return reader_field(&survey->reader, task, fields->voluntary_switches) +
	       reader_field(&survey->reader, task, fields->forced_switches);
}

static bool has_rested(struct stack_survey *survey, const struct task *task, uint64_t switches)
{
	const struct task_fields *fields = survey->kernel->task;

	return !reader_field(&survey->reader, task->address, fields->on_cpu) &&
	       switches_of(survey, task->address) == switches &&
	       reader_field(&survey->reader, task->address, fields->stack) == task->stack &&
	       reader_field(&survey->reader, task->address, fields->start_time) == task->start_time;
}

/* Returns 1 if that settles the stack, 0 if the task has run, or -1. */
static int unwind_at_rest(struct stack_survey *survey, struct stack *stack)
{
	uint64_t switches = switches_of(survey, stack->task.address);
	struct stack_frame *frames = frames_room(survey->out, stack);
	struct task task;

	if (!frames)
		return -1;
	if (task_read_through(&survey->reader, stack->task.address, &task) ||
	    !task_is_same(&stack->task, &task) || !task_is_in(&task, survey->states)) {
		stack->task.address = 0;
		return 1;
	}
	stack->task = task;
	if (task.on_cpu)
		return 0;

	size_t depth = unwind_task(survey->kernel, &task, frames);
	struct lock_holder holder = lock_holder_read(&survey->reader, &survey->locks, &task);

	if (!has_rested(survey, &task, switches))
		return 0;
	stack->holder = holder;
	stack->blocked_ns = runqueues_time_off_cpu(survey->kernel, &survey->queues, &task);
	stack->depth = depth;
	survey->out->frames.count += depth;
	return 1;
}

static const struct vcpu *vcpu_running(const struct stack_survey *survey, gva_t task)
{
	for (unsigned int i = 0; i < survey->kernel->space.machine->cpus; i++) {
		if (survey->vcpus[i].task == task)
			return &survey->vcpus[i];
	}
	return NULL;
}

/* Takes the last few of the unread tasks. One that is being switched to or from stays unread. */
static int read_while_paused(struct stack_survey *survey)
{
	size_t count = survey->unread.count;

	for (size_t i = count; i-- > count - MIN(count, TASKS_PER_PAUSE);) {
		struct stack *stack = &survey->out->tasks.items[survey->unread.items[i]];
		const struct vcpu *vcpu = vcpu_running(survey, stack->task.address);
		int settled = unwind_at_rest(survey, stack);

		if (!settled && vcpu)
			settled = unwind_on_vcpu(survey, vcpu, stack) ? -1 : 1;
		if (settled < 0)
			return -1;
		if (settled)
			survey->unread.items[i] = survey->unread.items[--survey->unread.count];
	}
	return 0;
}

static bool is_parked(const struct kernel *kernel, const struct vcpu_registers *registers)
{
	return kernel_follows_a_crash(kernel) && !registers->user &&
	       !vcpu_maps_image(kernel, registers);
}

static int vcpus_read(struct stack_survey *survey)
{
	struct machine *machine = survey->kernel->space.machine;

	for (unsigned int i = 0; i < machine->cpus; i++) {
		struct vcpu *vcpu = &survey->vcpus[i];
		enum vcpu_answer answer = vcpu_ask(survey->kernel, i, &vcpu->registers);

		if (answer == VCPU_FAILED)
			return -1;
		vcpu->offline = answer != VCPU_ASKED;
		vcpu->nested = vcpu_is_nested(survey->kernel, &vcpu->registers);
		vcpu->elsewhere = vcpu->offline || vcpu->nested ||
				  is_parked(survey->kernel, &vcpu->registers);
		if (vcpu->elsewhere || task_of_vcpu(survey->kernel, &vcpu->registers, &vcpu->task))
			vcpu->task = 0;
	}
	return 0;
}

static bool is_worth_another_look(const struct stack_survey *survey)
{
	struct machine *machine = survey->kernel->space.machine;
	struct machine_status status;

	if (!unwind_depends_on_timing(survey->kernel))
		return false;
	machine_status(machine, &status);
	for (unsigned int i = 0; !status.held && i < machine->cpus; i++) {
		if (unwind_is_badly_timed(survey->kernel, &survey->vcpus[i].registers))
			return true;
	}
	return false;
}

/* Calls `work` in a pause, unless the stacks of the vCPUs cannot be followed at that moment. */
static enum progress in_pause(struct stack_survey *survey, int (*work)(struct stack_survey *survey))
{
	struct machine *machine = survey->kernel->space.machine;

	if (machine_pause(machine))
		return PROGRESS_FAILED;

	int result = vcpus_read(survey);
	bool again = !result && survey->bad_looks + 1 < MOST_LOOKS && is_worth_another_look(survey);

	if (!result && !again)
		result = work(survey);
	survey->bad_looks = again ? survey->bad_looks + 1 : 0;
	if (machine_resume(machine) || result)
		return PROGRESS_FAILED;
	return again ? PROGRESS_WAITING : PROGRESS_DONE;
}

static int unwind_vcpus(struct stack_survey *survey)
{
	for (unsigned int i = 0; i < survey->kernel->space.machine->cpus; i++) {
		struct stack stack = { .blocked_ns = -1 };

		if (unwind_on_vcpu(survey, &survey->vcpus[i], &stack) ||
		    vector_push(&survey->out->vcpus, stack))
			return -1;
	}
	return 0;
}

static bool is_shown_by_vcpu(const struct stacks *stacks, const struct task *task)
{
	for (size_t i = 0; i < stacks->vcpus.count; i++) {
		const struct task *running = &stacks->vcpus.items[i].task;

		if (running->address == task->address && task_is_same(running, task))
			return true;
	}
	return false;
}

static enum progress drop_ended_tasks(struct stacks *stacks)
{
	size_t kept = 0;

	for (size_t i = 0; i < stacks->tasks.count; i++) {
		if (stacks->tasks.items[i].task.address)
			stacks->tasks.items[kept++] = stacks->tasks.items[i];
	}
	stacks->tasks.count = kept;
	return PROGRESS_DONE;
}

/* Only a task that is running or about to sleep can be on a vCPU. */
static bool may_pause(const struct stack_survey *survey)
{
	return !survey->states || survey->states & task_state_bit('R');
}

static enum progress step_vcpus(struct stack_survey *survey)
{
	enum progress progress = may_pause(survey) ? in_pause(survey, unwind_vcpus) : PROGRESS_DONE;

	if (progress != PROGRESS_DONE || survey->scope == STACKS_OF_VCPUS)
		return progress;
	survey->walk = task_walk_open_brief(survey->kernel, &survey->listed);
	survey->phase = SURVEY_LIST;
	return survey->walk ? PROGRESS_MORE : PROGRESS_FAILED;
}

static enum progress step_list(struct stack_survey *survey)
{
	enum progress progress = task_walk_step(survey->walk);
	struct stacks *out = survey->out;

	if (progress != PROGRESS_DONE)
		return progress;
	for (size_t i = 0; i < survey->listed.list.count; i++) {
		const struct task *task = &survey->listed.list.items[i];

		if (task_is_in(task, survey->states) && !is_shown_by_vcpu(out, task) &&
		    (vector_push(&survey->unread, out->tasks.count) ||
		     vector_push(&out->tasks, (struct stack){ .task = *task, .blocked_ns = -1 })))
			return PROGRESS_FAILED;
	}
	free(survey->listed.list.items);
	survey->listed = (struct tasks){ 0 };
	/* Without the clocks there are still the stacks. */
	if (!runqueues_find(survey->kernel, &survey->queues))
		runqueues_read(&survey->reader, &survey->queues);
	survey->phase = SURVEY_RESTING;
	return PROGRESS_MORE;
}

static enum progress end_round(struct stack_survey *survey)
{
	survey->unread.count = survey->kept;
	survey->tried = survey->kept = 0;
	if (!survey->unread.count)
		return drop_ended_tasks(survey->out);
	if (++survey->rounds < ROUNDS_BETWEEN_PAUSES)
		return PROGRESS_MORE;
	if (!may_pause(survey))
		return survey->rounds < MOST_LOOKS ? PROGRESS_WAITING :
						     drop_ended_tasks(survey->out);
	survey->phase = SURVEY_RESTLESS;
	return PROGRESS_MORE;
}

static enum progress step_resting(struct stack_survey *survey)
{
	if (survey->tried == survey->unread.count)
		return end_round(survey);

	size_t index = survey->unread.items[survey->tried++];
	int settled = unwind_at_rest(survey, &survey->out->tasks.items[index]);

	if (!settled)
		survey->unread.items[survey->kept++] = index;
	return settled < 0 ? PROGRESS_FAILED : PROGRESS_MORE;
}

/* A task that stays on a CPU of which no vCPU knows, as after a crash, is left with no frames. */
static enum progress step_restless(struct stack_survey *survey)
{
	size_t unread = survey->unread.count;
	enum progress progress = in_pause(survey, read_while_paused);

	if (progress != PROGRESS_DONE)
		return progress;
	if (survey->unread.count == unread && ++survey->fruitless_pauses == MOST_FRUITLESS_PAUSES)
		return drop_ended_tasks(survey->out);
	survey->rounds = 0;
	survey->phase = SURVEY_RESTING;
	return PROGRESS_MORE;
}

struct stack_survey *stack_survey_open(const struct kernel *kernel, enum stacks_scope scope,
				       struct stacks *out)
{
	struct stack_survey *survey = allocate(1, sizeof(*survey));

	if (!survey)
		return NULL;
	survey->kernel = survey->reader.kernel = kernel;
	lock_fields_find(kernel, &survey->locks);
	survey->scope = scope;
	survey->out = out;
	return survey;
}

void stack_survey_keep(struct stack_survey *survey, uint32_t states)
{
	survey->states = states;
}

enum progress stack_survey_step(struct stack_survey *survey)
{
	switch (survey->phase) {
	case SURVEY_VCPUS:
		return step_vcpus(survey);
	case SURVEY_LIST:
		return step_list(survey);
	case SURVEY_RESTING:
		return step_resting(survey);
	default:
		return step_restless(survey);
	}
}

void stack_survey_close(struct stack_survey *survey)
{
	if (!survey)
		return;
	task_walk_close(survey->walk);
	free(survey->listed.list.items);
	free(survey->unread.items);
	runqueues_free(&survey->queues);
	free(survey);
}

void stacks_free(struct stacks *stacks)
{
	free(stacks->vcpus.items);
	free(stacks->tasks.items);
	free(stacks->frames.items);
}
