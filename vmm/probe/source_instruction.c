/* Any instruction, by its offset or its source line: see guest/common/kprobe.c. */
#include <errno.h>
#include <inttypes.h>

#include "vmm/base/error.h"
#include "vmm/linux/debuginfo.h"
#include "vmm/linux/kprobes.h"
#include "vmm/linux/structs.h"
#include "vmm/probe/registration.h"
#include "vmm/probe/runtime/kits.h"
#include "vmm/probe/traps.h"

/* A site's subject. */
enum {
	BY_OFFSET,
	BY_LINE
};

static bool is_ours(const struct pattern *pattern)
{
	return pattern->probe.kind == PROBE_OFFSET || pattern->probe.kind == PROBE_LINE;
}

static int take_line(void *context, gva_t address)
{
	const struct trap_sink *sink = context;

	return sink->take(sink->context, address, BY_LINE);
}

static int resolve(const struct table *table, const struct pattern *pattern,
		   const struct trap_sink *sink)
{
	const struct probe *probe = &pattern->probe;
	struct symbol symbol = { 0 };

	if (probe->kind == PROBE_LINE)
		return debuginfo_each_address(table->kernel, probe->name, probe->line, take_line,
					      (void *)sink);
	if (probe->name[0] && traps_find_symbol(table, pattern, true, &symbol))
		return -1;
	if (probe->name[0] && probe->offset >= symbol.size)
		return error_of(ERROR_USAGE, "%s has only 0x%" PRIx64 " bytes", symbol.name,
				symbol.size);
	return sink->take(sink->context, symbol.address + probe->offset, BY_OFFSET);
}

static int load(struct table *table, const struct pattern *pattern)
{
	return is_ours(pattern) ? traps_load(table, SOURCE_INSTRUCTION, resolve, pattern) : 0;
}

static int refresh(struct table *table, bool watched)
{
	return traps_refresh(table, SOURCE_INSTRUCTION, resolve, watched);
}

static size_t match(const struct table *table, const struct pattern *pattern, uint8_t *marks,
		    uint8_t bit)
{
	return is_ours(pattern) ?
		       traps_match(&table->others[SOURCE_INSTRUCTION], pattern, marks, bit) :
		       0;
}

static int explain(const struct table *table, const struct pattern *pattern)
{
	return is_ours(pattern) ? traps_explain(table, resolve, pattern) : 0;
}

static int describe(struct table *table, struct site *site)
{
	return traps_describe(table, site, NULL);
}

/* What a compiler has split off as unlikely has no callsite of its own. */
static bool is_traceable(const struct table *table, const struct symbol *symbol)
{
	const char *cold = strstr(symbol->name, ".cold");
	size_t length = cold ? cold - symbol->name : 0;

	for (size_t i = 0; cold && i < table->functions.count; i++) {
		const struct function *function = &table->functions.items[i]->function;

		if (function->module == symbol->module &&
		    !strncmp(function->name, symbol->name, length) && !function->name[length])
			return true;
	}
	return table_find(table, symbol->address);
}

/* The guest's own kprobe events keep to functions that ftrace may trace, too. */
static int check_place(const struct setup *setup, const struct site *site)
{
	const struct kernel *kernel = setup->table.kernel;
	gva_t address = site->function.address;
	struct symbol symbol;

	if (!symbol_at(kernel, address, &symbol))
		return error_of(ERROR_USAGE, "there is no code at 0x%" PRIx64, address);
	if (!is_traceable(&setup->table, &symbol))
		return error_of(
			ERROR_UNSUPPORTED,
			"%s is data, assembly, marked notrace, or init code that has been freed",
			symbol.name);
	return kprobes_check(kernel, &symbol, address);
}

static bool is_peer(const struct site *own, const struct site *other)
{
	return other->present && !strcmp(own->own_name, other->own_name);
}

/* One copy of a line that cannot be probed does not take the others with it. */
static bool has_sound_peer(const struct setup *setup, const struct site *own)
{
	AUTO_SAVED_ERROR reason = error_save();
	bool found = false;

	for_each_site(site, &setup->table.others[SOURCE_INSTRUCTION])
		found = found || (site != own && is_peer(own, site) && own->subject == BY_LINE &&
				  !check_place(setup, site));
	error_restore(&reason);
	return found;
}

static int check(struct setup *setup, const struct site *own)
{
	size_t copies = 0;

	for_each_site(site, &setup->table.others[SOURCE_INSTRUCTION])
		copies += is_peer(own, site);
	if (copies > EXO_MAX_KPROBES)
		return error_of(ERROR_UNSUPPORTED,
				"%s has %zu copies, and at most %d instructions can be traced",
				own->function.name, copies, EXO_MAX_KPROBES);
	if (kits_check_kprobes(&setup->runtime) ||
	    (check_place(setup, own) && !has_sound_peer(setup, own)))
		return error_context("cannot trace %s", own->function.name);
	return 0;
}

/* The callsite belongs to ftrace and to us. Nothing of the function's own happens up to its end. */
static gva_t place_of(const struct table *table, gva_t address)
{
	struct symbol symbol;
	const struct site *function = symbol_at(table->kernel, address, &symbol) ?
					      table_find(table, symbol.address) :
					      NULL;

	return function ? MAX(address, function->callsite.address + function->callsite.size) :
			  address;
}

static int explain_refusal(const struct table *table, const struct site *site, int refusal)
{
	struct symbol symbol = { "?", .address = site->function.address };

	if (refusal == ENOSPC)
		return error_of(ERROR_UNSUPPORTED, "at most %d instructions can be traced at once",
				EXO_MAX_KPROBES);
	symbol_at(table->kernel, site->function.address, &symbol);
	return error_of(
		ERROR_UNSUPPORTED,
		"the guest refuses a kprobe at %s+0x%" PRIx64 " with %s, as it does in "
		"blacklisted code and at an instruction that it patches or cannot step; try "
		"one nearby",
		symbol.name, site->function.address - symbol.address,
		strerrorname_np(refusal) ?: "an unknown error");
}

static int provide(struct setup *setup, struct site *site)
{
	const struct exo_ops journal = {
		.target = place_of(&setup->table, site->function.address),
		.setter = runtime_code(&setup->runtime, EXO_CODE_SET_KPROBE),
		.kind = EXO_SITE_KPROBE,
	};
	int refusal = 0;

	if (!traps_are_due(setup, site))
		return 0;
	if (!service_pending(&setup->runtime) && check_place(setup, site))
		return traps_give_up(setup, site, has_sound_peer(setup, site));

	int result =
		kits_write_kprobes(&setup->runtime) ?: traps_set(setup, site, &journal, &refusal);

	if (result || !refusal)
		return result;
	explain_refusal(&setup->table, site, refusal);
	return traps_give_up(setup, site, refusal != ENOSPC && has_sound_peer(setup, site));
}

/* A file in the guest's debugfs turns all kprobes off. */
static bool are_armed(const struct kernel *kernel)
{
	gva_t disarmed = core_symbol(kernel, "kprobes_all_disarmed");

	return !disarmed || !kernel_number(kernel, disarmed, sizeof(bool));
}

static bool is_intact(const struct setup *setup, struct text *text, const struct site *site)
{
	return setup->boot != BOOT_PASSED || are_armed(setup->runtime.kernel);
}

static int apply(struct patching *patching, struct site *site)
{
	traps_apply(patching, site);
	if (site->state == SITE_ON && !is_intact(patching->setup, NULL, site)) {
		site->state = SITE_OFF;
		notices_add(&patching->setup->notices, "yielded",
			    "%s is not traced while the guest has 0 in debugfs's kprobes/enabled",
			    site->function.name);
	}
	return 0;
}

/* The kernel runs no handler for a kprobe that is hit within the handler of another. */
static uint64_t take_losses(struct setup *setup, struct site *site)
{
	struct field missed = field_find(setup->runtime.kernel, "kprobe", "nmissed");
	size_t entry = offsetof(struct exo_shared, kprobes[0].kprobe) +
		       site->trap.index % EXO_MAX_KPROBES * sizeof(struct exo_kprobe);
	uint64_t before = site->trap.seen;

	site->trap.seen = region_load(&setup->runtime.shared, entry + missed.offset, missed.size);
	return site->trap.seen - (site->trap.seen < before ? 0 : before);
}

static bool owns(const struct runtime *runtime, const struct exo_ops *journal)
{
	return journal->kind == EXO_SITE_KPROBE;
}

const struct source source_instruction = {
	.load = load,
	.refresh = refresh,
	.match = match,
	.explain = explain,
	.describe = describe,
	.check = check,
	.provide = provide,
	.apply = apply,
	.take_losses = take_losses,
	.withdraw = registration_withdraw,
	.owns = owns,
	.find = traps_find,
	.is_intact = is_intact,
};
