#include "vmm/probe/runtime/table_memory.h"

#include "vmm/base/error.h"
#include "vmm/probe/runtime/lookup.h"
#include "vmm/probe/runtime/memory.h"

/* Half full at most. The largest table has few collisions: it is taken where memory is plentiful.
 */
#define BYTES_PER_SITE (2 * sizeof(struct lookup_entry))
#define PARTS_OF_AVAILABLE 16

int table_memory_get(struct runtime *runtime)
{
	struct exo_resident header;

	if (runtime->literals)
		return 0;
	if (kernel_read(runtime->kernel, runtime->resident, &header, sizeof(header)))
		return -1;
	if (!header.table)
		return memory_get(runtime, memory_home(runtime, EXO_MEMORY_TABLE),
				  LOOKUP_SMALLEST + EXO_TABLE_OVERFLOW, &runtime->table);

	uint64_t size = header.table_mask + sizeof(struct lookup_entry);

	if (size < LOOKUP_SMALLEST || size > LOOKUP_LARGEST || size & (size - 1))
		return error_set(
			"what an earlier vmm left in the guest is damaged; reboot the guest");
	return region_open(&runtime->table, runtime->kernel, header.table,
			   size + EXO_TABLE_OVERFLOW);
}

int table_memory_publish(const struct runtime *runtime, const struct region *table,
			 struct text *text)
{
	uint64_t mask = lookup_mask(table);

	if (runtime->literals)
		return 0;
	if (text_write(text, runtime->resident + offsetof(struct exo_resident, table),
		       &table->address, sizeof(table->address)))
		return -1;
	text_tie(text);
	return text_write(text, runtime->resident + offsetof(struct exo_resident, table_mask),
			  &mask, sizeof(mask));
}

/* 0 if the present one will do. */
static uint64_t least_size(const struct runtime *runtime, size_t sites)
{
	uint64_t size = LOOKUP_SMALLEST;

	while (size < sites * BYTES_PER_SITE && size < LOOKUP_LARGEST)
		size *= 2;
	return !runtime->literals && size + EXO_TABLE_OVERFLOW > runtime->table.size ? size : 0;
}

uint64_t table_memory_needed(const struct runtime *runtime, size_t sites)
{
	uint64_t size = least_size(runtime, sites);

	return size ? size + EXO_TABLE_OVERFLOW : 0;
}

struct growth {
	struct runtime *runtime;
	struct region table;
};

static int move_entries(void *context, struct text *text, struct hazards *hazards)
{
	struct growth *growth = context;
	struct runtime *runtime = growth->runtime;

	/* The word that is never searched keeps the old table from looking leaked to kmemleak. */
	if (lookup_copy(&runtime->table, &growth->table) ||
	    region_store(&growth->table, growth->table.size - sizeof(gva_t), sizeof(gva_t),
			 runtime->table.address) ||
	    region_store(&runtime->anchor, MEMBER(exo_anchor, memory[EXO_MEMORY_SPARE]), 0) ||
	    table_memory_publish(runtime, &growth->table, text) || text_commit(text))
		return -1;
	region_close(&runtime->table);
	runtime->table = growth->table;
	growth->table = (struct region){ 0 };
	return 0;
}

int table_memory_grow(struct runtime *runtime, size_t sites)
{
	gva_t spare = memory_home(runtime, EXO_MEMORY_SPARE);
	uint64_t size = least_size(runtime, sites), available = 0;
	struct growth growth = { .runtime = runtime };

	if (!size)
		return 0;

	int result = memory_put(runtime, spare) ?: memory_available(runtime, &available);

	while (size < LOOKUP_LARGEST && 2 * size <= available / PARTS_OF_AVAILABLE)
		size *= 2;
	if (!result)
		result = memory_get(runtime, spare, size + EXO_TABLE_OVERFLOW, &growth.table);
	if (!result)
		result = runtime_change(runtime, move_entries, &growth);
	region_close(&growth.table);
	return result;
}
