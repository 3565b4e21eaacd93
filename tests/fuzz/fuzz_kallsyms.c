/* Finding a kernel whose symbol tables are damaged, in each of their layouts. */
#include <assert.h>

#include "tests/support/toy_kernel.h"
#include "vmm/linux/locate.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/symbols.h"

static void use(struct toy *toy)
{
	struct kernel kernel = { .space.machine = &toy->machine };
	struct symbol symbol, found;

	if (locate_kernel(&kernel.space, &kernel.symbols, &toy->registers, 1))
		return;
	for (size_t i = 0; i < symbol_count(&kernel); i += 37) {
		symbol_get(&kernel, i, &symbol);
		assert(symbol_find(&kernel, symbol.name, 0, &found));
		if (symbol_at(&kernel, symbol.address + 1, &found))
			assert(found.address >= symbol.address);
	}
	symbol_table_free(&kernel.symbols.core);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct toy *toys[TOY_SELF_RELATIVE + 1];
	size_t layout = size % ARRAY_SIZE(toys);

	if (!toys[layout])
		toys[layout] = toy_create((struct toy_options){ .kallsyms = layout });

	struct toy *toy = toys[layout];

	/* Without the later blocks, a search that finds nothing is over sooner. */
	toy->memory->tables[2][1] = toy->memory->tables[2][2] = 0;
	toy_damage(toy, toy->memory->kallsyms, toy->kallsyms_size, data, size, use);
	return 0;
}
