#include "vmm/expr/suggest.h"

#include <bpf/btf.h>
#include <stdio.h>

#include "vmm/expr/value.h"
#include "vmm/linux/symbols.h"

#define MAX_MEMBERS 4096
#define REMEMBERED_LENGTH 160
#define REMEMBERED_SEARCHES 8

typedef void search_names(struct nearest *nearest, const struct kernel *kernel);

/*
 * A search through all of a kernel's names takes milliseconds, and a pattern may bind one
 * expression to tens of thousands of functions that all lack the same name.
 */
struct search {
	search_names *search;
	const struct kernel *kernel;
	char wanted[REMEMBERED_LENGTH];
	char found[NEAREST_COUNT][REMEMBERED_LENGTH];
};

static void offer_at(struct nearest *nearest, const struct btf *btf, uint32_t offset)
{
	const char *name = btf__name_by_offset(btf, offset);

	if (name && *name)
		nearest_offer(nearest, name);
}

static void offer_members(struct nearest *nearest, struct type record, unsigned int depth,
			  unsigned int *seen)
{
	record = type_resolve(record);

	const struct btf_type *info = btf__type_by_id(record.btf, record.id);

	if (!info || !btf_is_composite(info) || depth > VALUE_MAX_DEPTH)
		return;
	for (int i = 0; i < btf_vlen(info) && ++*seen < MAX_MEMBERS; i++) {
		const struct btf_member *member = btf_members(info) + i;

		if (member->name_off)
			offer_at(nearest, record.btf, member->name_off);
		else
			offer_members(nearest, (struct type){ record.btf, member->type }, depth + 1,
				      seen);
	}
}

void suggest_members(struct nearest *nearest, struct type record)
{
	unsigned int seen = 0;

	offer_members(nearest, record, 0, &seen);
}

static void search_globals(struct nearest *nearest, const struct kernel *kernel)
{
	const struct btf *btf = types_of(kernel, NULL);

	for (int number = 1; number <= VALUE_MAX_ERRNO; number++)
		if (errno_name(number))
			nearest_offer(nearest, errno_name(number));
	for (uint32_t id = 1; btf && id < btf__type_cnt(btf); id++) {
		const struct btf_type *info = btf__type_by_id(btf, id);

		for (int i = 0; btf_is_any_enum(info) && i < btf_vlen(info); i++)
			offer_at(nearest, btf,
				 btf_is_enum(info) ? btf_enum(info)[i].name_off :
						     btf_enum64(info)[i].name_off);
	}
	for (size_t i = 0, count = symbol_count(kernel); i < count; i++) {
		struct symbol symbol;

		symbol_get(kernel, i, &symbol);
		nearest_offer(nearest, symbol.name);
	}
}

static void search_types(struct nearest *nearest, const struct kernel *kernel)
{
	const struct btf *btf = types_of(kernel, NULL);

	for (uint32_t id = 1; btf && id < btf__type_cnt(btf); id++) {
		const struct btf_type *info = btf__type_by_id(btf, id);

		if (btf_is_composite(info) || btf_is_any_enum(info) || btf_is_typedef(info))
			offer_at(nearest, btf, info->name_off);
	}
}

static const struct search *remembered(search_names *search, const struct kernel *kernel,
				       const char *wanted)
{
	static __thread struct search searches[REMEMBERED_SEARCHES];
	static __thread size_t next;
	struct nearest nearest = { .wanted = wanted };

	for (size_t i = 0; i < REMEMBERED_SEARCHES; i++)
		if (searches[i].search == search && searches[i].kernel == kernel &&
		    !strncmp(searches[i].wanted, wanted, REMEMBERED_LENGTH - 1))
			return &searches[i];

	struct search *entry = &searches[next++ % REMEMBERED_SEARCHES];

	search(&nearest, kernel);
	*entry = (struct search){ .search = search, .kernel = kernel };
	snprintf(entry->wanted, REMEMBERED_LENGTH, "%s", wanted);
	for (size_t i = 0; i < NEAREST_COUNT && nearest.names[i]; i++)
		snprintf(entry->found[i], REMEMBERED_LENGTH, "%s", nearest.names[i]);
	return entry;
}

static void offer_found(struct nearest *nearest, const struct search *search)
{
	for (size_t i = 0; i < NEAREST_COUNT && search->found[i][0]; i++)
		nearest_offer(nearest, search->found[i]);
}

void suggest_globals(struct nearest *nearest, const struct kernel *kernel)
{
	offer_found(nearest, remembered(search_globals, kernel, nearest->wanted));
}

void suggest_types(struct nearest *nearest, const struct kernel *kernel)
{
	offer_found(nearest, remembered(search_types, kernel, nearest->wanted));
}
