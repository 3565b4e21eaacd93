/* What is wrong with a command line as a whole, found before a guest is started or touched. */
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/run/options.h"
#include "vmm/trace/tracer_check.h"

static int check_guest(const struct options *options)
{
	const struct machine_config *machine = &options->machine;
	bool launches = machine_config_launches(machine);
	int ways = launches + !!machine->qmp + !!machine->domain + !!machine->dump;

	if (!ways)
		return error_of(
			ERROR_USAGE,
			"name a guest: --kernel FILE or --disk FILE launches one, --qmp SOCKET or --domain NAME attaches to one; see --help");
	if (ways > 1)
		return error_of(ERROR_USAGE,
				"give only one of --kernel, --qmp, --domain and --dump");
	if (machine->connect && !machine->domain)
		return error_of(ERROR_USAGE, "--connect needs --domain");
	if (!machine->kernel && (machine->initrd || machine->append || machine->exec))
		return error_of(
			ERROR_USAGE,
			"--initrd, --append and --exec need --kernel: a disk's boot loader makes its own choices");
	if (machine->kernel && machine->firmware)
		return error_of(ERROR_USAGE,
				"--firmware is for a --disk that boots without --kernel");
	if (launches && options->cleanup)
		return error_of(ERROR_USAGE,
				"--cleanup is for a running guest: give --qmp or --domain");
	if (options->wait && !machine->qmp && !machine->domain)
		return error_of(
			ERROR_USAGE,
			"--wait is for a guest that someone else starts: give --qmp or --domain");
	if (!launches && options->console && strcmp(options->console, "none") != 0)
		return error_of(
			ERROR_USAGE,
			"--console is for a guest that is launched with --kernel or --disk");
	if (options->paused && !options->socket)
		return error_of(
			ERROR_USAGE,
			"--paused needs --socket or --gdb, or nothing could resume the guest");
	if (machine->gdb && options_follow_reboots(options))
		return error_of(ERROR_USAGE,
				"--gdb lasts for one boot: leave out --on-reboot continue");
	return 0;
}

static int check_program(const struct options *options)
{
	const struct machine_config *machine = &options->machine;
	const char *console = options->console ?: "stdio";

	if (machine->root && !machine->kernel)
		return error_of(ERROR_USAGE, "--root needs --kernel");
	if (machine->root && !machine->exec && !options_inspect(options) &&
	    strcmp(console, "stdio") != 0 && strcmp(console, "-") != 0)
		return error_of(ERROR_USAGE,
				"--root gives a shell, which needs --console stdio: or add --exec");
	if (machine_config_runs_init(machine))
		return 0;
	if (machine->copy_count)
		return error_of(ERROR_USAGE, "--copy needs --exec or --root");
	if (machine->share_count || machine->module_count)
		return error_of(ERROR_USAGE, "%s needs --exec, or --root DIR for a shell",
				machine->share_count ? "--share" : "--modules");
	return 0;
}

/* A flag that only a run that traces or serves has a use for, or NULL. */
static const char *lasting_flag(const struct options *options)
{
	const struct {
		const char *name;
		bool given;
	} flags[] = {
		{ "--trace", options->tracers.list.count },
		{ "--bpf", options->bpf },
		{ "--socket", options->socket },
		{ "--gdb", options->machine.gdb },
		{ "--wait", options->wait && !options->top },
		{ "--duration", options->duration && !options->top },
		{ "--flight", options->flight },
		{ "--interval", options->interval && !options->top && !options->triage },
		{ "--fail-on", options->fail_on },
		{ "--fail-on-log", options->fail_on_log.count },
	};

	for (size_t i = 0; i < ARRAY_SIZE(flags); i++)
		if (flags[i].given)
			return flags[i].name;
	return NULL;
}

static int check_job(const struct options *options)
{
	const char *lasting = lasting_flag(options);

	if (options->ignore_log.count && !options_fail_on_log(options))
		return error_of(ERROR_USAGE, "--ignore-log needs --fail-on or --fail-on-log");
	if (options->cleanup && (lasting || options_inspect(options)))
		return error_of(ERROR_USAGE, "--cleanup does nothing else: run it by itself");
	if (options->machine.dump &&
	    (options->tracers.list.count || options->bpf || options->paused ||
	     options_fail_on_log(options) || (!options_inspect(options) && !options->socket)))
		return error_of(
			ERROR_USAGE,
			"a --dump can only be read: give --triage, --top, --ps, --stacks, --dmesg, --lsmod, --list or --socket");
	if (options->view.states && !options->stacks && !options->ps)
		return error_of(ERROR_USAGE, "--state needs --stacks or --ps");
	if (options->has_order && !options->top)
		return error_of(ERROR_USAGE, "--sort needs --top");
	if (!options_inspect(options))
		return 0;
	if (options->top && options_lists(options))
		return error_of(ERROR_USAGE, "--top shows nothing else: run it by itself");
	if (options->top && lasting)
		return error_of(
			ERROR_USAGE,
			"--top cannot go with %s: run it in a second vmm, or as vmmctl top through a --socket",
			lasting);
	if (lasting)
		return error_of(
			ERROR_USAGE,
			"--list, --triage, --ps, --lsmod, --dmesg and --stacks print and leave, so they cannot go with %s",
			lasting);
	if (options->outputs.count > 1)
		return error_of(ERROR_USAGE, "a listing goes to one output: give -o once");
	return 0;
}

static int check_formats(const struct options *options)
{
	size_t paired = 0;

	for (size_t i = 0; i < options->outputs.count; i++)
		paired += options->outputs.items[i].format != NULL;
	if (options->format_count > 1 && paired != options->format_count)
		return error_of(
			ERROR_USAGE,
			"--format is given twice; put each after the -o that it belongs to");
	return 0;
}

static int check_tracers(const struct options *options)
{
	size_t handlers = 0;

	for (size_t i = 0; i < options->tracers.list.count; i++) {
		const struct spec *spec = &options->tracers.list.items[i];

		handlers += spec->handler != NULL;
		if (tracer_check(spec, options->allow_writes))
			return error_of(ERROR_USAGE, "%s", error_text());
	}
	if (options->handlers.count > handlers && !options->socket)
		return error_of(ERROR_USAGE,
				"--handler belongs to a tracer: put it after a --trace");
	for (size_t i = 0; i < options->handlers.count; i++) {
		const char *handler = options->handlers.items[i];
		AUTO_FREE char *file = tracer_handler_file(handler);

		if (!file || access(file, R_OK))
			return error_errno("cannot read the handler %s", file ? file : handler);
	}
	if (options->btf && access(options->btf, R_OK))
		return error_errno("cannot read --btf %s", options->btf);
	return 0;
}

static bool same_file(const char *first, const char *second)
{
	struct stat a, b;

	if (!first || !second)
		return false;
	if (stat(first, &a) || stat(second, &b))
		return !strcmp(first, second);
	return a.st_dev == b.st_dev && a.st_ino == b.st_ino &&
	       (S_ISREG(a.st_mode) || S_ISBLK(a.st_mode));
}

static int check_not_an_input(const struct options *options, const char *flag, const char *path)
{
	const struct machine_config *machine = &options->machine;
	const char *exec = machine->exec ? machine->exec : "";
	char program[PATH_MAX];

	snprintf(program, sizeof(program), "%.*s", (int)strcspn(exec, " "), exec);

	bool input = same_file(path, machine->kernel) || same_file(path, machine->initrd) ||
		     same_file(path, options->btf) || same_file(path, program) ||
		     same_file(path, machine->dump) || same_file(path, options->kernel.vmlinux);

	for (size_t i = 0; i < options->debuginfo.count; i++)
		input |= same_file(path, options->debuginfo.items[i]);
	for (size_t i = 0; i < machine->disk_count; i++)
		input |= same_file(path, machine->disks[i].path);
	for (size_t i = 0; i < machine->copy_count; i++)
		input |= same_file(path, machine->copies[i]);
	if (input)
		return error_of(ERROR_USAGE, "%s %s would overwrite one of the guest's own files",
				flag, path);
	return 0;
}

static int check_files(const struct options *options)
{
	const char *console = options->console;

	if (check_not_an_input(options, "--console", console))
		return -1;
	if (same_file(options->machine.gdb, options->socket))
		return error_of(ERROR_USAGE, "--gdb and --socket need a path each");
	for (size_t i = 0; i < options->outputs.count; i++) {
		const char *path = options->outputs.items[i].path;

		if (check_not_an_input(options, "-o", path))
			return -1;
		if (same_file(path, options->flags_file))
			return error_of(ERROR_USAGE, "-o %s would overwrite the --flags", path);
		if (same_file(path, console) || same_file(path, options->socket))
			return error_of(ERROR_USAGE, "-o %s is also the console or the socket",
					path);
	}
	return 0;
}

static int check_guests(const struct options *options)
{
	const char *flag = options->tracers.list.count ? "--trace" : options->guests_flag;

	if (flag)
		return error_of(ERROR_USAGE,
				"--guests lists all guests and leaves, so it cannot go with %s",
				flag);
	if (options->outputs.count > 1)
		return error_of(ERROR_USAGE, "a listing goes to one output: give -o once");
	return check_formats(options);
}

int options_check(const struct options *options)
{
	if (options->guests)
		return check_guests(options);
	if (check_guest(options) || check_program(options) || check_job(options) ||
	    check_formats(options) || check_tracers(options))
		return -1;
	return check_files(options);
}
