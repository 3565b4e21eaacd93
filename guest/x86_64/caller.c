/*
 * Where a caller's frame ends, for a wide wrap and for a stack trace. x86-64 kernels mostly keep no
 * frame pointer, so that comes from their ORC tables, read as vmm/linux/unwind_orc.c reads them.
 */
#include "guest/common/runtime.h"

#define UNKNOWN UINT64_MAX

/* What an entry stub leaves on the stack: see branch.inc. */
struct arrival {
	uint64_t fp;
	uint64_t resume;
	uint64_t caller;
	uint64_t arguments[];
};

struct rule {
	int16_t offset; /* of the frame's end, from its base register */
	int16_t fp_offset;
	uint16_t bits;
};

#define BASE_BITS 0xf

struct table {
	const int32_t *addresses;
	const struct rule *rules;
	uint32_t count;
};

static uint64_t start_of(const struct table *table, uint32_t index)
{
	return (uint64_t)&table->addresses[index] + table->addresses[index];
}

static const struct rule *rule_in(const struct table *table, uint64_t return_address)
{
	const int32_t *first = table->addresses;

	if (!table->count || start_of(table, 0) >= return_address)
		return NULL;
	for (uint64_t count = table->count; count > 1; count -= count / 2) {
		const int32_t *middle = first + count / 2;

		if ((uint64_t)middle + *middle < return_address)
			first = middle;
	}
	return &table->rules[first - table->addresses];
}

static uint32_t number_at(uint64_t address)
{
	return READ(*(const uint32_t *)address);
}

/* The module whose text has the address, as its node; or 0. RCU frees the others. */
static uint64_t find_module(uint64_t address)
{
	const struct exo_orc *orc = &exo_runtime.orc;
	uint64_t mask = cpu_mask_interrupts(), found = 0;

	for (uint64_t node = word_at(orc->modules); !found && node != orc->modules;
	     node = word_at(node))
		for (size_t i = 0; i < 2; i++)
			if (address - word_at(node + orc->module_text[i]) <
			    number_at(node + orc->module_text_size[i]))
				found = node;
	cpu_unmask_interrupts(mask);
	return found;
}

/* False if the address is neither the core kernel's nor a module's. */
static bool find_table(uint64_t return_address, struct table *out)
{
	const struct exo_orc *orc = &exo_runtime.orc;

	*out = (struct table){ (const int32_t *)orc->addresses, (const struct rule *)orc->rules,
			       orc->count };
	if (return_address > start_of(out, 0) && return_address <= start_of(out, out->count - 1))
		return true;

	uint64_t module = orc->modules ? find_module(return_address - 1) : 0;

	if (module)
		*out = (struct table){ (const int32_t *)word_at(module + orc->module_addresses),
				       (const struct rule *)word_at(module + orc->module_rules),
				       number_at(module + orc->module_count) };
	return module;
}

static bool is_stand_in(uint64_t address)
{
	return address == exo_runtime.orc.stand_ins[0] || address == exo_runtime.orc.stand_ins[1];
}

/* An address above the caller's outgoing arguments. Code that is made at run time keeps %rbp. */
static uint64_t end_of_frame(const struct arrival *arrival, uint64_t distrust)
{
	const struct exo_orc *orc = &exo_runtime.orc;
	uint64_t caller = arrival->caller;
	struct table table;

	if (caller == exo_runtime.hook)
		return arrival->fp;
	if (!orc->count)
		return arrival->fp | distrust;
	if (is_stand_in(caller))
		return UNKNOWN;
	if (!find_table(caller, &table))
		return orc->modules ? arrival->fp : UNKNOWN;

	const struct rule *rule = rule_in(&table, caller);

	if (rule && (rule->bits & BASE_BITS) == orc->from_sp)
		return (uint64_t)arrival->arguments + rule->offset;
	return rule && (rule->bits & BASE_BITS) == orc->from_fp ? arrival->fp : UNKNOWN;
}

static bool lies_between(uint64_t word, uint64_t start, uint64_t end)
{
	return word % 8 == 0 && word >= start && word < end;
}

bool step_by_rule(struct frame *frame, uint64_t top)
{
	const struct exo_orc *orc = &exo_runtime.orc;
	struct table table;

	if (!orc->count || frame->pc == exo_runtime.hook)
		return step_by_record(frame, top);

	const struct rule *rule = !is_stand_in(frame->pc) && find_table(frame->pc, &table) ?
					  rule_in(&table, frame->pc) :
					  NULL;

	if (!rule || rule->bits >> 8 != orc->call_kind)
		return false;

	uint32_t base = rule->bits & BASE_BITS, fp_base = rule->bits >> 4 & BASE_BITS;
	uint64_t end = (base == orc->from_sp ? frame->sp : frame->fp) + rule->offset;

	if ((base != orc->from_sp && base != orc->from_fp) ||
	    !lies_between(end - 8, frame->sp, top))
		return false;
	if (fp_base == orc->from_callers_sp && lies_between(end + rule->fp_offset, frame->sp, top))
		frame->fp = word_at(end + rule->fp_offset);
	else if (fp_base)
		return false;
	frame->pc = word_at(end - 8);
	frame->sp = end;
	return true;
}

/* In words, or -1 if a copy would be too large. The top of the stack ends every frame. */
int64_t exo_measure_caller(const struct arrival *arrival, uint64_t middle, uint64_t distrust)
{
	uint64_t start = (uint64_t)arrival->arguments, top = middle + exo_runtime.stack_span;
	uint64_t size = end_of_frame(arrival, distrust) - start;

	if (size > top - start)
		size = top - start;
	if (size > start - middle || size > exo_runtime.stack_span >> EXO_COPY_SHIFT)
		return -1;
	return (int64_t)(size / 8);
}
