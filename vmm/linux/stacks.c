/*
 * A task's stack stands still while the task is off its CPU, so it is read without a pause, and
 * counts if the task has not run meanwhile. Only the few that will not rest need a pause.
 */
#include "vmm/linux/stacks.h"

#include "vmm/linux/live_list.h"

#define TRIES_BETWEEN_PAUSES 4
#define TASKS_PER_PAUSE 4
#define MOST_FRUITLESS_PAUSES 3
#define MOST_LOOKS 50

struct vcpu {
	struct vcpu_registers registers;
	gva_t task; /* 0 if none */
};

struct survey {
	const struct kernel *kernel;
	struct reader reader;
	struct stacks *out;
	struct vcpu *vcpus; /* as of the last pause */
	VECTOR(size_t) unread; /* indices into out->tasks */
};

static struct stack_frame *frames_room(struct stacks *stacks, struct stack *stack)
{
	stack->first_frame = stacks->frames.count;
	if (vector_reserve(&stacks->frames, stacks->frames.count + UNWIND_MAX_FRAMES))
		return NULL;
	return stacks->frames.items + stack->first_frame;
}

static int unwind_on_vcpu(struct survey *survey, const struct vcpu *vcpu, struct stack *stack)
{
	struct stack_frame *frames = frames_room(survey->out, stack);

	if (!frames)
		return -1;
	if (!vcpu->task || task_read_through(&survey->reader, vcpu->task, &stack->task))
		stack->task.address = 0;
	stack->pc = vcpu->registers.pc;
	stack->user = vcpu->registers.user;
	stack->depth = unwind_vcpu(survey->kernel, &vcpu->registers, frames);
	survey->out->frames.count += stack->depth;
	return 0;
}

/* The scheduler counts a switch before it takes the task off its CPU. */
static uint64_t switches_of(struct survey *survey, gva_t task)
{
	const struct task_fields *fields = &survey->kernel->task;

	return reader_field(&survey->reader, task, fields->voluntary_switches) +
	       reader_field(&survey->reader, task, fields->forced_switches);
}

static bool has_rested(struct survey *survey, const struct task *task, uint64_t switches)
{
	const struct task_fields *fields = &survey->kernel->task;

	return !reader_field(&survey->reader, task->address, fields->on_cpu) &&
	       switches_of(survey, task->address) == switches &&
	       reader_field(&survey->reader, task->address, fields->stack) == task->stack &&
	       reader_field(&survey->reader, task->address, fields->start_time) == task->start_time;
}

/* A thread that calls execve takes over the id and the start time of its group's leader. */
static bool is_same_task(const struct task *listed, const struct task *now)
{
	if (now->tid == listed->tid)
		return now->start_time == listed->start_time;
	return now->tid == listed->pid && now->pid == listed->pid;
}

/* Returns 1 if that settles the stack, 0 if the task has run, or -1. */
static int unwind_at_rest(struct survey *survey, struct stack *stack)
{
	uint64_t switches = switches_of(survey, stack->task.address);
	struct stack_frame *frames = frames_room(survey->out, stack);
	struct task task;

	if (!frames)
		return -1;
	if (task_read_through(&survey->reader, stack->task.address, &task) ||
	    !is_same_task(&stack->task, &task)) {
		stack->task.address = 0;
		return 1;
	}
	if (task.on_cpu)
		return 0;

	size_t depth = unwind_task(survey->kernel, &task, frames);

	if (!has_rested(survey, &task, switches))
		return 0;
	stack->task = task;
	stack->depth = depth;
	survey->out->frames.count += depth;
	return 1;
}

static int read_while_running(struct survey *survey)
{
	for (int tries = 0; tries < TRIES_BETWEEN_PAUSES; tries++) {
		size_t kept = 0;

		for (size_t i = 0; i < survey->unread.count; i++) {
			size_t index = survey->unread.items[i];
			int settled = unwind_at_rest(survey, &survey->out->tasks.items[index]);

			if (settled < 0 || kernel_keep_up(survey->kernel, i))
				return -1;
			if (!settled)
				survey->unread.items[kept++] = index;
		}
		survey->unread.count = kept;
	}
	return 0;
}

static const struct vcpu *vcpu_running(const struct survey *survey, gva_t task)
{
	for (unsigned int i = 0; i < survey->kernel->machine->cpus; i++) {
		if (survey->vcpus[i].task == task)
			return &survey->vcpus[i];
	}
	return NULL;
}

/* Takes the last few of the unread tasks. One that is being switched to or from stays unread. */
static int read_while_paused(struct survey *survey)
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

static int vcpus_read(struct survey *survey)
{
	struct machine *machine = survey->kernel->machine;

	for (unsigned int i = 0; i < machine->cpus; i++) {
		struct vcpu *vcpu = &survey->vcpus[i];

		if (machine_registers(machine, i, &vcpu->registers))
			return -1;
		if (task_of_vcpu(survey->kernel, &vcpu->registers, &vcpu->task))
			vcpu->task = 0;
	}
	return 0;
}

static bool is_worth_another_look(const struct survey *survey)
{
	struct machine *machine = survey->kernel->machine;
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

/* Calls `work` in a pause at which the stacks of the vCPUs can be followed. */
static int in_pause(struct survey *survey, int (*work)(struct survey *survey))
{
	struct machine *machine = survey->kernel->machine;

	for (int looks = 1;; looks++) {
		if (machine_pause(machine))
			return -1;

		int result = vcpus_read(survey);
		bool again = !result && looks < MOST_LOOKS && is_worth_another_look(survey);

		if (!result && !again)
			result = work(survey);
		if (machine_resume(machine))
			return -1;
		if (!again)
			return result;
		sleep_ns(NS_PER_MS);
	}
}

static int unwind_vcpus(struct survey *survey)
{
	for (unsigned int i = 0; i < survey->kernel->machine->cpus; i++) {
		struct stack stack = { 0 };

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

		if (running->address == task->address && is_same_task(running, task))
			return true;
	}
	return false;
}

static int tasks_list(struct survey *survey)
{
	struct stacks *out = survey->out;
	struct tasks tasks = { 0 };
	int result = tasks_read(survey->kernel, &tasks);

	for (size_t i = 0; !result && i < tasks.list.count; i++) {
		if (is_shown_by_vcpu(out, &tasks.list.items[i]))
			continue;
		result = vector_push(&survey->unread, out->tasks.count) ?:
									  vector_push(&out->tasks,
										      (struct stack){ .task = tasks.list.items[i] });
	}
	free(tasks.list.items);
	return result;
}

/* A task that stays on a CPU of which no vCPU knows, as after a crash, is left with no frames. */
static int unwind_tasks(struct survey *survey)
{
	for (int fruitless = 0; fruitless < MOST_FRUITLESS_PAUSES;) {
		if (read_while_running(survey))
			return -1;

		size_t unread = survey->unread.count;

		if (!unread)
			break;
		if (in_pause(survey, read_while_paused))
			return -1;
		fruitless += survey->unread.count == unread;
	}
	return 0;
}

static void drop_ended_tasks(struct stacks *stacks)
{
	size_t kept = 0;

	for (size_t i = 0; i < stacks->tasks.count; i++) {
		if (stacks->tasks.items[i].task.address)
			stacks->tasks.items[kept++] = stacks->tasks.items[i];
	}
	stacks->tasks.count = kept;
}

int stacks_read_vcpus(const struct kernel *kernel, struct stacks *out)
{
	AUTO_FREE struct vcpu *vcpus = allocate(EXO_MAX_CPUS, sizeof(*vcpus));
	struct survey survey = {
		.kernel = kernel, .reader.kernel = kernel, .out = out, .vcpus = vcpus
	};

	return vcpus ? in_pause(&survey, unwind_vcpus) : -1;
}

int stacks_read_all(const struct kernel *kernel, struct stacks *out)
{
	AUTO_FREE struct vcpu *vcpus = allocate(EXO_MAX_CPUS, sizeof(*vcpus));
	struct survey survey = {
		.kernel = kernel, .reader.kernel = kernel, .out = out, .vcpus = vcpus
	};
	int result = 0;

	if (!vcpus || stacks_read_vcpus(kernel, out))
		return -1;
	if (tasks_list(&survey) || unwind_tasks(&survey)) {
		out->tasks.count = 0;
		result = -1;
	}
	drop_ended_tasks(out);
	free(survey.unread.items);
	return result;
}

void stacks_free(struct stacks *stacks)
{
	free(stacks->vcpus.items);
	free(stacks->tasks.items);
	free(stacks->frames.items);
}
