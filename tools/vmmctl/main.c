/* vmmctl: the control socket by hand. vmm renders the text, so this only asks and prints. */
#include <stdio.h>

#include "tools/vmmctl/command.h"
#include "vmm/base/buffer.h"
#include "vmm/base/error.h"
#include "vmm/base/log.h"

static const char help[] =
	"vmmctl talks to a vmm that was started with --socket.\n"
	"\n"
	"  vmmctl --socket vm.sock trace --trace 'vfs_*' --if 'comm == \"cat\"'\n"
	"  vmmctl --socket vm.sock trace --trace vfs_read --hist duration --duration 10s\n"
	"  vmmctl --socket vm.sock read '*(unsigned long *)&jiffies'\n"
	"  vmmctl --socket vm.sock --json ps\n"
	"\n"
	"Commands:\n"
	"  status                 the guest's state, architecture and kernel\n"
	"  list [PATTERN]         functions that can be traced\n"
	"  trace --trace P ...    trace until Ctrl-C, with these flags of vmm --help:\n"
	"    --exclude P  --name NAME  --limit N  --via ring|hypercall  --ret  --stack\n"
	"    --graph P  --depth N  --if EXPR  --show EXPR  --count  --hist EXPR\n"
	"    --by EXPR  --override VALUE  --redirect FUNCTION  --handler FILE.so[:ARG]\n"
	"    A list can be @FILE, with an item on each line and # for comments.\n"
	"    --duration TIME      or until then\n"
	"    --on-full wait|drop  hold a launched guest when we are slow, or lose events\n"
	"    --rows N  --wall-clock  in text: the rows of a table; times of day\n"
	"    --keep               leave the tracer in vmm, print its id and return\n"
	"  tracers [ID]           the tracers and their counters, or one's table so far\n"
	"  detach ID              end a tracer and print its table and summary\n"
	"  callsites              the patched functions, their tracers and paths\n"
	"  bpf COMMAND [ARG...]   run a BPF tool of this host against the guest\n"
	"  triage                 one page on a slow, hung or dead guest\n"
	"  top                    a live screen, or elsewhere a frame each interval\n"
	"    --sort cpu|memory|time  --interval TIME  --duration TIME  --rows N\n"
	"  ps  lsmod  dmesg       the guest's tasks, modules and kernel log\n"
	"  stacks                 the kernel stack of each vCPU and task\n"
	"    --state STATES       for ps and stacks: only tasks in these, as D or D,R\n"
	"  read EXPR              a value in the guest kernel\n"
	"  dump                   write out the flight recorder\n"
	"  pause  resume          stop and start the guest\n"
	"  quit                   end vmm, and a guest that it launched\n"
	"\n"
	"Flags:\n"
	"  --socket PATH          or EXOTRACE_SOCKET in the environment\n"
	"  --format text|jsonl    --json is short for jsonl\n"
	"  --no-color  --help  --version\n"
	"\n"
	"Exit status: 0 done, 1 failed, 2 wrong usage; for bpf, the tool's.\n";

/* A command that has two forms has a row for each. */
static const struct form {
	const char *name;
	const char *method;
	const char *key; /* of its one operand, or NULL */
	bool silent;
} forms[] = {
	{ "status", "status", NULL, false },
	{ "list", "functions.list", NULL, false },
	{ "list", "functions.list", "pattern", false },
	{ "trace", NULL, NULL, false },
	{ "tracers", "tracer.list", NULL, false },
	{ "tracers", "tracer.read", "id", false },
	{ "detach", "tracer.detach", "id", false },
	{ "callsites", "callsites.list", NULL, false },
	{ "bpf", NULL, NULL, false },
	{ "top", NULL, NULL, false },
	{ "triage", "guest.triage", NULL, false },
	{ "ps", "guest.ps", NULL, false },
	{ "lsmod", "guest.lsmod", NULL, false },
	{ "dmesg", "guest.dmesg", NULL, false },
	{ "stacks", "guest.stacks", NULL, false },
	{ "read", "guest.read", "expr", false },
	{ "dump", "flight.dump", NULL, false },
	{ "pause", "vm.pause", NULL, true },
	{ "resume", "vm.resume", NULL, true },
	{ "quit", "quit", NULL, true },
};

static const struct form *find_form(const struct command *command)
{
	struct nearest nearest = { .wanted = command->name };
	const struct form *named = NULL;

	for (const struct form *form = forms; form < forms + ARRAY_SIZE(forms); form++) {
		nearest_offer(&nearest, form->name);
		if (strcmp(form->name, command->name) != 0)
			continue;
		if (command->operands.count == (form->key != NULL))
			return form;
		named = form;
	}
	if (!named)
		error_of(ERROR_USAGE, "unknown command '%s'%s; see --help", command->name,
			 nearest_text(&nearest));
	else if (named->key)
		error_of(ERROR_USAGE, "%s takes one %s; quote it if it has spaces or a *",
			 named->name, named->key);
	else
		error_of(ERROR_USAGE, "%s takes no argument", named->name);
	return NULL;
}

static int add_patterns(struct json_object *params, const char *operand)
{
	__attribute__((cleanup(spec_free))) struct spec spec = { 0 };
	AUTO_BUFFER joined = { 0 };

	if (flags_set(&spec, spec_fields, operand))
		return -1;
	for (size_t i = 0; i < spec.functions.count; i++)
		buffer_printf(&joined, "%s,", spec.functions.items[i]);
	if (joined.failed ||
	    json_object_object_add(params, "pattern",
				   json_object_new_string(buffer_text(&joined))) ||
	    json_object_object_add(params, "strict", json_object_new_boolean(true)))
		return error_set("out of memory");
	return 0;
}

static int add_operand(struct json_object *params, const struct form *form, const char *operand)
{
	uint64_t id;

	if (!strcmp(form->key, "pattern"))
		return add_patterns(params, operand);
	if (strcmp(form->key, "id") != 0)
		return json_object_object_add(params, form->key, json_object_new_string(operand));
	if (flags_number(form->name, operand, 1, UINT32_MAX, &id))
		return -1;
	return json_object_object_add(params, form->key, json_object_new_uint64(id));
}

static int ask(const struct command *command, const struct form *form,
	       struct connection *connection)
{
	struct json_object *params = form->silent ? NULL : command_params(command);
	const char *operand = form->key ? command->operands.items[0] : NULL;

	if (command_takes_view(command))
		command_add_view(command, params);
	if (operand && add_operand(params, form, operand)) {
		json_object_put(params);
		return -1;
	}

	struct json_object *result = connection_call(connection, form->method, params);

	if (!result)
		return -1;
	if (!form->silent)
		command_print(result);
	json_object_put(result);
	return 0;
}

/* Returns the exit status, or -1. */
static int obey(const struct command *command)
{
	if (command->help || command->version) {
		fputs(command->help ? help : "vmmctl (Exotrace) " EXOTRACE_VERSION "\n", stdout);
		return 0;
	}

	const struct form *form = find_form(command);
	struct connection connection = { 0 };

	if (!form)
		return -1;
	if (!command->socket)
		return error_of(ERROR_USAGE, "give --socket PATH, as vmm was given it");
	if (command->tool)
		return command_bpf(command);

	int result = connection_open(&connection, command->socket);

	if (!result && form->method)
		result = ask(command, form, &connection);
	else if (!result)
		result = (command_is(command, "top") ? command_top : command_trace)(command,
										    &connection);
	connection_close(&connection);
	return result;
}

int main(int count, char **arguments)
{
	struct command command = { 0 };
	int result = command_parse(&command, arguments + (count > 0)) ?: obey(&command);

	if (!result && (fflush(stdout) || ferror(stdout)))
		result = error_errno("cannot write standard output");
	command_free(&command);
	if (result >= 0)
		return result;
	log_line("%s", error_text());
	return error_kind() == ERROR_USAGE ? 2 : 1;
}
