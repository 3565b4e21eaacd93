/* The toy guest's module, which comes and goes at either of two addresses. */
#include "tests/support/toy_parts.h"
#include "vmm/base/log.h"
#include "vmm/linux/modules.h"

static void set_listed(struct toy_list *head, gva_t head_address, gva_t node, bool listed)
{
	head->next = head->prev = listed ? node : head_address;
}

static void link_module(struct toy_guest *guest, bool listed)
{
	struct toy_lists *lists = &guest->memory->lists;

	set_listed(&lists->modules, TOY_AT(lists.modules), TOY_AT(lists.module.list), listed);
	set_listed(&lists->btf_modules, TOY_AT(lists.btf_modules), TOY_AT(lists.module_types.list),
		   listed);
	lists->groups[0].next = listed ? TOY_AT(lists.groups[1]) : 0;
}

void toy_module_start(struct toy_guest *guest)
{
	struct toy_lists *lists = &guest->memory->lists;

	lists->module.mem[2] = (struct toy_region){ TOY_AT(module_text), TOY_PAGE };
	lists->groups[1] = (struct toy_site_group){ 0, TOY_AT(running.sites[TOY_MODULE_PROBE]),
						    TOY_TRACEABLE - TOY_MODULE_PROBE };
	link_module(guest, false);
}

static void place_text(struct toy_guest *guest)
{
	Elf64_Sym *symbols = guest->memory->module_data.symbols;
	gva_t text = align_down(toy_address(guest, TOY_MODULE_PROBE), TOY_PAGE);
	uint8_t body[TOY_PAGE];

	toy_poke(guest, text, memset(body, TOY_BODY_BYTE, sizeof(body)), sizeof(body));
	guest->memory->lists.module.mem[0].base = text;
	symbols[1].st_value = symbols[2].st_value = toy_address(guest, TOY_MODULE_PROBE);
	symbols[3].st_value = toy_address(guest, TOY_MODULE_REMOVE);
}

/* As in Linux, ftrace turns the module's sites on by itself, and not through an update. */
bool toy_load_module(struct toy_guest *guest, unsigned int place)
{
	if (guest->loader.stage != TOY_MODULE_ABSENT || guest->ftrace.stage != TOY_FTRACE_IDLE)
		return false;
	guest->loader = (struct toy_loader){ .stage = TOY_MODULE_WAITING, .place = place };
	log_debug("guest: loading the module at place %u", place);
	place_text(guest);
	for (enum toy_name function = TOY_MODULE_PROBE; function < TOY_TRACEABLE; function++)
		toy_set_site(guest, function, guest->ftrace.wanted[function]);
	guest->memory->lists.module.state = MODULE_COMING;
	link_module(guest, true);
	toy_call(guest, TOY_DO_INIT_MODULE, 0, 0);
	toy_module_tick(guest);
	return true;
}

bool toy_unload_module(struct toy_guest *guest)
{
	if (guest->loader.stage != TOY_MODULE_LIVE || guest->ftrace.stage != TOY_FTRACE_IDLE)
		return false;
	log_debug("guest: unloading the module");
	toy_call(guest, TOY_MODULE_REMOVE, 0, 0);
	link_module(guest, false);
	guest->loader.stage = TOY_MODULE_ABSENT;
	return true;
}

/* Returns whether the wait is over. */
static bool await_host(struct toy_guest *guest)
{
	struct exo_requests *requests = &toy_shared(guest)->requests;

	if (!requests->modules[0])
		return true;
	if (toy_host_is_there(guest, &guest->loader.patience))
		return false;
	requests->modules[0] = 0;
	requests->epoch++;
	guest->costs.given_up++;
	return true;
}

void toy_module_tick(struct toy_guest *guest)
{
	struct toy_loader *loader = &guest->loader;

	if (loader->stage != TOY_MODULE_WAITING || (loader->announced && !await_host(guest)))
		return;
	log_debug("guest: the init of the module runs");
	toy_call(guest, TOY_MODULE_PROBE, 0, 0);
	guest->memory->lists.module.state = MODULE_LIVE;
	loader->stage = TOY_MODULE_LIVE;
}
