/*
 * System calls. Each rides on the callsite of its wrapper, where it has the call's own arguments in
 * place of a pointer to the user's registers: see struct exo_ops.
 */
#include "vmm/probe/plan.h"
#include "vmm/probe/source.h"

static const struct syscall *syscall_of(const struct table *table, const struct site *site)
{
	return &table->syscalls.items[site->subject];
}

static int add_sites(struct table *table)
{
	if (table->loaded[SOURCE_SYSCALL])
		return 0;
	if (!table->syscalls.count && syscalls_read(table->kernel, &table->syscalls)) {
		table->syscalls.count = 0;
		return -1;
	}
	for (size_t i = 0; i < table->syscalls.count; i++) {
		const struct syscall *syscall = &table->syscalls.items[i];
		const struct function function = { syscall->name, .address = syscall->wrapper,
						   .source = SOURCE_SYSCALL };
		struct site *carrier = table_find(table, syscall->wrapper);

		if (!carrier || carrier->rider)
			continue;
		carrier->rider = table_add(table, "", &function);
		if (!carrier->rider)
			return -1;
		carrier->rider->carrier = carrier;
		carrier->rider->subject = i;
	}
	table->loaded[SOURCE_SYSCALL] = true;
	return 0;
}

static int load(struct table *table, const struct pattern *pattern)
{
	return pattern->probe.kind == PROBE_SYSCALL ? add_sites(table) : 0;
}

/* A glob that fits the kernel's name alone would bring in calls whose names it does not fit. */
static size_t match(const struct table *table, const struct pattern *pattern, uint8_t *marks,
		    uint8_t bit)
{
	size_t count = 0;

	if (pattern->probe.kind != PROBE_SYSCALL)
		return 0;
	for_each_site(site, &table->others[SOURCE_SYSCALL])
		if (pattern_matches(pattern, site->own_name))
			count += source_mark(site, marks, bit);
	if (count)
		return count;
	for_each_site(site, &table->others[SOURCE_SYSCALL])
		if (pattern_matches(pattern, syscall_of(table, site)->kernel_name))
			count += source_mark(site, marks, bit);
	return count;
}

static int describe(struct table *table, struct site *site)
{
	site->function.prototype =
		syscall_prototype(table->kernel, &table->spellings, syscall_of(table, site));
	return site->function.prototype ? 0 : -1;
}

/* The rider's ops are whole before the carrier's can name them. */
static int provide(struct setup *setup, struct site *site)
{
	struct exo_ops ops = { .address = site->function.address, .kind = EXO_SITE_SYSCALL };
	int result = site->carrier->slot ? 0 : setup_assign_slot(setup, site->carrier);

	if (result || site->registered)
		return result;
	if (syscall_places(setup->table.kernel, syscall_of(&setup->table, site), ops.places,
			   &ops.word_mask))
		return -1;
	ops.step = steps_get(&setup->steps, (struct exo_step){ .code = EXO_CODE_RESUME });
	site->ops = ops;
	plan_constants(site);
	result = slot_write(&setup->slots, site->slot, &site->ops);
	site->registered = !result;
	return result;
}

/* Whether it is on depends on its carrier, which is in the same batch. */
static int apply(struct patching *patching, struct site *site)
{
	if (site->registered)
		plan_site(patching->setup, site);
	return 0;
}

static bool owns(const struct runtime *runtime, const struct exo_ops *journal)
{
	return journal->kind == EXO_SITE_SYSCALL;
}

static struct site *find(struct table *table, const struct exo_ops *journal)
{
	const struct site *carrier = add_sites(table) ? NULL : table_find(table, journal->address);

	return carrier ? carrier->rider : NULL;
}

const struct source source_syscall = {
	.load = load,
	.match = match,
	.describe = describe,
	.provide = provide,
	.apply = apply,
	.owns = owns,
	.find = find,
};
