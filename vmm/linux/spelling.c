#include "vmm/linux/spelling.h"

#include <stdio.h>

#include "vmm/linux/btf.h"

#define MAX_QUALIFIERS 8
#define MAX_SPELLING 128

enum derivation {
	POINTER_TO,
	POINTER_TO_CONST,
	ARRAY_OF, /* `from` is twice the size of an integer, and 1 more if it is signed */
};

struct derived_key {
	uint32_t derivation;
	uint32_t from;
};

static struct derived_key key_of_pointer(struct type target)
{
	enum derivation derivation = POINTER_TO;

	for (size_t i = 0; i < MAX_QUALIFIERS && btf_is_mod(type_record(target)); i++) {
		if (btf_is_const(type_record(target)))
			derivation = POINTER_TO_CONST;
		target.id = type_record(target)->type;
	}
	return (struct derived_key){ derivation, target.id };
}

/* An array of plain `char` would be shown as a string. */
static bool key_of_array(struct type element, struct derived_key *out)
{
	const struct btf_type *record = type_record(type_resolve(element));

	if (!btf_is_int(record) || btf_int_encoding(record) & BTF_INT_BOOL ||
	    !strcmp(type_string(element, record->name_off), "char"))
		return false;
	*out = (struct derived_key){ ARRAY_OF, 2 * record->size + !!(btf_int_encoding(record) &
								     BTF_INT_SIGNED) };
	return true;
}

static void make_index(struct spellings *spellings, const struct btf *btf)
{
	spellings->derived.value_size = sizeof(uint32_t);
	for (uint32_t id = 1; id < btf__type_cnt(btf); id++) {
		const struct btf_type *record = btf__type_by_id(btf, id);
		struct derived_key key;

		if (btf_is_ptr(record))
			key = key_of_pointer((struct type){ btf, record->type });
		else if (!btf_is_array(record) ||
			 !key_of_array((struct type){ btf, btf_array(record)->type }, &key))
			continue;

		uint32_t *known = map_get(&spellings->derived, &key, sizeof(key));

		if (known && !*known)
			*known = id;
	}
}

static bool derive(struct spellings *spellings, enum derivation derivation, uint32_t from,
		   struct type *out)
{
	const struct btf *btf = types_of(spellings->kernel, NULL);
	const struct derived_key key = { derivation, from };

	if (!spellings->derived.value_size)
		make_index(spellings, btf);

	const uint32_t *id = map_find(&spellings->derived, &key, sizeof(key));

	if (id)
		*out = (struct type){ btf, *id };
	return id;
}

static void point_to(struct spellings *spellings, bool is_const, struct type *type)
{
	bool in_core = type->btf == types_of(spellings->kernel, NULL);

	if (!in_core ||
	    (!derive(spellings, is_const ? POINTER_TO_CONST : POINTER_TO, type->id, type) &&
	     !derive(spellings, is_const ? POINTER_TO : POINTER_TO_CONST, type->id, type)))
		derive(spellings, POINTER_TO, 0, type);
}

/* Copies the words before the first star, less the qualifiers. Returns whether `const` is one. */
static bool take_name(const char *text, char name[MAX_SPELLING])
{
	char words[MAX_SPELLING], *rest;
	bool is_const = false;
	size_t size = 0;

	snprintf(words, sizeof(words), "%.*s", (int)strcspn(text, "*"), text);
	name[0] = '\0';
	for (char *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
		if (!strcmp(word, "const"))
			is_const = true;
		else if (strcmp(word, "volatile") != 0 && strncmp(word, "__attribute__", 13) != 0)
			size += snprintf(name + size, MAX_SPELLING - size, "%s%s", size ? " " : "",
					 word);
	}
	return is_const;
}

bool spelling_type(struct spellings *spellings, const char *text, struct type *out)
{
	char name[MAX_SPELLING];
	bool is_const = take_name(text, name);

	if (!type_find(spellings->kernel, name, out))
		*out = (struct type){ 0 };
	for (const char *star = strchr(text, '*'); star; star = strchr(star + 1, '*')) {
		point_to(spellings, is_const, out);
		is_const = take_name(star + 1, name);
	}
	return out->btf;
}

bool spelling_integer(const struct spellings *spellings, uint32_t size, bool is_signed,
		      struct type *out)
{
	char name[16];

	snprintf(name, sizeof(name), "%c%u", is_signed ? 's' : 'u', 8 * size);
	return size <= sizeof(uint64_t) && type_find(spellings->kernel, name, out) &&
	       type_size(*out) == size;
}

bool spelling_array(struct spellings *spellings, uint32_t size, bool is_signed, struct type *out)
{
	return derive(spellings, ARRAY_OF, 2 * size + is_signed, out);
}

void spellings_free(struct spellings *spellings)
{
	map_free(&spellings->derived);
}
