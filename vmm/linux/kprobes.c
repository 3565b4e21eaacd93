#include "vmm/linux/kprobes.h"

#include <inttypes.h>

#include "arch/code.h"
#include "vmm/base/error.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/structs.h"

#define MOST_ENTRIES 65536
#define LARGEST_FUNCTION MIB
#define KPROBE_BUCKETS 64

struct search {
	const struct kernel *kernel;
	gva_t address;
};

static struct range range_between(const struct kernel *kernel, const char *first, const char *end)
{
	gva_t start = core_symbol(kernel, first);

	return (struct range){ start, start ? core_symbol(kernel, end) - start : 0 };
}

static int covers(void *context, gva_t node)
{
	const struct search *search = context;
	const char *name = "kprobe_blacklist_entry";
	gva_t entry = node - field_find(search->kernel, name, "list").offset;

	return search->address >= member_read(search->kernel, entry, name, "start_addr") &&
	       search->address < member_read(search->kernel, entry, name, "end_addr");
}

/* An early initcall makes the list from a table of functions, which is freed later. */
static bool is_blacklisted(const struct kernel *kernel, gva_t function, gva_t address)
{
	struct range table =
		range_between(kernel, "__start_kprobe_blacklist", "__stop_kprobe_blacklist");
	gva_t list = core_symbol(kernel, "kprobe_blacklist");

	if (range_has(range_between(kernel, "__kprobes_text_start", "__kprobes_text_end"), address))
		return true;
	if (list && kernel_number(kernel, list, sizeof(gva_t)) != list)
		return list_walk(kernel, list, MOST_ENTRIES, covers,
				 &(struct search){ kernel, address }) > 0;
	for (size_t i = 0; i < MIN(table.size / sizeof(gva_t), MOST_ENTRIES); i++)
		if (kernel_number(kernel, table.start + i * sizeof(gva_t), sizeof(gva_t)) ==
		    function)
			return true;
	return false;
}

/* On x86-64, a kprobe's breakpoint or jump hides how long the instructions beneath it are. */
static bool may_have_kprobe(const struct kernel *kernel, struct range code)
{
	gva_t table = core_symbol(kernel, "kprobe_table");
	uint32_t node = field_find(kernel, "kprobe", "hlist").offset;
	struct field address = field_find(kernel, "kprobe", "addr");
	size_t visits = 0;

	for (size_t i = 0; table && i < KPROBE_BUCKETS; i++)
		for (gva_t at = table + i * sizeof(gva_t);
		     (at = kernel_number(kernel, at, sizeof(gva_t)));)
			if (visits++ > MOST_ENTRIES ||
			    range_has(code, field_read(kernel, at - node, address)))
				return true;
	return !table;
}

static int check_code(const struct arch *arch, const char *name, const uint8_t *code, size_t size,
		      size_t offset)
{
	bool is_atomic = false;

	for (size_t at = 0;;) {
		struct instruction next = arch->code->decode(code + at, size - at);

		is_atomic |= next.reserves;
		if (at == offset && is_atomic)
			return error_of(ERROR_UNSUPPORTED,
					"%s+0x%zx is in an atomic sequence, which a trap would "
					"keep from ever ending",
					name, offset);
		if (at == offset || !next.size)
			return 0;
		if (at + next.size > offset)
			return error_of(ERROR_USAGE,
					"%s+0x%zx is in the middle of an instruction; the nearest "
					"start at +0x%zx and +0x%zx",
					name, offset, at, at + next.size);
		is_atomic &= !next.releases;
		at += next.size;
	}
}

/*
 * x86-64 decodes all of a function to see whether a jump could serve as its kprobe, and takes a
 * module's last one to reach to the end of the page. An odd number of zeros there leads beyond it.
 */
static bool is_decoded_beyond_its_page(const struct kernel *kernel, const struct symbol *function)
{
	gva_t end = function->address + function->size;
	size_t size = function->size, at = 0;

	if (kernel_arch(kernel)->id != ARCH_X86_64 || !function->module ||
	    !core_symbol(kernel, "arch_prepare_optimized_kprobe") ||
	    end % kernel_page_size(kernel) ||
	    symbol_set_region(&kernel->symbols, end) ==
		    symbol_set_region(&kernel->symbols, end - 1))
		return false;

	AUTO_FREE uint8_t *code =
		size <= LARGEST_FUNCTION ? kernel_copy(kernel, function->address, size) : NULL;

	for (size_t step = 1; code && step && at < size; at += step)
		step = kernel_arch(kernel)->code->decode(code + at, size - at).size;
	return at != size;
}

int kprobes_check(const struct kernel *kernel, const struct symbol *function, gva_t address)
{
	const struct arch *arch = kernel_arch(kernel);
	size_t offset = address - function->address;
	size_t size = MIN(function->size, offset + CODE_LONGEST_INSTRUCTION);

	if (is_blacklisted(kernel, function->address, address))
		return error_of(ERROR_UNSUPPORTED, "%s is on the guest's blacklist for kprobes",
				function->name);
	if (is_decoded_beyond_its_page(kernel, function))
		return error_of(
			ERROR_UNSUPPORTED,
			"%s is the last function of its module, and a kprobe in it would "
			"make the guest's kernel read beyond that; trace the function itself",
			function->name);
	if (offset >= MIN(size, LARGEST_FUNCTION) ||
	    (arch->id == ARCH_X86_64 &&
	     may_have_kprobe(kernel, (struct range){ function->address, offset })))
		return 0;

	AUTO_FREE uint8_t *code = kernel_copy(kernel, function->address, size);

	return code ? check_code(arch, function->name, code, size, offset) : -1;
}
