/* Accesses to a word of memory, by the guest's hardware breakpoints: see guest/common/watch.c. */
#include <errno.h>
#include <inttypes.h>

#include "arch/paging.h"
#include "vmm/base/error.h"
#include "vmm/linux/trap_path.h"
#include "vmm/probe/hooks.h"
#include "vmm/probe/registration.h"
#include "vmm/probe/runtime/kits.h"
#include "vmm/probe/traps.h"

/* A site's subject is its size, and these. */
#define SIZE_BITS 0xf
#define WITH_READS 0x10
#define ONLY_THE_START 0x20 /* of a larger variable, though no size was asked for */

static unsigned int size_of(const struct site *site)
{
	return site->subject & SIZE_BITS;
}

static unsigned int largest_size(gva_t address, uint64_t room)
{
	unsigned int size = sizeof(uint64_t);

	while (size > 1 && (address % size || size > room))
		size /= 2;
	return size;
}

static int resolve(const struct table *table, const struct pattern *pattern,
		   const struct trap_sink *sink)
{
	const struct probe *probe = &pattern->probe;
	struct symbol symbol = { 0 };

	if (probe->name[0] && traps_find_symbol(table, pattern, false, &symbol))
		return -1;
	if (symbol.size && probe->offset >= symbol.size)
		return error_of(ERROR_USAGE, "%s has only 0x%" PRIx64 " bytes", symbol.name,
				symbol.size);
	if (probe->name[0] && !symbol.size && !probe->size)
		return error_of(ERROR_USAGE,
				"the guest does not tell how large %s is; add :1, :2, :4 or :8",
				symbol.name);

	gva_t address = symbol.address + probe->offset;
	uint64_t room = symbol.size ? symbol.size - probe->offset : sizeof(uint64_t);
	bool is_cut = !probe->size && !probe->offset && room > sizeof(uint64_t);

	return sink->take(sink->context, address,
			  (probe->size ?: largest_size(address, room)) |
				  (probe->reads ? WITH_READS : 0) | (is_cut ? ONLY_THE_START : 0));
}

static int load(struct table *table, const struct pattern *pattern)
{
	if (pattern->probe.kind != PROBE_WATCH)
		return 0;
	return traps_load(table, SOURCE_WATCH, resolve, pattern);
}

static int refresh(struct table *table, bool watched)
{
	return traps_refresh(table, SOURCE_WATCH, resolve, watched);
}

static size_t match(const struct table *table, const struct pattern *pattern, uint8_t *marks,
		    uint8_t bit)
{
	if (pattern->probe.kind != PROBE_WATCH)
		return 0;
	return traps_match(&table->others[SOURCE_WATCH], pattern, marks, bit);
}

static int explain(const struct table *table, const struct pattern *pattern)
{
	return pattern->probe.kind == PROBE_WATCH ? traps_explain(table, resolve, pattern) : 0;
}

static int describe(struct table *table, struct site *site)
{
	static const char *const types[] = { [1] = "u8", [2] = "u16", [4] = "u32", [8] = "u64" };

	return traps_describe(table, site, types[size_of(site)]);
}

static bool is_in(const struct region *region, gva_t address)
{
	return region->address && address - region->address < region->size;
}

static bool is_ours(const struct setup *setup, gva_t address)
{
	const struct runtime *runtime = &setup->runtime;
	bool found = is_in(&runtime->shared, address) || is_in(&runtime->cpu_blocks, address) ||
		     is_in(&runtime->table, address) || is_in(&runtime->rings, address);

	for (size_t i = 0; i < setup->slots.chunk_count; i++)
		found |= is_in(&setup->slots.chunks[i], address);
	return found;
}

static int check_place(const struct setup *setup, const struct site *site)
{
	const struct kernel *kernel = setup->table.kernel;
	gva_t address = site->function.address;
	uint8_t byte;

	if (!address_is_kernel(address))
		return error_of(ERROR_USAGE, "0x%" PRIx64 " is no kernel address", address);
	if (trap_path_check(kernel, address))
		return -1;
	if (kernel_read(kernel, address, &byte, sizeof(byte)))
		return error_of(ERROR_USAGE, "the guest's kernel has no RAM at 0x%" PRIx64,
				address);
	if (address % size_of(site))
		return error_of(ERROR_USAGE,
				"0x%" PRIx64 " is no multiple of %u; watch fewer bytes", address,
				size_of(site));
	if (is_ours(setup, address))
		return error_of(ERROR_UNSUPPORTED, "it lies in the tracer's own memory");
	return 0;
}

static int check_cpu(struct setup *setup)
{
	enum arch_id arch = setup->runtime.machine->arch->id;

	if (arch == ARCH_RISCV64)
		return error_of(ERROR_UNSUPPORTED,
				"watch: needs hardware breakpoints, which riscv64 guests lack");
	if (kits_check_watches(&setup->runtime))
		return -1;
	if (arch == ARCH_ARM64 && !hooks_have(setup, HOOK_STEPPED))
		return error_of(
			ERROR_UNSUPPORTED,
			"this kernel has no callsite where it has stepped past a watchpoint");
	return 0;
}

static int check(struct setup *setup, const struct site *site)
{
	if (check_cpu(setup) || check_place(setup, site))
		return error_context("cannot trace %s", site->function.name);
	if (site->subject & ONLY_THE_START)
		notices_add(
			&setup->notices, "ambiguous",
			"%s is taken for the variable's first %u bytes; for others, add +OFFSET",
			site->function.name, size_of(site));
	return 0;
}

static int explain_refusal(int refusal)
{
	if (refusal == ENOSPC)
		return error_of(ERROR_BUSY,
				"the guest has no hardware watchpoint left; at most %d can be set, "
				"with its own debuggers' and perf's",
				EXO_MAX_WATCHES);
	return error_of(ERROR_UNSUPPORTED, "the guest refuses a hardware watchpoint there with %s",
			strerrorname_np(refusal) ?: "an unknown error");
}

/* QEMU's x86-64 tells of only one of the breakpoints that an access hits. */
static int check_overlap(const struct table *table, const struct site *own)
{
	gva_t start = own->function.address;

	for_each_site(site, &table->others[SOURCE_WATCH])
		if (site != own && site->present && (site->registered || site->needs.wanted) &&
		    start < site->function.address + size_of(site) &&
		    site->function.address < start + size_of(own))
			return error_of(ERROR_USAGE, "it overlaps %s; spell both alike",
					site->function.name);
	return 0;
}

static int provide(struct setup *setup, struct site *site)
{
	if (!traps_are_due(setup, site))
		return 0;
	if (check_overlap(&setup->table, site) ||
	    (is_ours(setup, site->function.address) && check_place(setup, site)))
		return traps_give_up(setup, site, false);

	const struct module *module = module_at(setup->table.kernel, site->function.address);
	const struct exo_ops journal = {
		.module = module ? module->address : 0,
		.target = site->function.address,
		.setter = runtime_code(&setup->runtime, EXO_CODE_SET_WATCH),
		.kind = EXO_SITE_WATCH,
		.watched_size = size_of(site),
		.watches_reads = !!(site->subject & WITH_READS),
	};
	int refusal = 0;
	int result =
		kits_write_watches(&setup->runtime) ?: traps_set(setup, site, &journal, &refusal);

	if (result || !refusal)
		return result;
	explain_refusal(refusal);
	return traps_give_up(setup, site, false);
}

/* The guest has counted the loss itself, and this tells why. */
static uint64_t take_losses(struct setup *setup, struct site *site)
{
	size_t at = offsetof(struct exo_shared, watches[0].stopped_at) +
		    site->trap.index % EXO_MAX_WATCHES * sizeof(struct exo_watch);
	gva_t pc = region_load(&setup->runtime.shared, at, sizeof(pc));
	struct symbol symbol = { "?", .address = pc };

	if (pc && !site->trap.seen) {
		symbol_at(setup->table.kernel, pc, &symbol);
		notices_add(&setup->notices, "yielded",
			    "%s ends on each CPU that accesses it exclusively, as %s+0x%" PRIx64
			    " does: such a loop would never get past a watchpoint",
			    site->function.name, symbol.name, pc - symbol.address);
	}
	site->trap.seen = pc;
	return 0;
}

static bool owns(const struct runtime *runtime, const struct exo_ops *journal)
{
	return journal->kind == EXO_SITE_WATCH;
}

const struct source source_watch = {
	.load = load,
	.refresh = refresh,
	.match = match,
	.explain = explain,
	.describe = describe,
	.check = check,
	.provide = provide,
	.apply = traps_apply,
	.take_losses = take_losses,
	.withdraw = registration_withdraw,
	.owns = owns,
	.find = traps_find,
};
