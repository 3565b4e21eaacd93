#include "vmm/probe/hooks.h"

#define FORMATTED "perf_trace_run_bpf_submit"

static const struct {
	const char *function;
	enum site_hook hook;
} hooks[] = {
	{ "do_init_module", HOOK_MODULE },
	{ "machine_restart", HOOK_LEAVING },
	{ "machine_shutdown", HOOK_LEAVING },
	{ "machine_crash_shutdown", HOOK_LEAVING },
	{ "machine_power_off", HOOK_LEAVING },
	{ FORMATTED, HOOK_FORMATTED },
	/* The first subsys_initcall that every kernel has. */
	{ "uid_cache_init", HOOK_BOOTED },
	{ "reinstall_suspended_bps", HOOK_STEPPED },
	{ "try_step_suspended_breakpoints", HOOK_STEPPED },
};

static struct site *site_of(const struct setup *setup, size_t index)
{
	return table_find(&setup->table,
			  runtime_function(&setup->runtime, hooks[index].function, NULL));
}

int hooks_list(struct setup *setup, struct site_list *out)
{
	for (size_t i = 0; i < ARRAY_SIZE(hooks); i++) {
		struct site *site = site_of(setup, i);

		if (site && (table_need_prototype(&setup->table, site) || vector_push(out, site)))
			return -1;
	}
	return 0;
}

bool hooks_are_on(const struct setup *setup)
{
	for (size_t i = 0; i < ARRAY_SIZE(hooks); i++) {
		const struct site *site = site_of(setup, i);

		if (site && hooks[i].hook <= HOOK_LEAVING &&
		    (!site->hook || site->state != SITE_ON))
			return false;
	}
	return true;
}

bool hooks_can_see_records(struct setup *setup)
{
	struct site *site =
		table_find(&setup->table, runtime_function(&setup->runtime, FORMATTED, NULL));
	const struct prototype *prototype = site && !table_need_prototype(&setup->table, site) ?
						    site->function.prototype :
						    NULL;

	return prototype && prototype->count >= 4 &&
	       !strcmp(prototype->parameters[0].name, "raw_data") &&
	       !strcmp(prototype->parameters[1].name, "size") &&
	       !strcmp(prototype->parameters[3].name, "call");
}

bool hooks_have(const struct setup *setup, enum site_hook hook)
{
	for (size_t i = 0; i < ARRAY_SIZE(hooks); i++)
		if (hooks[i].hook == hook && site_of(setup, i))
			return true;
	return false;
}

static bool records_events(const struct table *table)
{
	for_each_site(site, &table->others[SOURCE_EVENT])
		if (site->needs.records)
			return true;
	return false;
}

static bool watches(const struct table *table)
{
	for_each_site(site, &table->others[SOURCE_WATCH])
		if (site->needs.wanted)
			return true;
	return false;
}

static bool is_needed(struct setup *setup, enum site_hook hook)
{
	switch (hook) {
	case HOOK_FORMATTED:
		return records_events(&setup->table) && hooks_can_see_records(setup);
	case HOOK_BOOTED:
		return setup->boot == BOOT_AWAITED || setup->boot == BOOT_AWAITED_FROM_GATE;
	case HOOK_STEPPED:
		return watches(&setup->table);
	default:
		return true;
	}
}

void hooks_set(struct setup *setup, bool on)
{
	for (size_t i = 0; i < ARRAY_SIZE(hooks); i++) {
		struct site *site = site_of(setup, i);
		bool needed = is_needed(setup, hooks[i].hook);
		enum site_hook wanted = on && needed ? hooks[i].hook : HOOK_NONE;

		if (site && site->hook != wanted) {
			site->hook = wanted;
			table_mark(&setup->table, site);
		}
	}
}
