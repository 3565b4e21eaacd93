#include "vmm/trace/redirect.h"

#include "vmm/linux/symbols.h"

#define LONGEST_CHAIN 64

int redirect_resolve(struct tracer *tracer, const struct table *table)
{
	const char *name = tracer->info.spec.redirect;
	struct symbol symbol, second;

	if (!symbol_find(table->kernel, name, 0, &symbol))
		return error_of(ERROR_NOT_FOUND, "--redirect: the guest has no function '%s'",
				name);
	if (symbol_find(table->kernel, name, 1, &second) && second.address != symbol.address)
		return error_of(ERROR_USAGE, "--redirect: several functions are named '%s'", name);
	if (!symbol.module && (symbol.address < symbol_address(table->kernel, "_stext") ||
			       symbol.address >= symbol_address(table->kernel, "_etext")))
		return error_of(ERROR_USAGE,
				"--redirect: '%s' is not a function that the guest keeps", name);
	tracer->redirect = symbol.address;
	return 0;
}

static gva_t target_at(const struct bindings *bindings, const struct site *site)
{
	const struct binding_list *list = bindings_at(bindings, site);

	for_each_binding(binding, list)
		if (binding->root && binding->tracer->redirect)
			return binding->tracer->redirect;
	return 0;
}

static bool leads_back(const struct table *table, const struct bindings *bindings, gva_t target,
		       const struct site *origin)
{
	for (int i = 0; target && i < LONGEST_CHAIN; i++) {
		const struct site *site = table_find(table, target);

		if (site == origin)
			return true;
		target = site ? target_at(bindings, site) : 0;
	}
	return target;
}

/* A module's function could be freed while a site elsewhere still leads to it. */
static bool may_vanish_first(const struct table *table, gva_t target, const struct site *site)
{
	const struct site *own = table_find(table, target);
	struct symbol symbol;

	if (!symbol_at(table->kernel, target, &symbol) || !symbol.module)
		return false;
	for (size_t i = 0; own && i < table->records.list.count; i++)
		if (table->records.list.items[i].function == target)
			return table->records.list.items[i].init ||
			       symbol.module != site->function.module;
	return true;
}

int redirect_check(const struct tracer *tracer, const struct table *table,
		   const struct bindings *bindings, const struct site *site)
{
	const struct prototype *target = prototype_of(table->kernel, tracer->redirect);
	const struct prototype *own = site->function.prototype;
	const char *from = site->function.name, *to = tracer->info.spec.redirect;
	AUTO_BUFFER both = { 0 };

	if (!target)
		return -1;
	if (!own->trusted || !target->trusted)
		return error_of(ERROR_UNSUPPORTED,
				"--redirect: BTF has no reliable prototype for %s",
				own->trusted ? to : from);
	if (!prototype_equal(own, target)) {
		prototype_declare(&both, own, from);
		buffer_puts(&both, " and ");
		prototype_declare(&both, target, to);
		return error_of(ERROR_USAGE, "--redirect: the prototypes differ: %s",
				buffer_text(&both));
	}
	if (target_at(bindings, site))
		return error_of(ERROR_BUSY, "--redirect: another tracer redirects %s already",
				from);
	if (leads_back(table, bindings, tracer->redirect, site))
		return error_of(ERROR_USAGE, "--redirect: %s would lead back to %s for ever", to,
				from);
	if (may_vanish_first(table, tracer->redirect, site))
		return error_of(ERROR_UNSUPPORTED,
				"--redirect: %s is in a module that could be unloaded before %s",
				to, from);
	return 0;
}
