/*
 * The size of a caller's frame, for a wide wrap. x86-64 kernels mostly keep no frame pointer, so it
 * comes from their ORC tables, which are read here as vmm/linux/unwind_orc.c reads them.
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

static uint64_t end_by_table(const struct table *table, const struct arrival *arrival)
{
	uint32_t low = 0;

	for (uint32_t high = table->count; low < high;) {
		uint32_t middle = low + (high - low) / 2;

		if (start_of(table, middle) < arrival->caller)
			low = middle + 1;
		else
			high = middle;
	}
	if (!low)
		return UNKNOWN;

	const struct rule *rule = &table->rules[low - 1];

	if ((rule->bits & BASE_BITS) == exo_runtime.orc.from_sp)
		return (uint64_t)arrival->arguments + rule->offset;
	return (rule->bits & BASE_BITS) == exo_runtime.orc.from_fp ? arrival->fp : UNKNOWN;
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

/* An address above the caller's outgoing arguments. Code that is made at run time keeps %rbp. */
static uint64_t end_of_frame(const struct arrival *arrival, uint64_t distrust)
{
	const struct exo_orc *orc = &exo_runtime.orc;
	struct table table = { (const int32_t *)orc->addresses, (const struct rule *)orc->rules,
			       orc->count };
	uint64_t caller = arrival->caller;

	if (caller == exo_runtime.hook)
		return arrival->fp;
	if (!table.count)
		return arrival->fp | distrust;
	if (caller == orc->stand_ins[0] || caller == orc->stand_ins[1])
		return UNKNOWN;
	if (caller > start_of(&table, 0) && caller <= start_of(&table, table.count - 1))
		return end_by_table(&table, arrival);
	if (!orc->modules)
		return UNKNOWN;

	uint64_t module = find_module(caller - 1);

	if (!module)
		return arrival->fp;
	table = (struct table){ (const int32_t *)word_at(module + orc->module_addresses),
				(const struct rule *)word_at(module + orc->module_rules),
				number_at(module + orc->module_count) };
	return end_by_table(&table, arrival);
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
