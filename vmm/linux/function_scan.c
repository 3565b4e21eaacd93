#include "vmm/linux/function_scan.h"

#include "vmm/linux/parts.h"
#include "vmm/linux/symbols.h"

#define MAX_FUNCTION_BYTES 2048

void function_scan(const struct kernel *kernel, const char *name, struct code_facts *out)
{
	uint8_t code[MAX_FUNCTION_BYTES];
	struct symbol symbol;

	out->count = 0;
	if (!symbol_find(kernel, name, 0, &symbol) ||
	    !range_has(kernel->space.text, symbol.address))
		return;

	size_t size = MIN(symbol.size, sizeof(code));

	if (!image_read(&kernel->space, symbol.address, code, size))
		kernel_arch(kernel)->code->scan(code, size, symbol.address, out);
}
