#include "vmm/probe/table.h"

#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/base/hash.h"
#include "vmm/linux/modules.h"
#include "vmm/linux/symbols.h"

#define MOST_SITES (1 << 19)

/*
 * These run on the interrupted task's stack, while its preempt count shows no interrupt. So does
 * the pair with which a preemptible riscv64 kernel guards its vector registers around each trap.
 */
static bool is_interrupt_edge(const char *name)
{
	if (strstr(name, "riscv_v_context_nesting_") == name)
		return true;
	return strstr(name, "irq") &&
	       (strstr(name, "irq_enter") == name || strstr(name, "irq_exit") == name ||
		!strcmp(name, "__irq_exit_rcu") || strstr(name, "preempt_schedule_irq") ||
		strstr(name, "irqentry_exit"));
}

static struct site *site_create(struct table *table, struct function function, size_t name_size)
{
	if (table->all.count == MOST_SITES) {
		error_set("the guest has had more than %d sites", MOST_SITES);
		return NULL;
	}

	struct site *site = allocate(1, sizeof(*site) + name_size);

	if (!site || vector_reserve(&table->dirty, table->all.count + 1) ||
	    vector_push(&table->all, site)) {
		free(site);
		return NULL;
	}
	site->function = function;
	site->function.index = table->all.count - 1;
	return site;
}

/* A module may have been rebuilt since it was last loaded. */
static bool is_same(struct table *table, const struct site *site, const struct ftrace_site *record)
{
	const struct prototype *old = site->function.prototype;

	if (site->function.module != record->module ||
	    (site->function.name != record->name && strcmp(site->function.name, record->name) != 0))
		return false;
	if (!old || !record->module)
		return true;

	const struct prototype *now = prototype_of(table->kernel, record->function);

	if (!now || !now->known || !old->known)
		return now == old;
	return now->type.btf == old->type.btf && now->type.id == old->type.id;
}

/* They come back in the order in which they were made, so the search goes on where it ended. */
static struct site *find_former(struct table *table, const struct site_list *former, size_t *cursor,
				const struct ftrace_site *record)
{
	for (size_t i = 0; record->module && i < former->count; i++) {
		struct site *site = former->items[(*cursor + i) % former->count];

		if (!site->present && is_same(table, site, record)) {
			*cursor += i + 1;
			return site;
		}
	}
	return NULL;
}

/* Leaves in `next` the sites that are where they were, and NULL for the other records. */
static void keep_unmoved(struct table *table, struct site_list *next)
{
	const struct ftrace_site *records = table->records.list.items;
	size_t at = 0;

	for_each_site(site, &table->functions) {
		while (at < next->count && records[at].function < site->function.address)
			at++;
		site->present = at < next->count &&
				records[at].function == site->function.address &&
				is_same(table, site, &records[at]);
		if (site->present)
			next->items[at] = site;
		else if (site->slot)
			table_mark(table, site);
	}
}

static int add_new(struct table *table, struct site_list *next, struct site_list *former)
{
	const struct arch_callsites *callsites = kernel_arch(table->kernel)->callsites;
	size_t cursor = 0;

	for (size_t i = 0; i < next->count; i++) {
		const struct ftrace_site *record = &table->records.list.items[i];
		struct site *site = next->items[i];

		if (!site) {
			const struct function function = { record->name, record->module,
							   .source = SOURCE_FUNCTION };

			site = find_former(table, former, &cursor, record) ?:
				       site_create(table, function, 0);
			if (!site)
				return -1;
			site->interrupt_edge = is_interrupt_edge(record->name);
			site->function.address = record->function;
			site->present = site->fresh = true;
			site->transient = record->init || record->module;
			if (!callsites->locate(record->function, record->ip, table->literals,
					       &site->callsite))
				site->callsite.size = 0;
			next->items[i] = site;
		}
		site->in_use = record->in_use;
	}
	return 0;
}

static int merge(struct table *table, struct site_list *next)
{
	struct site_list former = { 0 };
	int result = 0;

	keep_unmoved(table, next);
	for_each_site(site, &table->all)
		if (!site->present && site->function.source == SOURCE_FUNCTION &&
		    site->function.module && !result)
			result = vector_push(&former, site);
	result = result ?: add_new(table, next, &former);
	free((void *)former.items);
	return result;
}

/* 0 while a module is coming, since ftrace enables its records at some time in that state. */
static uint64_t hash_modules(const struct kernel *kernel)
{
	size_t count;
	const struct module *modules = modules_get(kernel, &count);
	uint64_t hash = 1;

	for (size_t i = 0; i < count; i++) {
		if (modules[i].state == MODULE_COMING)
			return 0;
		hash = hash_word(hash_word(hash ^ (uintptr_t)modules[i].name) ^ modules[i].text);
	}
	return hash;
}

bool table_has_fresh_sites(const struct table *table)
{
	for_each_site(site, &table->all)
		if (site->fresh && site->present)
			return true;
	return false;
}

bool table_is_current(struct table *table)
{
	return table->modules && !table_has_fresh_sites(table) && !modules_refresh(table->kernel) &&
	       hash_modules(table->kernel) == table->modules;
}

int table_refresh(struct table *table)
{
	struct site_list next = { 0 }, *present = &table->functions;

	table->spellings.kernel = table->kernel;
	table->literals = symbol_address(table->kernel, "ftrace_ops_nop_func");
	if (modules_refresh(table->kernel) || sites_read(table->kernel, &table->records) ||
	    vector_reserve(&next, table->records.list.count + 1))
		return -1;
	next.count = table->records.list.count;
	table->modules = hash_modules(table->kernel);

	int result = merge(table, &next);

	free((void *)present->items);
	*present = next;
	present->count = 0;
	for (size_t i = 0; i < next.count; i++)
		if (next.items[i])
			next.items[present->count++] = next.items[i];
	return result;
}

struct site *table_add(struct table *table, const char *prefix, const struct function *function)
{
	struct site_list *sites = &table->others[function->source];
	size_t name_size = strlen(prefix) + strlen(function->name) + 1;
	struct site *site = vector_reserve(sites, sites->count + 1) ?
				    NULL :
				    site_create(table, *function, name_size);

	if (!site)
		return NULL;
	snprintf(site->name, name_size, "%s%s", prefix, function->name);
	site->function.name = site->name;
	site->own_name = site->name + strlen(prefix);
	site->present = true;
	sites->items[sites->count++] = site;
	return site;
}

void table_free(struct table *table)
{
	struct site_list *lists[] = { &table->all, &table->functions, &table->by_slot,
				      &table->dirty };

	for_each_site(site, &table->all) {
		needs_free(&site->needs);
		if (site->function.source != SOURCE_FUNCTION)
			free((void *)site->function.prototype);
		free(site);
	}
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		free((void *)lists[i]->items);
	for (size_t i = 0; i < SOURCE_COUNT; i++) {
		free((void *)table->others[i].items);
		free(table->followed[i].items);
		for (size_t j = 0; j < table->kept[i].count; j++)
			free(table->kept[i].items[j]);
		free((void *)table->kept[i].items);
	}
	map_free(&table->identities);
	spellings_free(&table->spellings);
	free(table->syscalls.items);
	free(table->records.list.items);
	*table = (struct table){ 0 };
}

struct site *table_find(const struct table *table, gva_t function)
{
	const struct site_list *present = &table->functions;
	size_t low = 0, high = present->count;

	while (low < high) {
		size_t middle = (low + high) / 2;
		struct site *site = present->items[middle];

		if (site->function.address == function)
			return site;
		if (site->function.address < function)
			low = middle + 1;
		else
			high = middle;
	}
	return NULL;
}

struct site *table_find_callsite(const struct table *table, gva_t address)
{
	for (gva_t offset = 0; offset <= CALLSITE_MAX_SIZE; offset += 4) {
		struct site *site = table_find(table, address - offset);

		if (site && site->callsite.address == address)
			return site;
	}
	return NULL;
}

int table_need_prototype(struct table *table, struct site *site)
{
	if (!site->function.prototype)
		site->function.prototype = prototype_of(table->kernel, site->function.address);
	return site->function.prototype ? 0 : -1;
}

void table_mark(struct table *table, struct site *site)
{
	for (; site; site = site->carrier) {
		if (!site->dirty)
			table->dirty.items[table->dirty.count++] = site;
		site->dirty = true;
	}
}

void table_set_needs(struct table *table, struct site *site, struct needs needs)
{
	needs_free(&site->needs);
	site->needs = needs;
	table_mark(table, site);
}
