#include "vmm/probe/runtime/padding.h"

#include <stdio.h>

#include "arch/callsite.h"
#include "vmm/base/error.h"
#include "vmm/linux/symbols.h"

#define CHUNK 4096
#define MARGIN 64

/* Text that the kernel also maps elsewhere, hands to its hypervisor, or copies. */
static const char *const special_text[] = {
	"__hyp_text",	      "__hyp_idmap_text",      "__idmap_text",
	"__entry_tramp_text", "__hibernate_exit_text", "__relocate_new_kernel",
};

static bool is_special(const struct kernel *kernel, gva_t start, gva_t end)
{
	uint64_t page = kernel_page_size(kernel);
	char name[64];

	for (size_t i = 0; i < ARRAY_SIZE(special_text); i++) {
		snprintf(name, sizeof(name), "%s_start", special_text[i]);

		gva_t first = symbol_address(kernel, name);

		snprintf(name, sizeof(name), "%s_end", special_text[i]);
		if (first && end > align_down(first, page) &&
		    start < align_up(symbol_address(kernel, name), page))
			return true;
	}
	return false;
}

static bool is_usable(const struct kernel *kernel, gva_t start, gva_t end)
{
	struct symbol symbol;

	return !is_special(kernel, start, end) &&
	       (!symbol_at(kernel, end - 1, &symbol) || symbol.address <= start);
}

/* From the end, where the alignment of what follows leaves the most. */
static gva_t search(const struct kernel *kernel, gva_t start, gva_t end, size_t size)
{
	uint8_t fill = kernel_arch(kernel)->callsites->fill, bytes[CHUNK];
	size_t wanted = size + 2 * MARGIN, run = 0;

	for (gva_t at = end; at > start;) {
		size_t length = MIN(at - start, (at - 1) % CHUNK + 1);

		if (kernel_read(kernel, at - length, bytes, length))
			return 0;
		while (length--) {
			at--;
			run = bytes[length] == fill ? run + 1 : 0;
			if (run >= wanted && at % MARGIN == 0 && is_usable(kernel, at, at + wanted))
				return at + MARGIN;
		}
	}
	return 0;
}

/* Some kernels map their text in huge pages and leave the rest of the last one executable. */
static gva_t search_past_text(const struct kernel *kernel, gva_t end, size_t size)
{
	gva_t limit = MIN(symbol_address(kernel, "__init_begin"), end + 4 * CHUNK);
	struct kernel_mapping mapping;

	if (kernel_arch(kernel)->id != ARCH_RISCV64 || limit <= end ||
	    kernel_translate(kernel, limit - 1, &mapping) || !mapping.executable)
		return 0;
	return search(kernel, end, limit, size);
}

gva_t padding_find(const struct kernel *kernel, size_t size)
{
	gva_t start = symbol_address(kernel, "_stext"), end = symbol_address(kernel, "_etext");
	gva_t found = search_past_text(kernel, end, size);

	if (!found)
		found = search(kernel, start, end, size);
	if (!found)
		error_of(ERROR_UNSUPPORTED,
			 "this kernel's text has no %zu spare bytes for the tracer's entry code",
			 size);
	return found;
}
