/* The toy guest's own ftrace, whose updates go through the bracket if a detour leads there. */
#include "tests/support/toy_parts.h"
#include "vmm/base/log.h"

void toy_ftrace_start(struct toy_guest *guest)
{
	struct toy_ftrace_ops *ops = guest->memory->running.ftrace_ops;
	uint32_t test = toy_direct_test(guest->toy->options.arch);

	ops[TOY_UNTRACED].func = toy_address(guest, TOY_FTRACE_OPS_NOP_FUNC);
	ops[TOY_FUNCTION_TRACER].func = toy_address(guest, TOY_FUNCTION_TRACE_CALL);
	ops[TOY_DIRECT_CALL].direct_call = toy_address(guest, TOY_BPF_TRAMPOLINE);
	toy_poke(guest, toy_address(guest, TOY_FTRACE_CALLER) + TOY_PAST_DIRECT_TEST - sizeof(test),
		 &test, sizeof(test));
	for (enum toy_name function = 0; function < TOY_MODULE_PROBE; function++)
		toy_set_site(guest, function, TOY_UNTRACED);
	guest->memory->lists.groups[0] =
		(struct toy_site_group){ 0, TOY_AT(running.sites), TOY_MODULE_PROBE };
}

/* A record counts its users before the text changes, and is enabled until that has. */
bool toy_begin_update(struct toy_guest *guest, const enum toy_tracer wanted[TOY_TRACEABLE])
{
	if (guest->ftrace.stage != TOY_FTRACE_IDLE)
		return false;
	log_debug("guest: an ftrace update begins");
	guest->ftrace.stage = TOY_FTRACE_LOCKED;
	guest->memory->lists.ftrace_lock = TOY_AT(lists.tasks[1]);
	for (enum toy_name function = 0; function < TOY_TRACEABLE; function++) {
		uint64_t *flags = &guest->memory->running.sites[function].flags;

		guest->ftrace.wanted[function] = wanted[function];
		*flags = (*flags & ~1ULL) | (wanted[function] != TOY_UNTRACED);
	}
	return true;
}

static void modify_all_code(struct toy_guest *guest)
{
	const struct toy_ftrace *ftrace = &guest->ftrace;

	for (enum toy_name function = 0; function < TOY_TRACEABLE; function++) {
		if (!toy_has(guest, function) ||
		    ftrace->wanted[function] == ftrace->applied[function])
			continue;
		toy_require(toy_site_is_own(guest, function), "ftrace bug: %s holds foreign bytes",
			    toy_names[function]);
		toy_set_site(guest, function, ftrace->wanted[function]);
	}
}

/* The function whose site these ops have a journal of, or TOY_TRACEABLE. */
static enum toy_name journalled_site(const struct toy_guest *guest, const struct exo_ops *ops)
{
	enum toy_name function = ops->size ? 0 : TOY_TRACEABLE;

	while (function < TOY_TRACEABLE &&
	       (!toy_has(guest, function) ||
		guest->memory->running.sites[function].ip != ops->address))
		function++;
	return function;
}

static void restore_site(struct toy_guest *guest, gva_t address)
{
	struct exo_ops *ops = TOY_OBJECT(guest, struct exo_ops, address);

	if (journalled_site(guest, ops) == TOY_TRACEABLE)
		return;

	uint8_t *text = toy_at(guest, ops->address, ops->size);
	gva_t *literal = ops->literal ? TOY_OBJECT(guest, gva_t, ops->literal) : NULL;

	if (!memcmp(text, ops->patched, ops->size) && (!literal || *literal == address)) {
		memcpy(text, ops->original, ops->size);
		if (literal)
			*literal = ops->guest_ops;
	}
	ops->size = 0;
}

/* The address of the ops in that slot; 0 behind the last. */
static gva_t slot_address(struct toy_guest *guest, size_t slot)
{
	gva_t chunk = toy_shared(guest)->chunks[slot / EXO_CHUNK_OPS];

	return chunk ? chunk + slot % EXO_CHUNK_OPS * toy_runtime(guest)->ops_stride : 0;
}

static void restore_sites(struct toy_guest *guest)
{
	for (size_t slot = 0; slot_address(guest, slot); slot++)
		restore_site(guest, slot_address(guest, slot));
}

static gva_t find_journal(struct toy_guest *guest, enum toy_name function)
{
	gva_t ops;

	for (size_t slot = 0; (ops = slot_address(guest, slot)); slot++)
		if (journalled_site(guest, TOY_OBJECT(guest, struct exo_ops, ops)) == function)
			break;
	toy_require(ops, "%s is patched, and has no journal", toy_names[function]);
	return ops;
}

/* It does the restore, and then takes that back. */
void toy_check_journal(struct toy_guest *guest, enum toy_name function, gva_t ops)
{
	uint8_t patched[sizeof(gva_t) + TOY_ENTRY_SIZE];
	void *site = toy_at(guest, toy_address(guest, function) - sizeof(gva_t), sizeof(patched));

	if (toy_site_is_own(guest, function))
		return;
	toy_require(toy_takes_detour(guest, TOY_ARCH_FTRACE_UPDATE_CODE, EXO_STUB_UPDATE),
		    "%s is patched, and ftrace's updates have no bracket", toy_names[function]);
	ops = ops ?: find_journal(guest, function);

	uint32_t *size = &TOY_OBJECT(guest, struct exo_ops, ops)->size, size_before = *size;

	memcpy(patched, site, sizeof(patched));
	restore_site(guest, ops);
	toy_require(toy_site_is_own(guest, function), "the journal would not restore %s",
		    toy_names[function]);
	memcpy(site, patched, sizeof(patched));
	*size = size_before;
}

static void announce(struct toy_guest *guest)
{
	toy_shared(guest)->requests.update++;
	guest->ftrace.patience = (struct toy_patience){ 0 };
}

/* Returns whether the wait is over. */
static bool await_reply(struct toy_guest *guest)
{
	struct exo_requests *requests = &toy_shared(guest)->requests;

	if (requests->update_reply == requests->update)
		return true;
	if (toy_host_is_there(guest, &guest->ftrace.patience))
		return false;
	requests->update_reply = requests->update;
	requests->epoch++;
	guest->costs.given_up++;
	if (guest->ftrace.stage == TOY_FTRACE_ANNOUNCED)
		restore_sites(guest);
	return true;
}

void toy_ftrace_tick(struct toy_guest *guest)
{
	struct toy_ftrace *ftrace = &guest->ftrace;

	switch (ftrace->stage) {
	case TOY_FTRACE_IDLE:
		break;
	case TOY_FTRACE_LOCKED:
		ftrace->bracketed =
			toy_takes_detour(guest, TOY_ARCH_FTRACE_UPDATE_CODE, EXO_STUB_UPDATE);
		if (ftrace->bracketed)
			announce(guest);
		ftrace->stage = ftrace->bracketed ? TOY_FTRACE_ANNOUNCED : TOY_FTRACE_MODIFYING;
		break;
	case TOY_FTRACE_MODIFYING:
		modify_all_code(guest);
		if (ftrace->bracketed)
			announce(guest);
		ftrace->stage = ftrace->bracketed ? TOY_FTRACE_REPORTED : TOY_FTRACE_UNLOCKING;
		break;
	case TOY_FTRACE_ANNOUNCED:
	case TOY_FTRACE_REPORTED:
		ftrace->stage += await_reply(guest);
		break;
	case TOY_FTRACE_UNLOCKING:
		log_debug("guest: the ftrace update ends");
		guest->memory->lists.ftrace_lock = 0;
		ftrace->stage = TOY_FTRACE_IDLE;
		break;
	}
}
