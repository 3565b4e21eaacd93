#include "vmm/run/aids.h"

#include <libgen.h>
#include <unistd.h>

#include "proto/probe.h"
#include "vmm/base/file.h"
#include "vmm/linux/kconfig.h"
#include "vmm/run/signals.h"

static unsigned int needs_of_patterns(const struct spec_list *patterns)
{
	unsigned int needs = 0;

	for (size_t i = 0; i < patterns->count; i++) {
		struct probe probe;

		if (!probe_parse(&probe, patterns->items[i], &(struct spec_problem){ 0 }))
			continue;
		needs |= NEED_CALLSITES | (probe.returns ? NEED_RETURNS : 0);
		if (probe.kind == PROBE_EVENT)
			needs |= NEED_EVENTS;
		else if (probe.kind == PROBE_SAMPLER)
			needs |= NEED_SAMPLES;
		else if (probe.kind == PROBE_WATCH)
			needs |= NEED_WATCHPOINTS;
		else if (probe.kind == PROBE_OFFSET || probe.kind == PROBE_LINE)
			needs |= NEED_KPROBES;
	}
	return needs;
}

static unsigned int needs_of(const struct options *options)
{
	unsigned int needs = options->list.functions.count || options->bpf ? NEED_CALLSITES : 0;

	if (machine_config_runs_init(&options->machine))
		needs |= NEED_PROGRAMS;
	if (options->machine.root || options->machine.share_count)
		needs |= NEED_FOLDERS | (options->machine.root ? NEED_ROOT : 0);
	if (options->dmesg || options_fail_on_log(options))
		needs |= NEED_LOG;
	for (size_t i = 0; i < options->tracers.list.count; i++) {
		const struct spec *spec = &options->tracers.list.items[i];

		needs |= needs_of_patterns(&spec->functions);
		needs |= spec->ret || spec->graph.count ? NEED_RETURNS : 0;
	}
	return needs;
}

static bool shows_lines(const struct options *options)
{
	bool lists = options->stacks;

	for (size_t i = 0; i < options->tracers.list.count; i++)
		lists |= !options->tracers.list.items[i].count &&
			 !options->tracers.list.items[i].hist;
	return lists;
}

static bool log_suffices(const struct options *options)
{
	if (options_inspect(options))
		return !options->list.functions.count && !options->triage && !options->ps &&
		       !options->lsmod && !options->stacks && !options->top;
	return machine_config_launches(&options->machine) && !options_may_trace(options) &&
	       !options_follow_reboots(options);
}

static bool is_cancelled(void *context)
{
	const struct aids *aids = context;

	return signals_ending() || (aids->deadline && now_ns() > aids->deadline);
}

/* The runner must be there before the sandbox is, and should have no copy of the guest's memory. */
static bool needs_runner(const struct machine_config *machine)
{
	return machine->kernel && machine->backend != MACHINE_QEMU &&
	       !access("/dev/kvm", R_OK | W_OK);
}

static int prepare_search(struct aids *aids, const struct options *options)
{
	struct debug_search *search = &aids->search;

	*search = (struct debug_search){
		.given = options->debuginfo.items,
		.given_count = options->debuginfo.count,
		.vmlinux = options->kernel.vmlinux,
		.vmlinux_is_certain = options->kernel.is_certain,
		.errands = { .is_cancelled = is_cancelled, .context = aids },
	};
	aids->kernel.debuginfo = search;
	for (size_t i = 0; i < search->given_count; i++)
		if (debug_search_check_path(search->given[i]))
			return -1;
	for (size_t i = 0; i < options->copies.count; i++)
		if (vector_push(&search->module_places, options->copies.items[i]))
			return -1;
	for (size_t i = 0; i < options->modules.count; i++)
		if (vector_push(&search->module_places, options->modules.items[i]))
			return -1;
	return needs_runner(&options->machine) ? errands_start(&search->errands) : 0;
}

static int check_config(const struct kernel_choice *kernel, unsigned int needs)
{
	AUTO_FREE char *vmlinux = kernel->vmlinux ? duplicate(kernel->vmlinux) : NULL;
	AUTO_FREE char *config = vmlinux ? path_join(dirname(vmlinux), ".config") : NULL;

	return config ? kconfig_check_launch(config, needs) : 0;
}

int aids_prepare(struct aids *aids, const struct options *options)
{
	aids->deadline = options->timeout ? now_ns() + options->timeout : 0;
	aids->kernel = (struct kernel_aids){
		.btf = options->btf,
		.needs = needs_of(options),
		.log_suffices = log_suffices(options),
		.wants_lines = shows_lines(options),
	};
	aids->kernel.wants_module_types =
		options_may_trace(options) || options->list.functions.count;
	if (check_config(&options->kernel, aids->kernel.needs))
		return -1;
	return options->no_debuginfo ? 0 : prepare_search(aids, options);
}

void aids_free(struct aids *aids)
{
	debug_search_free(&aids->search);
}
