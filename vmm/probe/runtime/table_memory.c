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

static int move_entries(struct runtime *runtime, struct text *text)
{
	struct region *next = &runtime->next_table;

	/* The word that is never searched keeps the old table from looking leaked to kmemleak. */
	if (lookup_copy(&runtime->table, next) ||
	    region_store(next, next->size - sizeof(gva_t), sizeof(gva_t), runtime->table.address) ||
	    region_store(&runtime->anchor, MEMBER(exo_anchor, memory[EXO_MEMORY_SPARE]), 0) ||
	    table_memory_publish(runtime, next, text) || text_commit(text))
		return -1;
	region_close(&runtime->table);
	runtime->table = *next;
	*next = (struct region){ 0 };
	return 0;
}

static int choose_next_size(struct runtime *runtime, uint64_t size)
{
	uint64_t available = 0;

	region_close(&runtime->next_table);

	int result = memory_put(runtime, memory_home(runtime, EXO_MEMORY_SPARE)) ?:
			     memory_available(runtime, &available);

	while (size < LOOKUP_LARGEST && 2 * size <= available / PARTS_OF_AVAILABLE)
		size *= 2;
	runtime->next_table_size = result ? 0 : size;
	return result;
}

int table_memory_grow(struct runtime *runtime, size_t sites)
{
	struct pause *pause = &runtime->pause;
	uint64_t size = least_size(runtime, sites);

	if (!size)
		return 0;

	int result = runtime->next_table_size < size ? choose_next_size(runtime, size) : 0;

	if (!result)
		result = memory_get(runtime, memory_home(runtime, EXO_MEMORY_SPARE),
				    runtime->next_table_size + EXO_TABLE_OVERFLOW,
				    &runtime->next_table);
	result = result ?: pause_begin(runtime, pause);
	result = result ?: pause_end(runtime, pause, move_entries(runtime, &pause->text));
	if (result != PROGRESS_WAITING)
		runtime->next_table_size = 0;
	return result;
}
