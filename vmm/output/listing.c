#include "vmm/output/listing.h"

#include "vmm/base/error.h"
#include "vmm/linux/modules.h"
#include "vmm/linux/printk.h"
#include "vmm/linux/stacks.h"
#include "vmm/output/parts.h"
#include "vmm/output/text.h"

#define LEVEL_ERROR 3
#define LEVEL_WARNING 4

/* A NUL, which no item holds, ends each item in `out`. */
struct printer {
	struct kernel *kernel;
	struct buffer out;
	bool json;
	bool color;
};

static void end_item(struct printer *printer)
{
	buffer_puts(&printer->out, printer->json ? "}\n" : "\n");
	buffer_putc(&printer->out, '\0');
}

static void print_heading(struct printer *printer, const char *heading)
{
	if (printer->json)
		return;
	paint(&printer->out, printer->color, PAINT_BOLD);
	buffer_puts(&printer->out, heading);
	paint(&printer->out, printer->color, PAINT_OFF);
	end_item(printer);
}

static void emit_task_json(struct buffer *out, const struct task *task)
{
	emit_member_number(out, "pid", task->pid);
	emit_member_number(out, "tid", task->tid);
	emit_member_string(out, "comm", task->comm);
	emit_member_string(out, "state", (char[]){ task->state, '\0' });
}

static void print_task(struct printer *printer, const struct task *task)
{
	struct buffer *out = &printer->out;

	if (printer->json) {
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
	end_item(printer);
}

static int print_tasks(struct printer *printer)
{
	struct tasks tasks = { 0 };
	int result = tasks_read(printer->kernel, &tasks);

	print_heading(printer, "    PID     TID    PPID    UID CPU S COMM");
	for (size_t i = 0; !result && i < tasks.list.count; i++)
		print_task(printer, &tasks.list.items[i]);
	free(tasks.list.items);
	return result;
}

static void print_module(struct printer *printer, const struct module *module)
{
	/* As /proc/modules calls them. */
	static const char *const states[] = {
		[MODULE_LIVE] = "live",
		[MODULE_COMING] = "loading",
		[MODULE_GOING] = "unloading",
	};
	struct buffer *out = &printer->out;
	size_t start = out->size;

	if (printer->json) {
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
	end_item(printer);
}

static int print_modules(struct printer *printer)
{
	size_t count;

	if (modules_refresh(printer->kernel))
		return -1;

	const struct module *modules = modules_get(printer->kernel, &count);

	print_heading(printer, "MODULE                        SIZE  USED STATE     ADDRESS");
	for (size_t i = 0; i < count; i++)
		print_module(printer, &modules[i]);
	return 0;
}

/* Further lines of a record are indented, so that none can pass for a record of its own. */
static void emit_log_text(struct printer *printer, const struct printk_record *record)
{
	struct buffer *out = &printer->out;
	bool color = printer->color && record->level <= LEVEL_WARNING;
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
	struct printer *printer = context;
	struct buffer *out = &printer->out;

	if (printer->json) {
		buffer_puts(out, "{\"type\":\"log\",\"ts\":");
		emit_unsigned(out, record->ts);
		emit_member_number(out, "sequence", record->sequence);
		emit_member_number(out, "level", record->level);
		emit_member_number(out, "facility", record->facility);
		buffer_puts(out, ",\"message\":");
		render_string(out, STYLE_JSON, record->text, record->length);
	} else {
		emit_log_text(printer, record);
	}
	end_item(printer);
}

static void emit_stack_owner(struct printer *printer, const struct task *task)
{
	if (printer->json) {
		emit_task_json(&printer->out, task);
		return;
	}
	emit_name(&printer->out, ESCAPE_TEXT, task->comm);
	buffer_printf(&printer->out, " (pid %d, tid %d, state ", task->pid, task->tid);
	emit_escaped(&printer->out, ESCAPE_TEXT, &task->state, 1);
	buffer_putc(&printer->out, ')');
}

static void end_stack(struct printer *printer, const struct stacks *stacks,
		      const struct stack *stack)
{
	const struct stack_frame *frames = stacks->frames.items + stack->first_frame;
	size_t depth = stack->depth;
	struct place places[UNWIND_MAX_FRAMES];

	for (size_t i = 0; i < depth; i++)
		place_find(printer->kernel, &frames[i], &places[i]);
	if (printer->json) {
		stack_emit_json(&printer->out, places, depth);
	} else {
		buffer_putc(&printer->out, '\n');
		stack_emit_text(&printer->out, 4, places, depth);
	}
	end_item(printer);
}

/* The guest calls the CPU that it boots on 0, which after kexec or on RISC-V may be any vCPU. */
static void print_vcpu_stack(struct printer *printer, const struct stacks *stacks,
			     unsigned int vcpu)
{
	const struct stack *stack = &stacks->vcpus.items[vcpu];
	unsigned int cpu = stack->task.address ? stack->task.cpu : vcpu;
	struct buffer *out = &printer->out;

	if (printer->json) {
		buffer_printf(out, "{\"type\":\"stack\",\"cpu\":%u,\"vcpu\":%u,\"pc\":", cpu, vcpu);
		emit_json_address(out, stack->pc);
		emit_member_bool(out, "user", stack->user);
	} else {
		buffer_printf(out, "vCPU %u", vcpu);
		if (cpu != vcpu)
			buffer_printf(out, ", the guest's CPU %u", cpu);
		buffer_puts(out, stack->user ? ", in user space: " : ": ");
	}
	if (stack->task.address)
		emit_stack_owner(printer, &stack->task);
	else if (!printer->json)
		buffer_puts(out, "no task");
	end_stack(printer, stacks, stack);
}

static int print_stacks(struct printer *printer, bool of_tasks)
{
	struct stacks stacks = { 0 };

	/* For the frames' names only: a broken list of modules must not cost the stacks. */
	modules_refresh(printer->kernel);

	int result = of_tasks ? stacks_read_all(printer->kernel, &stacks) :
				stacks_read_vcpus(printer->kernel, &stacks);

	for (size_t i = 0; i < stacks.vcpus.count; i++)
		print_vcpu_stack(printer, &stacks, i);
	for (size_t i = 0; i < stacks.tasks.count; i++) {
		if (printer->json)
			buffer_puts(&printer->out, "{\"type\":\"stack\"");
		emit_stack_owner(printer, &stacks.tasks.items[i].task);
		end_stack(printer, &stacks, &stacks.tasks.items[i]);
	}
	stacks_free(&stacks);
	return result;
}

int listing_print(struct kernel *kernel, enum listing listing, enum style style,
		  const struct listing_sink *sink)
{
	struct printer printer = { .kernel = kernel,
				   .json = style == STYLE_JSON,
				   .color = style == STYLE_COLOR };
	int result;

	if (listing == LISTING_LOG)
		result = printk_read_all(kernel, print_log_record, &printer);
	else if (listing == LISTING_MODULES)
		result = print_modules(&printer);
	else if (listing == LISTING_TASKS)
		result = print_tasks(&printer);
	else
		result = print_stacks(&printer, listing == LISTING_STACKS);
	if (printer.out.failed)
		result = error_set("out of memory");
	for (size_t at = 0, size; !printer.out.failed && at < printer.out.size; at += size + 1) {
		size = strlen(printer.out.data + at);
		sink->item(sink->context, printer.out.data + at, size);
	}
	buffer_free(&printer.out);
	return result;
}
