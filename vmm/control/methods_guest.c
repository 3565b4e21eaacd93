#include "vmm/control/methods_guest.h"

#include <inttypes.h>

#include "vmm/base/error.h"
#include "vmm/client/link.h"
#include "vmm/expr/expr.h"

#define SCRATCH_SIZE (4UL * VALUE_MAX_OBJECT)

static const char *state_of(const struct served *served)
{
	struct machine_status status;

	machine_status(served->target->machine, &status);
	if (status.state == MACHINE_ABSENT)
		return "absent";
	if (!served->kernel)
		return "booting";
	if (served->panicked)
		return "panicked";
	return status.held || engine_at_gate(served->engine) ? "paused" : "running";
}

int method_status(struct invocation *call)
{
	const struct served *served = call->served;
	const struct machine *machine = served->target->machine;
	const char *arch = machine->arch ? machine->arch->name : "unknown";
	bool json = call->style == STYLE_JSON;

	if (json)
		buffer_printf(
			&call->result,
			"{\"protocol\":%d,\"state\":\"%s\",\"arch\":\"%s\",\"backend\":\"%s\","
			"\"launched\":%s,\"cpus\":%u,\"kernel\":",
			PROTOCOL_VERSION, state_of(served), arch, machine->backend,
			machine->launched ? "true" : "false", machine->cpus);
	else
		buffer_printf(&call->result,
			      "state    %s\narch     %s\nbackend  %s, %s\ncpus     %u\nkernel   ",
			      state_of(served), arch, machine->backend,
			      machine->launched ? "launched" : "attached", machine->cpus);
	if (served->kernel)
		invocation_string(call, kernel_release(served->kernel));
	else
		buffer_puts(&call->result, json ? "null" : "not found yet");
	buffer_putc(&call->result, json ? '}' : '\n');
	return 0;
}

static void add_type(struct invocation *call, const struct value *value)
{
	AUTO_BUFFER name = { 0 };

	if (value->type.btf)
		type_declare(&name, value->type, "");
	else if (value->kind == VALUE_STRING)
		buffer_puts(&name, "char *");
	else if (value->kind == VALUE_POINTER)
		buffer_puts(&name, "void *");
	else if (value->kind == VALUE_BOOL)
		buffer_puts(&name, "bool");
	else
		buffer_printf(&name, "%s%s", value->kind == VALUE_UNSIGNED ? "unsigned " : "",
			      value->size > sizeof(int) ? "long" : "int");
	invocation_string(call, buffer_text(&name));
}

static int evaluate(struct invocation *call, const struct kernel *kernel,
		    const struct expr_program *program)
{
	AUTO_FREE char *bytes = allocate(1, SCRATCH_SIZE);
	struct expr_scratch scratch = { .bytes = bytes, .size = SCRATCH_SIZE };
	bool json = call->style == STYLE_JSON;
	struct value value;

	if (!bytes)
		return -1;
	expr_evaluate(program, &(struct call){ 0 }, &scratch, &value);
	if (value.kind == VALUE_ERROR)
		return error_set("%.*s", (int)value.size, (const char *)value.bytes);
	buffer_puts(&call->result, json ? "{\"type\":" : "(");
	add_type(call, &value);
	buffer_puts(&call->result, json ? ",\"value\":" : ") ");
	render_value(&call->result, call->style, kernel, &value);
	buffer_putc(&call->result, json ? '}' : '\n');
	return 0;
}

int method_guest_read(struct invocation *call)
{
	struct json_object *text;

	if (invocation_param(call, "expr", json_type_string, true, &text))
		return -1;

	const struct kernel *kernel = invocation_kernel(call);
	struct expr *expr = kernel ? expr_parse(json_object_get_string(text)) : NULL;

	if (!expr)
		return -1;

	struct expr_program *program = expr_bind(expr, kernel, NULL);
	int result = program ? evaluate(call, kernel, program) : -1;

	if (program)
		expr_program_free(program);
	expr_free(expr);
	return result;
}

int method_flight_dump(struct invocation *call)
{
	engine_flush(call->served->engine);

	int64_t events = outputs_dump(call->served->outputs);

	if (events < 0 || outputs_flush(call->served->outputs))
		return -1;
	if (call->style == STYLE_JSON)
		buffer_printf(&call->result, "{\"events\":%" PRId64 "}", events);
	else
		buffer_printf(&call->result, "wrote %" PRId64 " events\n", events);
	return 0;
}

int method_bpf_open(struct invocation *call)
{
	struct client *client = call->client;
	struct json_object *version;

	if (invocation_param(call, "version", json_type_int, true, &version))
		return -1;
	if (json_object_get_int64(version) != LINK_VERSION)
		return error_of(
			ERROR_UNSUPPORTED,
			"the vmm that has the guest is of another release, " EXOTRACE_VERSION
			": restart it, or use the vmmctl that came with it");
	if (client->subscription.scope || client->claims.count)
		return error_of(ERROR_USAGE, "bpf.open needs a connection of its own");
	if (toolbox_check(call->served->toolbox))
		return -1;
	client->is_launcher = true;
	return 0;
}

int method_vm_pause(struct invocation *call)
{
	struct served *served = call->served;
	struct machine_status status;

	machine_status(served->target->machine, &status);
	if (status.held || engine_at_gate(served->engine))
		return 0;
	if (machine_hold(served->target->machine, true))
		return -1;
	served->holding = true;
	return 0;
}

int method_vm_resume(struct invocation *call)
{
	struct served *served = call->served;
	struct machine_status status;

	machine_status(served->target->machine, &status);
	if (status.held && machine_hold(served->target->machine, false))
		return -1;
	served->holding = false;
	return engine_release(served->engine);
}

int method_quit(struct invocation *call)
{
	call->served->quit = true;
	return 0;
}
