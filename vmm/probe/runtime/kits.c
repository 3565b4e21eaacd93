#include "vmm/probe/runtime/kits.h"

#include "vmm/base/error.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/tracepoints.h"
#include "vmm/linux/unwinder.h"

#define CREATE_COUNTER "perf_event_create_kernel_counter"
#define RELEASE_COUNTER "perf_event_release_kernel"

/* Gathers facts, and keeps the name of the first that is missing. */
struct search {
	const struct runtime *runtime;
	const char *missing;
};

static gva_t function(struct search *search, const char *name, const char *other_name)
{
	gva_t address = runtime_function(search->runtime, name, other_name, NULL);

	if (!address && !search->missing)
		search->missing = name;
	return address;
}

static uint32_t offset(struct search *search, const char *name, const char *member)
{
	struct field field = field_find(search->runtime->kernel, name, member);

	if (!field.size && !search->missing)
		search->missing = member;
	return field.offset;
}

static uint32_t enumerator(struct search *search, const char *type_name, const char *name)
{
	struct type type;
	int64_t value = 0;

	if ((!type_find(search->runtime->kernel, type_name, &type) ||
	     !enumerator_of(type, name, &value)) &&
	    !search->missing)
		search->missing = name;
	return value;
}

static void expect(struct search *search, bool holds, const char *what)
{
	if (!holds && !search->missing)
		search->missing = what;
}

static int conclude(const struct search *search, const char *options)
{
	if (!search->missing)
		return 0;
	return error_of(ERROR_UNSUPPORTED, "this kernel has no %s that vmm knows; it needs %s",
			search->missing, options);
}

static void find_for_probes(struct search *search, struct exo_probe_kit *kit)
{
	kit->stub = runtime_entry_stub(search->runtime, EXO_STUB_TRACEPOINT);
	kit->add_probe = function(search, "tracepoint_probe_register", NULL);
	kit->remove_probe = function(search, "tracepoint_probe_unregister", NULL);
	kit->tracepoint_probes = offset(search, "tracepoint", "funcs");
	kit->probe_size = struct_size(search->runtime->kernel, "tracepoint_func");
	expect(search,
	       offset(search, "tracepoint_func", "func") == 0 &&
		       offset(search, "tracepoint_func", "data") == sizeof(gva_t),
	       "struct tracepoint_func");
}

static void expect_notifier(struct search *search)
{
	expect(search,
	       offset(search, "notifier_block", "notifier_call") == 0 &&
		       struct_size(search->runtime->kernel, "notifier_block") <=
			       sizeof(((struct exo_holdings *)0)->notifier),
	       "struct notifier_block");
}

static void find_for_modules(struct search *search, struct exo_probe_kit *kit)
{
	const struct kernel *kernel = search->runtime->kernel;

	kit->add_notifier = function(search, "register_tracepoint_module_notifier", NULL);
	kit->remove_notifier = function(search, "unregister_tracepoint_module_notifier", NULL);
	kit->noted_module = offset(search, "tp_module", "mod");
	kit->module_table = offset(search, "module", "tracepoints_ptrs");
	kit->module_table_count = offset(search, "module", "num_tracepoints");
	kit->table_entry_size = tracepoint_entry_size(kernel);
	kit->module_going = enumerator(search, "enum module_state", "MODULE_STATE_GOING");
	expect_notifier(search);
}

static void find_for_events(struct search *search, struct exo_probe_kit *kit)
{
	const struct kernel *kernel = search->runtime->kernel;
	struct member items;

	function(search, CREATE_COUNTER, NULL);
	function(search, RELEASE_COUNTER, NULL);
	kit->alloc_per_cpu = function(search, "__alloc_percpu", "pcpu_alloc_noprof");
	kit->gfp_flags = search->runtime->gfp_flags;
	kit->call_size = struct_size(kernel, "trace_event_call");
	kit->call_listeners = offset(search, "trace_event_call", "perf_events");
	kit->call_programs = offset(search, "trace_event_call", "prog_array");
	function(search, "trace_call_bpf", NULL);
	expect(search, kit->call_size <= EXO_MAX_EVENT_CALL, "struct trace_event_call");
	expect(search,
	       !struct_member(kernel, "bpf_prog_array", "items", &items) &&
		       items.offset + struct_size(kernel, "bpf_prog_array_item") <=
			       sizeof(((struct exo_holdings *)0)->no_programs),
	       "struct bpf_prog_array");
}

static void find_for_fetching(struct search *search, struct exo_probe_kit *kit)
{
	kit->take_buffer = function(search, "perf_trace_buf_alloc", NULL);
	kit->leave_buffer = function(search, "perf_swevent_put_recursion_context", NULL);
}

/*
 * Fetching has interrupts off around the kernel's code. Probes that may fault would mind, and so
 * would a lockdep that checks its own idea of them.
 */
static int check_may_fetch(const struct kernel *kernel)
{
	bool may_fault = struct_size(kernel, "tracepoint_ext");

	if (!may_fault && !struct_size(kernel, "lockdep_stats"))
		return 0;
	return error_of(ERROR_UNSUPPORTED,
			"this kernel has no callsite in perf_trace_run_bpf_submit(), and %s",
			may_fault ? "tracepoints that may fault" : "CONFIG_DEBUG_LOCKDEP");
}

int kits_check_probes(struct runtime *runtime, unsigned int uses)
{
	struct search search = { .runtime = runtime };
	struct exo_probe_kit kit;

	uses &= ~runtime->checked_uses;
	if (uses)
		find_for_probes(&search, &kit);
	if (uses & KIT_FOR_MODULES)
		find_for_modules(&search, &kit);
	if (uses & KIT_FOR_EVENTS)
		find_for_events(&search, &kit);
	if (uses & KIT_FOR_FETCHING)
		find_for_fetching(&search, &kit);
	if (uses & KIT_FOR_FETCHING && !search.missing && check_may_fetch(runtime->kernel))
		return -1;
	if (!search.missing)
		runtime->checked_uses |= uses;
	return conclude(&search, uses & KIT_FOR_EVENTS ?
					 "CONFIG_PERF_EVENTS and CONFIG_BPF_EVENTS" :
					 "CONFIG_TRACEPOINTS");
}

static int write_counters(const struct runtime *runtime)
{
	return region_store(&runtime->shared, MEMBER(exo_shared, create_counter), runtime_function(runtime, CREATE_COUNTER, NULL)) ?:
		       region_store(&runtime->shared, MEMBER(exo_shared, release_counter),
				    runtime_function(runtime, RELEASE_COUNTER, NULL));
}

int kits_write_probes(struct runtime *runtime, uint32_t quiet_event)
{
	struct search search = { .runtime = runtime };
	struct exo_probe_kit kit = { .quiet_event = quiet_event };

	if (runtime->has_probe_kit && !quiet_event)
		return 0;
	find_for_probes(&search, &kit);
	find_for_modules(&search, &kit);
	find_for_events(&search, &kit);
	if (runtime->checked_uses & KIT_FOR_FETCHING)
		find_for_fetching(&search, &kit);
	if (write_counters(runtime) ||
	    region_write(&runtime->shared, offsetof(struct exo_shared, probe_kit), &kit,
			 sizeof(kit)))
		return -1;
	runtime->has_probe_kit = true;
	runtime->has_quiet_event = quiet_event;
	return 0;
}

static void find_for_stacks(struct search *search, struct exo_sampler_kit *kit)
{
	const struct saved_fields saved = *saved_fields_of(search->runtime->kernel);

	expect(search, saved.pc.size && saved.status.size, "struct pt_regs");
	kit->save_stack = function(search, "stack_trace_save_regs", NULL);
	kit->mode_mask = saved.mode_mask;
	kit->mode_of_user = saved.mode_of_user;
	kit->pc = saved.pc.offset;
	kit->link = saved.link.size ? saved.link.offset : saved.pc.offset;
	kit->status = saved.status.offset;
}

static void find_for_sampler(struct search *search, struct exo_sampler_kit *kit)
{
	function(search, CREATE_COUNTER, NULL);
	function(search, RELEASE_COUNTER, NULL);
	*kit = (struct exo_sampler_kit){
		.add_hotplug_state = function(search, "__cpuhp_setup_state", NULL),
		.remove_hotplug_state = function(search, "__cpuhp_remove_state", NULL),
		.dynamic_state = enumerator(search, "enum cpuhp_state", "CPUHP_AP_ONLINE_DYN"),
		.event_context = offset(search, "perf_event", "overflow_handler_context"),
	};
	find_for_stacks(search, kit);
}

int kits_check_sampler(const struct runtime *runtime)
{
	struct search search = { .runtime = runtime };
	struct exo_sampler_kit kit;

	find_for_sampler(&search, &kit);
	return conclude(&search, "CONFIG_PERF_EVENTS and CONFIG_STACKTRACE");
}

int kits_write_sampler(const struct runtime *runtime)
{
	struct search search = { .runtime = runtime };
	struct exo_sampler_kit kit;

	find_for_sampler(&search, &kit);
	return write_counters(runtime) ?:
		       region_write(&runtime->shared, offsetof(struct exo_shared, sampler_kit),
				    &kit, sizeof(kit));
}

static void find_for_kprobes(struct search *search, struct exo_kprobe_kit *kit)
{
	kit->add = function(search, "register_kprobe", NULL);
	kit->remove = function(search, "unregister_kprobe", NULL);
	kit->address = offset(search, "kprobe", "addr");
	kit->before = offset(search, "kprobe", "pre_handler");
	kit->after = offset(search, "kprobe", "post_handler");
	kit->flags = offset(search, "kprobe", "flags");
	expect(search,
	       struct_size(search->runtime->kernel, "kprobe") <=
		       sizeof(((struct exo_kprobe *)0)->kprobe),
	       "struct kprobe");
	find_for_stacks(search, &(struct exo_sampler_kit){ 0 });
}

int kits_check_kprobes(const struct runtime *runtime)
{
	struct search search = { .runtime = runtime };

	find_for_kprobes(&search, &(struct exo_kprobe_kit){ 0 });
	return conclude(&search, "CONFIG_KPROBES and CONFIG_STACKTRACE");
}

int kits_write_kprobes(const struct runtime *runtime)
{
	struct exo_kprobe_kit kit = { 0 };

	find_for_kprobes(&(struct search){ .runtime = runtime }, &kit);
	return kits_write_sampler(runtime) ?:
		       region_write(&runtime->shared, offsetof(struct exo_shared, kprobe_kit), &kit,
				    sizeof(kit));
}

static void find_for_stepping(struct search *search, struct exo_watch_kit *kit)
{
	kit->event_clock = offset(search, "perf_event", "clock");
	kit->event_count = offset(search, "perf_event", "count");
	kit->event_address = offset(search, "perf_event", "hw.info.address");
	kit->install = function(search, "arch_install_hw_breakpoint", NULL);
	kit->uninstall = function(search, "arch_uninstall_hw_breakpoint", NULL);
}

static void find_for_watches(struct search *search, struct exo_watch_kit *kit)
{
	const struct runtime *runtime = search->runtime;

	function(search, "register_wide_hw_breakpoint", NULL);
	find_for_sampler(search, &(struct exo_sampler_kit){ 0 });
	kit->add_instance = function(search, "__cpuhp_state_add_instance", NULL);
	kit->remove_instance = function(search, "__cpuhp_state_remove_instance", NULL);
	if (runtime->machine->arch->id == ARCH_ARM64)
		find_for_stepping(search, kit);
	if (!runtime_function(runtime, "do_init_module", NULL))
		return;
	kit->add_notifier = function(search, "register_module_notifier", NULL);
	kit->remove_notifier = function(search, "unregister_module_notifier", NULL);
	kit->module_going = enumerator(search, "enum module_state", "MODULE_STATE_GOING");
	expect_notifier(search);
}

int kits_check_watches(const struct runtime *runtime)
{
	struct search search = { .runtime = runtime };

	find_for_watches(&search, &(struct exo_watch_kit){ 0 });
	return conclude(&search, "CONFIG_PERF_EVENTS and CONFIG_STACKTRACE");
}

int kits_write_watches(const struct runtime *runtime)
{
	struct exo_watch_kit kit = { 0 };

	find_for_watches(&(struct search){ .runtime = runtime }, &kit);
	return kits_write_sampler(runtime) ?:
		       region_write(&runtime->shared, offsetof(struct exo_shared, watch_kit), &kit,
				    sizeof(kit));
}
