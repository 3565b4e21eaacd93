#include "vmm/output/stack_lines.h"

#include "vmm/output/parts.h"
#include "vmm/output/task_lines.h"
#include "vmm/output/text.h"

#define INDENT 4
#define BRIEF_LINES 3

static const struct stack_frame *frames_of(const struct stacks *stacks, const struct stack *stack)
{
	return stacks->frames.items + stack->first_frame;
}

static int compare_stacks(const struct stacks *stacks, const struct stack *a, const struct stack *b)
{
	int order = order_of(a->task.state, b->task.state)	   ?:
			    order_of(a->holder.tid, b->holder.tid) ?:
								     order_of(a->depth, b->depth);

	for (size_t i = 0; i < a->depth && !order; i++)
		order = order_of(frames_of(stacks, a)[i].address, frames_of(stacks, b)[i].address);
	return order;
}

/* Equal stacks stay in the order of their tasks. */
static int compare_members(const void *first, const void *second, void *stacks)
{
	const struct stack *a = *(const struct stack *const *)first;
	const struct stack *b = *(const struct stack *const *)second;

	return compare_stacks(stacks, a, b) ?: (a > b) - (a < b);
}

static int compare_groups(const void *first, const void *second, void *context)
{
	const struct stack_groups *groups = context;
	const struct stack_group *a = first, *b = second;
	const struct stack *left = groups->members.items[a->first];
	const struct stack *right = groups->members.items[b->first];

	return order_of(right->task.state == 'D', left->task.state == 'D') ?:
		       order_of(b->count, a->count)			   ?:
		       (left > right) - (left < right);
}

static int add_member(struct stack_groups *groups, size_t index)
{
	const struct stack *const *members = groups->members.items;
	int64_t blocked = members[index]->blocked_ns;

	if ((!index || compare_stacks(groups->stacks, members[index - 1], members[index])) &&
	    vector_push(&groups->list, (struct stack_group){ index, 0, -1, -1, 0 }))
		return -1;

	struct stack_group *group = &groups->list.items[groups->list.count - 1];

	group->count++;
	group->untimed += blocked < 0;
	group->longest_ns = MAX(group->longest_ns, blocked);
	if (blocked >= 0 && (group->shortest_ns < 0 || blocked < group->shortest_ns))
		group->shortest_ns = blocked;
	return 0;
}

static void number_groups(struct stack_groups *groups)
{
	qsort_r(groups->list.items, groups->list.count, sizeof(struct stack_group), compare_groups,
		groups);
	for (size_t i = 0; i < groups->list.count; i++) {
		const struct stack_group *group = &groups->list.items[i];

		for (size_t j = group->first; j < group->first + group->count; j++)
			groups->numbers
				.items[groups->members.items[j] - groups->stacks->tasks.items] =
				i + 1;
	}
}

int stack_groups_find(const struct kernel *kernel, const struct stacks *stacks,
		      struct stack_groups *out)
{
	size_t count = stacks->tasks.count;

	out->kernel = kernel;
	out->stacks = stacks;
	if (!count)
		return 0;
	if (vector_reserve(&out->members, count) || vector_reserve(&out->numbers, count))
		return -1;
	for (size_t i = 0; i < count; i++)
		out->members.items[i] = &stacks->tasks.items[i];
	qsort_r((void *)out->members.items, count, sizeof(*out->members.items), compare_members,
		(void *)stacks);
	for (size_t i = 0; i < count; i++) {
		if (add_member(out, i))
			return -1;
	}
	number_groups(out);
	return 0;
}

void stack_groups_free(struct stack_groups *groups)
{
	free(groups->list.items);
	free((void *)groups->members.items);
	free(groups->numbers.items);
}

/* Every task that sleeps begins with these. */
static bool is_scheduler(const struct place *place)
{
	static const char *const names[] = { "__switch_to", "__schedule", "schedule" };

	for (size_t i = 0; place->name && i < ARRAY_SIZE(names); i++) {
		if (!strcmp(place->name, names[i]))
			return true;
	}
	return false;
}

/* Several names to a line, as "inner < caller < its caller". */
static void write_chain(struct sheet *sheet, const struct place *places, size_t depth)
{
	struct buffer *out = sheet->out;
	size_t at = 0;

	while (at + 1 < depth && is_scheduler(&places[at]))
		at++;
	for (size_t line = 0; line < BRIEF_LINES && at < depth; line++) {
		sheet_begin(sheet, NULL);
		emit_repeat(out, ' ', INDENT);
		for (size_t first = at; at < depth; at++) {
			size_t start = out->size;

			buffer_puts(out, at > first ? " < " : (line ? "< " : ""));
			place_emit(out, ESCAPE_TEXT, &places[at]);
			module_emit_text(out, places[at].module);
			if (at > first && text_width(out, sheet->line_start) + 2 > sheet->columns) {
				out->size = start;
				break;
			}
		}
		buffer_puts(out, line + 1 == BRIEF_LINES && at < depth ? " +" : "");
		sheet_end(sheet);
	}
}

void stack_lines_frames(struct sheet *sheet, const struct kernel *kernel,
			const struct stacks *stacks, const struct stack *stack, bool brief)
{
	struct place places[UNWIND_MAX_FRAMES];
	size_t depth = stack->depth;

	for (size_t i = 0; i < depth; i++)
		place_find(kernel, &frames_of(stacks, stack)[i], &places[i]);
	if (sheet->json)
		stack_emit_json(sheet->out, places, depth);
	else if (brief)
		write_chain(sheet, places, depth);
	else
		stack_emit_text(sheet->out, INDENT, places, depth);
}

static void emit_owner(struct buffer *out, const struct task *task)
{
	emit_name(out, ESCAPE_TEXT, task->comm);
	buffer_printf(out, " (pid %d, tid %d, state %c)", task->pid, task->tid, task->state);
}

static void emit_blocked(struct buffer *out, const struct stack_group *group, char state)
{
	if (group->longest_ns < 0)
		return;
	buffer_puts(out, state == 'D' ? ", blocked for " : ", for ");
	if (group->longest_ns - group->shortest_ns >= (int64_t)(10 * NS_PER_MS)) {
		emit_span(out, group->shortest_ns);
		buffer_puts(out, " to ");
	}
	emit_span(out, group->longest_ns);
	if (group->untimed)
		buffer_printf(out, " (%zu for an unknown time)", group->untimed);
}

static void emit_holder(struct buffer *out, const struct lock_holder *holder)
{
	if (!holder->tid)
		return;
	buffer_puts(out, ", by a lock of ");
	emit_name(out, ESCAPE_TEXT, holder->comm);
	buffer_printf(out, " %d", holder->tid);
}

/* As "dd 120, 121, sync 130". */
static void write_members(struct sheet *sheet, const struct stack *const *members, size_t count,
			  bool brief)
{
	struct buffer *out = sheet->out;

	for (size_t at = 0; at < count && (!brief || !at);) {
		sheet_begin(sheet, NULL);
		buffer_putc(out, ' ');
		for (size_t first = at; at < count; at++) {
			const struct task *task = &members[at]->task;
			size_t start = out->size;

			buffer_putc(out, ' ');
			if (at == first || strcmp(task->comm, members[at - 1]->task.comm) != 0) {
				emit_name(out, ESCAPE_TEXT, task->comm);
				buffer_putc(out, ' ');
			}
			buffer_printf(out, "%d%s", task->tid, at + 1 < count ? "," : "");
			if (at > first && text_width(out, sheet->line_start) + 2 > sheet->columns) {
				out->size = start;
				break;
			}
		}
		buffer_puts(out, brief && at < count ? " +" : "");
		sheet_end(sheet);
	}
}

void stack_lines_group(struct sheet *sheet, const struct stack_groups *groups, size_t index,
		       bool brief)
{
	const struct stack_group *group = &groups->list.items[index];
	const struct stack *const *members = groups->members.items + group->first;
	const struct task *first = &members[0]->task;

	sheet_begin(sheet, NULL);
	if (group->count == 1)
		emit_owner(sheet->out, first);
	else
		buffer_printf(sheet->out, "%zu tasks in state %c", group->count, first->state);
	emit_blocked(sheet->out, group, first->state);
	emit_holder(sheet->out, &members[0]->holder);
	sheet_end(sheet);
	if (group->count > 1)
		write_members(sheet, members, group->count, brief);
	stack_lines_frames(sheet, groups->kernel, groups->stacks, members[0], brief);
	buffer_puts(sheet->out, brief ? "" : "\n");
}

void stack_lines_task(struct sheet *sheet, const struct stack_groups *groups,
		      const struct stack *stack)
{
	sheet_begin_object(sheet, "stack");
	task_emit_json(sheet->out, &stack->task);
	emit_member_number(sheet->out, "group",
			   groups->numbers.items[stack - groups->stacks->tasks.items]);
	if (stack->task.state != 'R')
		emit_member_known(sheet->out, "blocked_ns", stack->blocked_ns);
	if (stack->holder.tid)
		emit_member_number(sheet->out, "lock_holder", stack->holder.tid);
	stack_lines_frames(sheet, groups->kernel, groups->stacks, stack, false);
	sheet_end(sheet);
}

static void emit_vcpu_json(struct buffer *out, const struct stack *stack, unsigned int vcpu,
			   unsigned int cpu)
{
	buffer_printf(out, "{\"type\":\"stack\",\"cpu\":%u,\"vcpu\":%u,\"pc\":", cpu, vcpu);
	emit_json_address(out, stack->pc);
	emit_member_bool(out, "user", stack->user);
	if (stack->nested)
		emit_member_bool(out, "nested", true);
	if (stack->offline)
		emit_member_bool(out, "offline", true);
	if (stack->task.address)
		task_emit_json(out, &stack->task);
}

static void emit_vcpu_text(struct buffer *out, const struct stack *stack, unsigned int vcpu,
			   unsigned int cpu)
{
	buffer_printf(out, "vCPU %u", vcpu);
	if (cpu != vcpu)
		buffer_printf(out, ", the guest's CPU %u", cpu);
	if (stack->nested)
		buffer_puts(out, ", in a nested guest");
	if (stack->offline)
		buffer_puts(out, ", offline");
	buffer_puts(out, stack->user ? ", in user space: " : ": ");
	if (stack->task.address)
		emit_owner(out, &stack->task);
	else
		buffer_puts(out, stack->nested ? "task unknown" : "no task");
	buffer_putc(out, '\n');
}

/* The guest calls the CPU that it boots on 0, which after kexec or on RISC-V may be any vCPU. */
void stack_lines_vcpu(struct sheet *sheet, const struct kernel *kernel, const struct stacks *stacks,
		      unsigned int vcpu)
{
	const struct stack *stack = &stacks->vcpus.items[vcpu];
	unsigned int cpu = stack->task.address ? stack->task.cpu : vcpu;

	(sheet->json ? emit_vcpu_json : emit_vcpu_text)(sheet->out, stack, vcpu, cpu);
	stack_lines_frames(sheet, kernel, stacks, stack, false);
	buffer_puts(sheet->out, sheet->json ? "}\n" : "\n");
}
