#include "vmm/output/listing.h"

#include "vmm/base/error.h"
#include "vmm/linux/modules.h"
#include "vmm/linux/printk.h"
#include "vmm/output/parts.h"
#include "vmm/output/text.h"

#define LEVEL_ERROR 3
#define LEVEL_WARNING 4

#define MOST_LOOKS 50

/* Items are collected while the guest stands still. A NUL, which no item holds, ends each. */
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

static int print_each_task(struct printer *printer,
			   void (*print)(struct printer *printer, const struct task *task))
{
	struct tasks tasks = { 0 };
	int result = tasks_read(printer->kernel, &tasks);

	for (size_t i = 0; !result && i < tasks.list.count; i++)
		print(printer, &tasks.list.items[i]);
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

static void end_stack(struct printer *printer, const struct stack_frame *frames, size_t depth)
{
	struct place places[UNWIND_MAX_FRAMES];

	for (size_t i = 0; i < depth; i++)
		place_find(printer->kernel, frames[i].address, frames[i].is_return, &places[i]);
	if (printer->json) {
		stack_emit_json(&printer->out, places, depth);
	} else {
		buffer_putc(&printer->out, '\n');
		stack_emit_text(&printer->out, 4, places, depth);
	}
	end_item(printer);
}

/* The guest calls the CPU that it boots on 0, which after kexec or on RISC-V may be any vCPU. */
static int print_vcpu_stack(struct printer *printer, unsigned int vcpu)
{
	struct vcpu_registers registers;
	struct stack_frame frames[UNWIND_MAX_FRAMES];
	gva_t address;
	struct task task;

	if (machine_registers(kernel_machine(printer->kernel), vcpu, &registers))
		return -1;

	bool has_task = !task_of_vcpu(printer->kernel, &registers, &address) &&
			!task_read(printer->kernel, address, &task);
	unsigned int cpu = has_task ? task.cpu : vcpu;

	if (printer->json) {
		buffer_printf(&printer->out,
			      "{\"type\":\"stack\",\"cpu\":%u,\"vcpu\":%u,\"pc\":", cpu, vcpu);
		emit_json_address(&printer->out, registers.pc);
		emit_member_bool(&printer->out, "user", registers.user);
	} else {
		buffer_printf(&printer->out, "vCPU %u", vcpu);
		if (cpu != vcpu)
			buffer_printf(&printer->out, ", the guest's CPU %u", cpu);
		buffer_puts(&printer->out, registers.user ? ", in user space: " : ": ");
	}
	if (has_task)
		emit_stack_owner(printer, &task);
	else if (!printer->json)
		buffer_puts(&printer->out, "no task");
	end_stack(printer, frames, unwind_vcpu(printer->kernel, &registers, frames));
	return 0;
}

static void print_task_stack(struct printer *printer, const struct task *task)
{
	struct stack_frame frames[UNWIND_MAX_FRAMES];

	/* Its vCPU has shown it already, and what it saved at its last switch is out of date. */
	if (task->on_cpu)
		return;
	if (printer->json)
		buffer_puts(&printer->out, "{\"type\":\"stack\"");
	emit_stack_owner(printer, task);
	end_stack(printer, frames, unwind_task(printer->kernel, task, frames));
}

static int print_stacks(struct printer *printer, bool of_tasks)
{
	/* For the frames' names only: a broken list of modules must not cost the stacks. */
	modules_refresh(printer->kernel);
	for (unsigned int cpu = 0; cpu < kernel_machine(printer->kernel)->cpus; cpu++)
		if (print_vcpu_stack(printer, cpu))
			return -1;
	return of_tasks ? print_each_task(printer, print_task_stack) : 0;
}

static bool is_worth_another_look(const struct kernel *kernel)
{
	struct machine *machine = kernel_machine(kernel);
	struct vcpu_registers registers;
	struct machine_status status;

	if (!unwind_depends_on_timing(kernel))
		return false;
	machine_status(machine, &status);
	for (unsigned int vcpu = 0; !status.held && vcpu < machine->cpus; vcpu++)
		if (!machine_registers(machine, vcpu, &registers) &&
		    unwind_is_badly_timed(kernel, &registers))
			return true;
	return false;
}

static int pause_for_stacks(const struct kernel *kernel)
{
	struct machine *machine = kernel_machine(kernel);

	for (int looks = 1;; looks++) {
		if (machine_pause(machine))
			return -1;
		if (looks == MOST_LOOKS || !is_worth_another_look(kernel))
			return 0;
		if (machine_resume(machine))
			return -1;
		sleep_ns(NS_PER_MS);
	}
}

static int print_paused(struct printer *printer, enum listing listing)
{
	struct machine *machine = kernel_machine(printer->kernel);
	int result;

	if (listing == LISTING_TASKS ? machine_pause(machine) : pause_for_stacks(printer->kernel))
		return -1;
	if (listing == LISTING_TASKS) {
		print_heading(printer, "    PID     TID    PPID    UID CPU S COMM");
		result = print_each_task(printer, print_task);
	} else {
		result = print_stacks(printer, listing == LISTING_STACKS);
	}
	return machine_resume(machine) ? -1 : result;
}

int listing_print(struct kernel *kernel, enum listing listing, enum style style,
		  const struct listing_sink *sink)
{
	struct printer printer = { .kernel = kernel,
				   .json = style == STYLE_JSON,
				   .color = style == STYLE_COLOR };
	uint64_t sequence = 0;
	int result;

	if (listing == LISTING_LOG)
		result = printk_read(kernel, &sequence, print_log_record, &printer);
	else if (listing == LISTING_MODULES)
		result = print_modules(&printer);
	else
		result = print_paused(&printer, listing);
	if (printer.out.failed)
		result = error_set("out of memory");
	for (size_t at = 0, size; !printer.out.failed && at < printer.out.size; at += size + 1) {
		size = strlen(printer.out.data + at);
		sink->item(sink->context, printer.out.data + at, size);
	}
	buffer_free(&printer.out);
	return result;
}
