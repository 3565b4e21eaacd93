/* How the toy guest finds the tracer's code and memory, and waits for the host. */
#include "tests/support/toy_parts.h"

struct exo_anchor *toy_anchor(const struct toy_guest *guest)
{
	return TOY_OBJECT(guest, struct exo_anchor, TOY_AT(stack) + EXO_ANCHOR_OFFSET);
}

const struct exo_resident *toy_resident(const struct toy_guest *guest)
{
	gva_t address = toy_anchor(guest)->resident;
	const struct exo_resident *resident = TOY_OBJECT(guest, struct exo_resident, address);

	toy_require(address >= toy_function(TOY_SPARE_START) &&
			    address + resident->fixups <= toy_function(TOY_SPARE_END) &&
			    resident->magic == EXO_MAGIC &&
			    resident->anchor == TOY_AT(stack) + EXO_ANCHOR_OFFSET,
		    "there is no resident code at 0x%" PRIx64, address);
	return resident;
}

const struct exo_runtime *toy_runtime(struct toy_guest *guest)
{
	const struct exo_anchor *anchor = toy_anchor(guest);
	const enum toy_page_state *state = toy_page_state(guest, anchor->memory[EXO_MEMORY_CODE]);

	toy_require(anchor->bracket && state && *state == TOY_PAGE_CODE,
		    "the guest runs into a runtime that is not complete");
	return TOY_OBJECT(guest, struct exo_runtime, anchor->memory[EXO_MEMORY_CODE]);
}

struct exo_shared *toy_shared(struct toy_guest *guest)
{
	return TOY_OBJECT(guest, struct exo_shared, toy_runtime(guest)->shared);
}

/* On arm64 without BTI, a branch may go past the landing pad. */
static unsigned int entry_at(const struct toy_guest *guest, const uint32_t *entries,
			     unsigned int count, uint64_t offset)
{
	uint64_t pad = guest->toy->options.arch == ARCH_ARM64 ? 4 : 0;
	unsigned int found = 0;

	while (found < count &&
	       (!entries[found] || (offset != entries[found] && offset != entries[found] + pad)))
		found++;
	return found;
}

unsigned int toy_stub_at(const struct toy_guest *guest, gva_t address)
{
	if (address < toy_function(TOY_SPARE_START) || address >= toy_function(TOY_SPARE_END))
		return EXO_STUB_COUNT;
	return entry_at(guest, toy_resident(guest)->stubs, EXO_STUB_COUNT,
			address - toy_anchor(guest)->resident);
}

unsigned int toy_code_at(struct toy_guest *guest, gva_t address)
{
	if (!toy_page_state(guest, address))
		return EXO_CODE_TOTAL;
	return entry_at(guest, toy_runtime(guest)->code, EXO_CODE_TOTAL,
			address - toy_anchor(guest)->memory[EXO_MEMORY_CODE]);
}

static gva_t callee_of_stub(struct toy_guest *guest, unsigned int stub)
{
	if (stub == EXO_STUB_GATE)
		return toy_resident(guest)->gate_target;
	if (stub == EXO_STUB_TICK)
		return toy_resident(guest)->tick_target;
	assert_int_equal(toy_code_at(guest, toy_anchor(guest)->bracket), EXO_CODE_BRACKET);
	return toy_runtime(guest)->update;
}

bool toy_takes_detour(struct toy_guest *guest, enum toy_name caller, unsigned int stub)
{
	gva_t address = toy_address(guest, caller) + TOY_CALL_OFFSET;
	gva_t callee = toy_address(guest, caller + 1);
	struct toy_branch call = toy_decode_call(guest->toy->options.arch, address,
						 toy_at(guest, address, TOY_ENTRY_SIZE));

	toy_require(call.kind == TOY_CALLS &&
			    (call.target == callee || (toy_stub_at(guest, call.target) == stub &&
						       callee_of_stub(guest, stub) == callee)),
		    "%s no longer gets to %s", toy_names[caller], toy_names[caller + 1]);
	return call.target != callee;
}

uint64_t toy_counter(const struct toy_guest *guest)
{
	return guest->ns * TOY_TICKS_PER_NS + 0x123456789a;
}

uint64_t toy_heartbeat(struct toy_guest *guest)
{
	const struct exo_shared *shared = toy_shared(guest);

	return shared->heartbeat == shared->requests.abandoned_at ? 0 : shared->heartbeat;
}

bool toy_host_is_there(struct toy_guest *guest, struct toy_patience *patience)
{
	struct exo_shared *shared = toy_shared(guest);
	uint64_t heartbeat = toy_heartbeat(guest);

	if (heartbeat != patience->heartbeat)
		*patience = (struct toy_patience){ heartbeat, toy_counter(guest) };
	if (heartbeat && shared->patience &&
	    toy_counter(guest) - patience->since > shared->patience)
		shared->requests.abandoned_at = heartbeat;
	return toy_heartbeat(guest);
}
