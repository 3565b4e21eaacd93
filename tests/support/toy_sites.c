/* The toy guest's ftrace sites: what it writes there, and where their bytes lead a call. */
#include "tests/support/toy_parts.h"

#define RECORD_ENABLED (1ULL << 31)

void toy_set_site(struct toy_guest *guest, enum toy_name function, enum toy_tracer tracer)
{
	const struct toy_options *options = &guest->toy->options;
	bool direct = tracer == TOY_DIRECT_CALL && !options->literals;
	gva_t address = toy_address(guest, function);
	gva_t ops = TOY_AT(running.ftrace_ops) + tracer * sizeof(struct toy_ftrace_ops);
	uint8_t bytes[TOY_ENTRY_SIZE];

	toy_encode_entry(options, address,
			 toy_address(guest, direct ? TOY_BPF_TRAMPOLINE : TOY_FTRACE_CALLER),
			 tracer, bytes);
	toy_poke(guest, address, bytes, sizeof(bytes));
	if (options->literals)
		toy_poke(guest, address - sizeof(ops), &ops, sizeof(ops));
	guest->memory->running.sites[function] =
		(struct toy_site){ address + toy_site_offset(options),
				   tracer ? RECORD_ENABLED | 1 : 0 };
	guest->ftrace.wanted[function] = guest->ftrace.applied[function] = tracer;
}

bool toy_site_is_own(struct toy_guest *guest, enum toy_name function)
{
	gva_t start = toy_address(guest, function) - sizeof(gva_t);
	size_t size = sizeof(gva_t) + TOY_ENTRY_SIZE;

	return !memcmp(toy_at(guest, start, size), toy_own_text(guest, start), size);
}

static gva_t behind_site(const struct toy_guest *guest, enum toy_name function)
{
	return toy_address(guest, function) + (guest->toy->options.arch == ARCH_X86_64 ? 5 : 8);
}

static gva_t literal_of(const struct toy_guest *guest, enum toy_name function)
{
	return *TOY_OBJECT(guest, gva_t, toy_address(guest, function) - sizeof(gva_t));
}

static gva_t look_up(const struct toy_guest *guest, gva_t resume)
{
	const struct exo_resident *resident = toy_resident(guest);

	for (gva_t at = resident->table + (resume & resident->table_mask);;
	     at += 2 * sizeof(gva_t)) {
		const gva_t *entry = toy_at(guest, at, 2 * sizeof(gva_t));

		if (entry[0] == resume || !entry[0])
			return entry[0] ? entry[1] : 0;
	}
}

/* ftrace_caller calls the function of the ops in the literal. The tracer's own passes that on. */
static enum toy_tracer call_ops(struct toy_guest *guest, gva_t ops)
{
	gva_t func = *TOY_OBJECT(guest, gva_t, ops);

	if (toy_code_at(guest, func) == EXO_CODE_GUEST_FUNC)
		func = *TOY_OBJECT(guest, gva_t, TOY_OBJECT(guest, struct exo_ops, ops)->guest_ops);
	if (func == toy_address(guest, TOY_FUNCTION_TRACE_CALL))
		return TOY_FUNCTION_TRACER;
	toy_require(func == toy_address(guest, TOY_FTRACE_OPS_NOP_FUNC),
		    "ftrace_caller goes astray, to 0x%" PRIx64, func);
	return TOY_UNTRACED;
}

static struct toy_route follow_call(struct toy_guest *guest, enum toy_name function, gva_t target)
{
	gva_t caller = toy_address(guest, TOY_FTRACE_CALLER), resume = behind_site(guest, function);
	bool literals = guest->toy->options.literals;
	gva_t ops = literals ? literal_of(guest, function) : 0;

	if (target == caller && !literals)
		return (struct toy_route){ .tracer = TOY_FUNCTION_TRACER };
	if (target == caller)
		target = TOY_OBJECT(guest, struct toy_ftrace_ops, ops)->direct_call ?:
				 caller + TOY_PAST_DIRECT_TEST;
	if (target == caller + TOY_PAST_DIRECT_TEST && literals)
		return (struct toy_route){ .tracer = call_ops(guest, ops) };
	if (target == toy_address(guest, TOY_BPF_TRAMPOLINE))
		return (struct toy_route){ .tracer = TOY_DIRECT_CALL };
	toy_require(toy_stub_at(guest, target) == (literals ? EXO_STUB_LITERAL : EXO_STUB_LOOKUP),
		    "%s calls 0x%" PRIx64, toy_names[function], target);
	if (!literals)
		return (struct toy_route){ .ops = look_up(guest, resume) };
	return (struct toy_route){ .ops = TOY_OBJECT(guest, struct exo_ops, ops)->resume == resume ?
						  ops :
						  0 };
}

struct toy_route toy_follow_site(struct toy_guest *guest, enum toy_name function)
{
	gva_t address = toy_address(guest, function);
	struct toy_branch branch = toy_decode_entry(guest->toy->options.arch, address,
						    toy_at(guest, address, TOY_ENTRY_SIZE));

	toy_require(branch.kind != TOY_GARBAGE, "%s begins with garbage", toy_names[function]);
	if (branch.kind == TOY_CALLS)
		return follow_call(guest, function, branch.target);
	return (struct toy_route){ .jump = branch.target };
}

struct toy_route toy_follow_chain(struct toy_guest *guest, enum toy_name function, gva_t ops)
{
	const struct exo_ops *own = TOY_OBJECT(guest, struct exo_ops, ops);

	if (own->chain)
		return follow_call(guest, function, own->chain);
	return (struct toy_route){ .jump = own->chain_jump };
}

/* For the end of a call's way. A redirection takes the call from the guest's tracer too. */
void toy_check_route(const struct toy_guest *guest, enum toy_name function, struct toy_route route)
{
	toy_require(!route.ops, "%s goes round in a circle", toy_names[function]);
	toy_require(route.jump || route.tracer == guest->ftrace.applied[function],
		    "%s reaches the guest's tracer %d, and should reach %d", toy_names[function],
		    route.tracer, guest->ftrace.applied[function]);
}
