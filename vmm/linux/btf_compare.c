#include "vmm/linux/btf_compare.h"

#include "vmm/base/error.h"

#define MAX_VISITS 4096
#define MAX_DEPTH 16

static bool same_name(struct type a, uint32_t in_a, struct type b, uint32_t in_b)
{
	return !strcmp(type_string(a, in_a), type_string(b, in_b));
}

/* NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_DEPTH */
static bool same_members(struct type a, struct type b, size_t depth, size_t *visits)
{
	const struct btf_type *left = type_record(a), *right = type_record(b);

	if (btf_kind(left) != btf_kind(right) || btf_vlen(left) != btf_vlen(right) ||
	    depth == MAX_DEPTH || ++*visits > MAX_VISITS)
		return false;
	for (size_t i = 0; i < btf_vlen(left); i++) {
		const struct btf_member *ours = &btf_members(left)[i];
		const struct btf_member *theirs = &btf_members(right)[i];
		struct type inner = { a.btf, ours->type }, other = { b.btf, theirs->type };
		bool is_nameless =
			btf_is_composite(type_record(inner)) && !type_record(inner)->name_off;

		if (!same_name(a, ours->name_off, b, theirs->name_off) ||
		    btf_member_bit_offset(left, i) != btf_member_bit_offset(right, i) ||
		    btf_member_bitfield_size(left, i) != btf_member_bitfield_size(right, i) ||
		    (is_nameless && !same_members(inner, other, depth + 1, visits)))
			return false;
	}
	return true;
}

static int compare_composite(const char *name, struct type given, struct type own)
{
	const char *kind = btf_is_union(type_record(own)) ? "union" : "struct";

	if (type_size(given) != type_size(own))
		return error_set("%s %.80s has %u bytes, not %u", kind, name, type_size(own),
				 type_size(given));
	if (!same_members(given, own, 0, &(size_t){ 0 }))
		return error_set("%s %.80s has other members", kind, name);
	return 0;
}

static int compare_enum(const char *name, struct type given, struct type own)
{
	const struct btf_type *left = type_record(given), *right = type_record(own);
	bool same = btf_vlen(left) == btf_vlen(right);

	for (size_t i = 0; same && i < btf_vlen(left); i++)
		same = btf_enum(left)[i].val == btf_enum(right)[i].val &&
		       same_name(given, btf_enum(left)[i].name_off, own,
				 btf_enum(right)[i].name_off);
	return same ? 0 : error_set("enum %.80s has other values", name);
}

/* The one type of that kind and name, or 0. */
static uint32_t sole_type(const struct types *types, const char *name, unsigned int kind)
{
	return types_lookup(types, name, kind, 1) ? 0 : types_lookup(types, name, kind, 0);
}

int types_compare(const struct types *given, const struct types *own)
{
	int (*const comparisons[])(const char *name, struct type given, struct type own) = {
		[BTF_KIND_STRUCT] = compare_composite,
		[BTF_KIND_UNION] = compare_composite,
		[BTF_KIND_ENUM] = compare_enum,
	};

	for (struct type type = { given->btf, 1 }; type.id < btf__type_cnt(type.btf); type.id++) {
		const char *name = type_string(type, type_record(type)->name_off);
		unsigned int kind = btf_kind(type_record(type));

		if (kind >= ARRAY_SIZE(comparisons) || !comparisons[kind] ||
		    !sole_type(given, name, kind))
			continue;

		struct type counterpart = { own->btf, sole_type(own, name, kind) };

		if (counterpart.id && comparisons[kind](name, type, counterpart))
			return -1;
	}
	return 0;
}
