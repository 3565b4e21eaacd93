/* From the patterns of instructions and watchpoints to their sites. */
#include <inttypes.h>
#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/probe/traps.h"

#define MOST_PATTERNS 4096
#define LABEL_SIZE (PROBE_NAME_SIZE + 64)

struct offer {
	struct table *table;
	enum source_kind source;
	bool fresh;
	bool failed; /* for want of memory, where a pattern may also just mean nothing */
	const struct pattern *pattern;
	char label[LABEL_SIZE];
};

/* The one spelling of a pattern, less its module. */
static void spell(const struct probe *probe, char label[LABEL_SIZE])
{
	char offset[24] = "", size[16] = "";

	if (probe->kind == PROBE_LINE) {
		snprintf(label, LABEL_SIZE, "line:%s:%u", probe->name, probe->line);
		return;
	}
	if (probe->offset)
		snprintf(offset, sizeof(offset), "%s0x%" PRIx64, probe->name[0] ? "+" : "",
			 probe->offset);
	if (probe->size)
		snprintf(size, sizeof(size), ":%u", probe->size);
	snprintf(label, LABEL_SIZE, "%s%s%s%s%s", probe->kind == PROBE_WATCH ? "watch:" : "",
		 probe->name, offset, size, probe->reads ? ":rw" : "");
}

/* The site that is there already, or else one that a module has left behind. */
static struct site *find_known(const struct offer *offer, const struct function *function,
			       uint64_t subject)
{
	struct site *former = NULL;

	for_each_site(site, &offer->table->others[offer->source]) {
		if (site->function.module != function->module || site->subject != subject ||
		    strcmp(site->own_name, function->name) != 0)
			continue;
		if (site->present && site->function.address == function->address)
			return site;
		if (!site->present)
			former = site;
	}
	return former;
}

/* A module is in the guest's list before ftrace has enabled its sites, and it will be announced. */
static bool is_half_loaded(const struct table *table, const struct module *module)
{
	if (!module || module->state != MODULE_COMING)
		return false;
	for_each_site(site, &table->functions)
		if (site->function.module == module->name)
			return false;
	return true;
}

static int take(void *context, gva_t address, uint64_t subject)
{
	struct offer *offer = context;
	const struct module *module = module_at(offer->table->kernel, address);
	const struct function function = { offer->label, module ? module->name : NULL, address,
					   .source = offer->source, .is_instant = true };

	if (!pattern_in_module(offer->pattern, function.module) ||
	    (offer->source == SOURCE_INSTRUCTION && is_half_loaded(offer->table, module)))
		return 0;

	struct site *site = find_known(offer, &function, subject);

	if (site && site->present) {
		site->unseen = false;
		return 0;
	}
	site = site ?: table_add(offer->table, "", &function);
	offer->failed = !site;
	if (!site)
		return -1;
	site->function.address = address;
	site->subject = subject;
	site->present = true;
	site->fresh = offer->fresh;
	site->registered = site->unseen = site->trap.is_refused = false;
	return 0;
}

static int offer_all(struct offer offer, trap_resolver resolve, const struct pattern *pattern)
{
	offer.pattern = pattern;
	spell(&pattern->probe, offer.label);
	resolve(offer.table, pattern, &(struct trap_sink){ take, &offer });
	return offer.failed ? -1 : 0;
}

int traps_load(struct table *table, enum source_kind source, trap_resolver resolve,
	       const struct pattern *pattern)
{
	struct pattern_list *kept = &table->kept[source];

	for (size_t i = 0; i < kept->count; i++)
		if (!strcmp(kept->items[i], pattern->text))
			return 0;
	if (kept->count == MOST_PATTERNS)
		return error_of(ERROR_UNSUPPORTED,
				"one vmm takes at most %d different offsets, lines or watchpoints",
				MOST_PATTERNS);

	char *text = allocate(1, strlen(pattern->text) + 1);

	if (!text || vector_push(kept, text)) {
		free(text);
		return -1;
	}
	memcpy(text, pattern->text, strlen(pattern->text) + 1);
	return offer_all((struct offer){ table, source, .fresh = false }, resolve, pattern);
}

int traps_refresh(struct table *table, enum source_kind source, trap_resolver resolve, bool watched)
{
	struct pattern_list *kept = &table->kept[source];

	if (watched && table->modules && table->modules == kept->modules)
		return 0;
	for_each_site(site, &table->others[source])
		site->unseen = site->present;
	for (size_t i = 0; i < kept->count; i++) {
		struct pattern pattern = pattern_parse(kept->items[i]);

		if (offer_all((struct offer){ table, source, .fresh = true }, resolve, &pattern))
			return -1;
	}
	for_each_site(site, &table->others[source]) {
		site->present &= !site->unseen;
		if (site->unseen && site->slot)
			table_mark(table, site);
	}
	kept->modules = table->modules;
	return 0;
}

size_t traps_match(const struct site_list *sites, const struct pattern *pattern, uint8_t *marks,
		   uint8_t bit)
{
	char label[LABEL_SIZE];
	size_t count = 0;

	spell(&pattern->probe, label);
	for_each_site(site, sites)
		if (site->present && !strcmp(site->own_name, label) &&
		    pattern_in_module(pattern, site->function.module))
			count += source_mark(site, marks, bit);
	return count;
}

static int ignore(void *context, gva_t address, uint64_t subject)
{
	return 0;
}

int traps_explain(const struct table *table, trap_resolver resolve, const struct pattern *pattern)
{
	if (pattern_awaits_module(table, pattern->text))
		error_of(ERROR_NOT_FOUND, "no module '%s' is loaded", pattern->module);
	else if (!resolve(table, pattern, &(struct trap_sink){ .take = ignore }))
		error_of(ERROR_NOT_FOUND, "nothing of it is in %s",
			 pattern->module[0] ? pattern->module : "the kernel or its modules");
	return error_context("'%s'", pattern->text);
}

/* Some kernels give their variables the type of code, and early in a boot the rights too. */
static bool is_function(const struct kernel *kernel, const struct symbol *symbol)
{
	gva_t address = symbol->address;

	if (symbol->module)
		return symbol->type == 't' || symbol->type == 'w';
	return (address >= core_symbol(kernel, "_stext") &&
		address < core_symbol(kernel, "_etext")) ||
	       (address >= core_symbol(kernel, "_sinittext") &&
		address < core_symbol(kernel, "_einittext"));
}

int traps_find_symbol(const struct table *table, const struct pattern *pattern, bool is_code,
		      struct symbol *out)
{
	const char *name = pattern->probe.name;
	struct symbol symbol;
	size_t count = 0;

	for (size_t i = 0; symbol_find(table->kernel, name, i, &symbol); i++)
		if (pattern_in_module(pattern, symbol.module) &&
		    is_function(table->kernel, &symbol) == is_code &&
		    (!count || symbol.address != out->address)) {
			*out = symbol;
			count++;
		}
	if (count > 1)
		return error_of(ERROR_USAGE,
				"%zu symbols are named %s; put MODULE: before it, or give the "
				"address from the guest's /proc/kallsyms",
				count, name);
	if (count)
		return 0;
	return error_of(ERROR_NOT_FOUND,
			"the guest lists no %s %s%s; for a module that is not loaded yet, put "
			"MODULE: before it",
			is_code ? "function" : "variable", name,
			is_code ? "" : " (without CONFIG_KALLSYMS_ALL, give the address)");
}

static void append(struct table *table, struct prototype *prototype, struct parameter parameter,
		   const char *type_name)
{
	struct type type;

	if (spelling_type(&table->spellings, type_name, &type))
		parameter_set_type(&parameter, type);
	prototype_append(prototype, parameter);
}

int traps_describe(struct table *table, struct site *site, const char *value_type)
{
	struct prototype *prototype = prototype_create(table->kernel, 2);

	if (!prototype)
		return -1;
	if (value_type)
		append(table, prototype,
		       (struct parameter){ "value", .word = EXO_TRAP_VALUE, .words = 1 },
		       value_type);
	append(table, prototype,
	       (struct parameter){ "regs", .word = EXO_SAMPLE_REGISTERS, .words = 1 },
	       "struct pt_regs *");
	prototype->words = EXO_SAMPLE_REGISTERS + 1;
	site->function.prototype = prototype;
	return 0;
}

/* Nothing runs in a trap that has been taken out, so its slot is free again. */
struct site *traps_find(struct table *table, const struct exo_ops *journal)
{
	return NULL;
}
