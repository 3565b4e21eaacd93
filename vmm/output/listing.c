#include "vmm/output/listing.h"

#include "vmm/base/error.h"
#include "vmm/linux/modules.h"
#include "vmm/linux/printk.h"
#include "vmm/linux/stacks.h"
#include "vmm/output/parts.h"
#include "vmm/output/text.h"

#define LEVEL_ERROR 3
#define LEVEL_WARNING 4
#define STEP_NS (2 * NS_PER_MS)

enum listing_phase {
	PHASE_BEGIN,
	PHASE_READ,
	PHASE_PRINT, /* the tasks or their stacks, which are sorted first */
};

struct listing {
	struct kernel *kernel;
	enum listing_kind kind;
	enum listing_phase phase;
	struct buffer *out;
	bool json;
	bool color;

	struct printk_pass log;
	struct task_walk *walk;
	struct tasks tasks;
	struct stack_survey *survey;
	struct stacks stacks;
	size_t printed_vcpus;
	size_t printed_tasks;
};

static void end_item(struct listing *listing)
{
	buffer_puts(listing->out, listing->json ? "}\n" : "\n");
}

static void print_heading(struct listing *listing, const char *heading)
{
	if (listing->json)
		return;
	paint(listing->out, listing->color, PAINT_BOLD);
	buffer_puts(listing->out, heading);
	paint(listing->out, listing->color, PAINT_OFF);
	end_item(listing);
}

static void emit_task_json(struct buffer *out, const struct task *task)
{
	emit_member_number(out, "pid", task->pid);
	emit_member_number(out, "tid", task->tid);
	emit_member_string(out, "comm", task->comm);
	emit_member_string(out, "state", (char[]){ task->state, '\0' });
}

static void print_task(struct listing *listing, const struct task *task)
{
	struct buffer *out = listing->out;

	if (listing->json) {
		buffer_puts(out, "{\"type\":\"task\"");
		emit_task_json(out, task);
		emit_member_number(out, "ppid", task->ppid);
		emit_member_number(out, "uid", task->uid);
		emit_member_number(out, "cpu", task->cpu);
		emit_member_bool(out, "kernel_thread", task->kernel_thread);
		buffer_puts(out, ",\"address\":");
		emit_json_address(out, task->address);
	} else {
		buffer_printf(out, "%7d %7d %7d %6u %3u ", task->pid, task->tid, task->ppid,
			      task->uid, task->cpu);
		emit_escaped(out, ESCAPE_TEXT, &task->state, 1);
		buffer_puts(out, task->kernel_thread ? " [" : " ");
		emit_name(out, ESCAPE_TEXT, task->comm);
		buffer_puts(out, task->kernel_thread ? "]" : "");
	}
	end_item(listing);
}

static void print_module(struct listing *listing, const struct module *module)
{
	/* As /proc/modules calls them. */
	static const char *const states[] = {
		[MODULE_LIVE] = "live",
		[MODULE_COMING] = "loading",
		[MODULE_GOING] = "unloading",
	};
	struct buffer *out = listing->out;
	size_t start = out->size;

	if (listing->json) {
		buffer_puts(out, "{\"type\":\"module\"");
		emit_member_string(out, "name", module->name);
		emit_member_number(out, "size", module->size);
		emit_member_number(out, "references", module->references);
		emit_member_string(out, "state", states[module->state]);
		buffer_puts(out, ",\"address\":");
		emit_json_address(out, module->text);
	} else {
		emit_name(out, ESCAPE_TEXT, module->name);
		emit_pad(out, start, 24);
		buffer_printf(out, " %9llu %5d %-9s ", (unsigned long long)module->size,
			      module->references, states[module->state]);
		emit_hex(out, module->text);
	}
	end_item(listing);
}

static int print_modules(struct listing *listing)
{
	size_t count;

	if (modules_refresh(listing->kernel))
		return -1;

	const struct module *modules = modules_get(listing->kernel, &count);

	print_heading(listing, "MODULE                        SIZE  USED STATE     ADDRESS");
	for (size_t i = 0; i < count; i++)
		print_module(listing, &modules[i]);
	return 0;
}

/* Further lines of a record are indented, so that none can pass for a record of its own. */
static void emit_log_text(struct listing *listing, const struct printk_record *record)
{
	struct buffer *out = listing->out;
	bool color = listing->color && record->level <= LEVEL_WARNING;
	const char *line = record->text, *end = record->text + record->length, *newline;

	buffer_printf(out, "[%5llu.%06llu] ", record->ts / NS_PER_SECOND,
		      record->ts % NS_PER_SECOND / NS_PER_US);
	paint(out, color, record->level <= LEVEL_ERROR ? PAINT_RED : PAINT_YELLOW);
	for (; (newline = memchr(line, '\n', end - line)); line = newline + 1) {
		emit_escaped(out, ESCAPE_TEXT, line, newline - line);
		buffer_printf(out, "\n%15s", "");
	}
	emit_escaped(out, ESCAPE_TEXT, line, end - line);
	paint(out, color, PAINT_OFF);
}

static void print_log_record(void *context, const struct printk_record *record)
{
	struct listing *listing = context;
	struct buffer *out = listing->out;

	if (listing->json) {
		buffer_puts(out, "{\"type\":\"log\",\"ts\":");
		emit_unsigned(out, record->ts);
		emit_member_number(out, "sequence", record->sequence);
		emit_member_number(out, "level", record->level);
		emit_member_number(out, "facility", record->facility);
		buffer_puts(out, ",\"message\":");
		render_string(out, STYLE_JSON, record->text, record->length);
	} else {
		emit_log_text(listing, record);
	}
	end_item(listing);
}

static void emit_stack_owner(struct listing *listing, const struct task *task)
{
	if (listing->json) {
		emit_task_json(listing->out, task);
		return;
	}
	emit_name(listing->out, ESCAPE_TEXT, task->comm);
	buffer_printf(listing->out, " (pid %d, tid %d, state ", task->pid, task->tid);
	emit_escaped(listing->out, ESCAPE_TEXT, &task->state, 1);
	buffer_putc(listing->out, ')');
}

static void end_stack(struct listing *listing, const struct stacks *stacks,
		      const struct stack *stack)
{
	const struct stack_frame *frames = stacks->frames.items + stack->first_frame;
	size_t depth = stack->depth;
	struct place places[UNWIND_MAX_FRAMES];

	for (size_t i = 0; i < depth; i++)
		place_find(listing->kernel, &frames[i], &places[i]);
	if (listing->json) {
		stack_emit_json(listing->out, places, depth);
	} else {
		buffer_putc(listing->out, '\n');
		stack_emit_text(listing->out, 4, places, depth);
	}
	end_item(listing);
}

/* The guest calls the CPU that it boots on 0, which after kexec or on RISC-V may be any vCPU. */
static void print_vcpu_stack(struct listing *listing, const struct stacks *stacks,
			     unsigned int vcpu)
{
	const struct stack *stack = &stacks->vcpus.items[vcpu];
	unsigned int cpu = stack->task.address ? stack->task.cpu : vcpu;
	struct buffer *out = listing->out;

	if (listing->json) {
		buffer_printf(out, "{\"type\":\"stack\",\"cpu\":%u,\"vcpu\":%u,\"pc\":", cpu, vcpu);
		emit_json_address(out, stack->pc);
		emit_member_bool(out, "user", stack->user);
		if (stack->nested)
			emit_member_bool(out, "nested", true);
		if (stack->offline)
			emit_member_bool(out, "offline", true);
	} else {
		buffer_printf(out, "vCPU %u", vcpu);
		if (cpu != vcpu)
			buffer_printf(out, ", the guest's CPU %u", cpu);
		if (stack->nested)
			buffer_puts(out, ", in a nested guest");
		if (stack->offline)
			buffer_puts(out, ", offline");
		buffer_puts(out, stack->user ? ", in user space: " : ": ");
	}
	if (stack->task.address)
		emit_stack_owner(listing, &stack->task);
	else if (!listing->json)
		buffer_puts(out, stack->nested ? "task unknown" : "no task");
	end_stack(listing, stacks, stack);
}

static void print_task_stack(struct listing *listing, const struct stack *stack)
{
	if (listing->json)
		buffer_puts(listing->out, "{\"type\":\"stack\"");
	emit_stack_owner(listing, &stack->task);
	end_stack(listing, &listing->stacks, stack);
}

static enum progress print_when_read(struct listing *listing, enum progress reading)
{
	if (reading != PROGRESS_DONE)
		return reading;
	listing->phase = PHASE_PRINT;
	return PROGRESS_MORE;
}

static enum progress advance_tasks(struct listing *listing)
{
	switch (listing->phase) {
	case PHASE_BEGIN:
		print_heading(listing, "    PID     TID    PPID    UID CPU S COMM");
		listing->walk = task_walk_open(listing->kernel, &listing->tasks);
		listing->phase = PHASE_READ;
		return listing->walk ? PROGRESS_MORE : PROGRESS_FAILED;
	case PHASE_READ:
		return print_when_read(listing, task_walk_step(listing->walk));
	default:
		if (listing->printed_tasks == listing->tasks.list.count)
			return PROGRESS_DONE;
		print_task(listing, &listing->tasks.list.items[listing->printed_tasks++]);
		return PROGRESS_MORE;
	}
}

/* The vCPUs are printed at once, so that a failure or an early end does not cost their stacks. */
static enum progress read_stacks(struct listing *listing)
{
	enum progress progress = stack_survey_step(listing->survey);

	while (listing->printed_vcpus < listing->stacks.vcpus.count)
		print_vcpu_stack(listing, &listing->stacks, listing->printed_vcpus++);
	return print_when_read(listing, progress);
}

static enum progress advance_stacks(struct listing *listing, enum stacks_scope scope)
{
	switch (listing->phase) {
	case PHASE_BEGIN:
		/* For the frames' names only: a broken list of modules must not cost the stacks. */
		modules_refresh(listing->kernel);
		listing->survey = stack_survey_open(listing->kernel, scope, &listing->stacks);
		listing->phase = PHASE_READ;
		return listing->survey ? PROGRESS_MORE : PROGRESS_FAILED;
	case PHASE_READ:
		return read_stacks(listing);
	default:
		if (listing->printed_tasks == listing->stacks.tasks.count)
			return PROGRESS_DONE;
		print_task_stack(listing, &listing->stacks.tasks.items[listing->printed_tasks++]);
		return PROGRESS_MORE;
	}
}

/* Does the least work that can be done. */
static enum progress advance(struct listing *listing)
{
	switch (listing->kind) {
	case LISTING_TASKS:
		return advance_tasks(listing);
	case LISTING_MODULES:
		return print_modules(listing) ? PROGRESS_FAILED : PROGRESS_DONE;
	case LISTING_LOG:
		return printk_pass_step(listing->kernel, &listing->log, print_log_record, listing);
	case LISTING_STACKS:
		return advance_stacks(listing, STACKS_OF_ALL);
	default:
		return advance_stacks(listing, STACKS_OF_VCPUS);
	}
}

struct listing *listing_open(struct kernel *kernel, enum listing_kind kind, enum style style,
			     struct buffer *out)
{
	struct listing *listing = allocate(1, sizeof(*listing));

	if (listing)
		*listing = (struct listing){ .kernel = kernel,
					     .kind = kind,
					     .out = out,
					     .json = style == STYLE_JSON,
					     .color = style == STYLE_COLOR };
	return listing;
}

enum progress listing_step(struct listing *listing)
{
	uint64_t deadline = now_ns() + STEP_NS;
	enum progress progress;

	do
		progress = advance(listing);
	while (progress == PROGRESS_MORE && now_ns() < deadline);
	return listing->out->failed ? error_set("out of memory") : progress;
}

void listing_close(struct listing *listing)
{
	if (!listing)
		return;
	task_walk_close(listing->walk);
	free(listing->tasks.list.items);
	stack_survey_close(listing->survey);
	stacks_free(&listing->stacks);
	free(listing);
}

int listing_print(struct kernel *kernel, enum listing_kind kind, enum style style,
		  struct buffer *out)
{
	struct listing *listing = listing_open(kernel, kind, style, out);
	enum progress progress = listing ? PROGRESS_MORE : PROGRESS_FAILED;

	while (progress > PROGRESS_DONE) {
		if (progress == PROGRESS_WAITING)
			sleep_ns(LISTING_WAIT_NS);
		progress = listing_step(listing);
	}
	listing_close(listing);
	return progress == PROGRESS_DONE ? 0 : -1;
}
