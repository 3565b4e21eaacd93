#include "vmm/probe/hooks.h"

static const struct {
	const char *function;
	enum site_hook hook;
} hooks[] = {
	{ "do_init_module", HOOK_MODULE },     { "machine_restart", HOOK_LEAVING },
	{ "machine_shutdown", HOOK_LEAVING },  { "machine_crash_shutdown", HOOK_LEAVING },
	{ "machine_power_off", HOOK_LEAVING },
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

		if (site && (!site->hook || site->state != SITE_ON))
			return false;
	}
	return true;
}

void hooks_set(struct setup *setup, bool on)
{
	for (size_t i = 0; i < ARRAY_SIZE(hooks); i++) {
		struct site *site = site_of(setup, i);
		enum site_hook wanted = on ? hooks[i].hook : HOOK_NONE;

		if (site && site->hook != wanted) {
			site->hook = wanted;
			table_mark(&setup->table, site);
		}
	}
}
