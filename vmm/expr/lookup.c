#include "vmm/expr/lookup.h"

#include <bpf/btf.h>
#include <stdio.h>

#include "vmm/base/nearest.h"
#include "vmm/expr/names.h"
#include "vmm/expr/suggest.h"

enum keyword {
	KEYWORD_CHAR,
	KEYWORD_SHORT,
	KEYWORD_INT,
	KEYWORD_LONG,
	KEYWORD_SIGNED,
	KEYWORD_UNSIGNED,
	KEYWORD_COUNT,
};

#define MAX_WORDS 4 /* unsigned long long int */

/* The types that the traced function's module adds to the kernel's: ids `*first` and up. */
static const struct btf *module_types(const struct binder *binder, uint32_t *first)
{
	if (!binder->function || !binder->function->module)
		return NULL;

	const struct btf *core = types_of(binder->kernel, NULL);
	const struct btf *own = types_of(binder->kernel, binder->function->module);

	if (!core || own == core)
		return NULL;
	*first = btf__type_cnt(core);
	return own;
}

static bool has_name(const struct btf *btf, uint32_t offset, const char *name)
{
	const char *found = btf__name_by_offset(btf, offset);

	return found && !strcmp(found, name);
}

static bool enum_has(const struct btf *btf, const struct btf_type *info, const char *name,
		     int64_t *value)
{
	for (int i = 0; btf_is_any_enum(info) && i < btf_vlen(info); i++) {
		bool wide = btf_is_enum64(info);

		if (!has_name(btf, wide ? btf_enum64(info)[i].name_off : btf_enum(info)[i].name_off,
			      name))
			continue;
		*value = (int64_t)(wide ? btf_enum64_value(btf_enum64(info) + i) :
					  value_extend(btf_enum(info)[i].val, 32, btf_kflag(info)));
		return true;
	}
	return false;
}

bool bind_find_enumerator(const struct binder *binder, const char *name, int64_t *value,
			  struct type *type)
{
	uint32_t first = 0;
	const struct btf *own = module_types(binder, &first);

	for (uint32_t id = first; own && id < btf__type_cnt(own); id++) {
		*type = (struct type){ own, id };
		if (enum_has(own, btf__type_by_id(own, id), name, value))
			return true;
	}
	return enumerator_find(binder->kernel, name, value, type);
}

static bool has_tag(const struct btf_type *info, const char *tag)
{
	if (!tag)
		return btf_is_typedef(info);
	if (!strcmp(tag, "enum"))
		return btf_is_any_enum(info);
	return strcmp(tag, "union") ? btf_is_struct(info) : btf_is_union(info);
}

/* `tag` is "struct", "union", "enum" or NULL. */
static bool find_named(const struct binder *binder, const char *tag, const char *name,
		       struct ctype *out)
{
	uint32_t first = 0;
	const struct btf *own = module_types(binder, &first);
	struct type type;
	char whole[256];

	for (uint32_t id = first; own && id < btf__type_cnt(own); id++) {
		const struct btf_type *info = btf__type_by_id(own, id);

		if (has_tag(info, tag) && has_name(own, info->name_off, name)) {
			*out = ctype_of((struct type){ own, id }, NULL);
			return true;
		}
	}
	snprintf(whole, sizeof(whole), "%s%s%s", tag ? tag : "", tag ? " " : "", name);
	if (!type_find(binder->kernel, whole, &type))
		return false;
	*out = ctype_of(type, NULL);
	return true;
}

/* u8, s64, uint32_t and so on, which a kernel has in its BTF only if it happens to use them. */
static bool find_sized(const char *name, struct ctype *out)
{
	static const char *const names[][4] = {
		{ "u8", "s8", "uint8_t", "int8_t" },
		{ "u16", "s16", "uint16_t", "int16_t" },
		{ "u32", "s32", "uint32_t", "int32_t" },
		{ "u64", "s64", "uint64_t", "int64_t" },
	};

	for (size_t size = 0; size < ARRAY_SIZE(names); size++) {
		for (size_t i = 0; i < ARRAY_SIZE(names[0]); i++) {
			if (!strcmp(name, names[size][i])) {
				*out = ctype_integer(1U << size, i % 2);
				return true;
			}
		}
	}
	return false;
}

static bool find_word(const struct binder *binder, const char *name, struct ctype *out)
{
	if (!strcmp(name, "void"))
		*out = ctype_simple(CTYPE_VOID);
	else if (!strcmp(name, "bool") || !strcmp(name, "_Bool"))
		*out = ctype_simple(CTYPE_BOOL);
	else
		return find_named(binder, NULL, name, out) || find_sized(name, out);
	return true;
}

bool bind_is_type(void *context, const char *name)
{
	struct ctype type;

	return !bind_is_local(context, name) && find_word(context, name, &type);
}

/* `long unsigned int` and all its other spellings. */
static bool find_spelled(const struct binder *binder, const char *const *words, size_t count,
			 struct ctype *out)
{
	static const char *const keywords[] = {
		"char", "short", "int", "long", "signed", "unsigned"
	};
	size_t seen[KEYWORD_COUNT] = { 0 }, known = 0;

	for (size_t i = 0; i < count; i++) {
		for (size_t keyword = 0; keyword < KEYWORD_COUNT; keyword++) {
			seen[keyword] += !strcmp(words[i], keywords[keyword]);
			known += !strcmp(words[i], keywords[keyword]);
		}
	}

	size_t signs = seen[KEYWORD_SIGNED] + seen[KEYWORD_UNSIGNED];
	size_t sizes = seen[KEYWORD_CHAR] + seen[KEYWORD_SHORT] + !!seen[KEYWORD_LONG];
	uint32_t size = seen[KEYWORD_CHAR]  ? 1 :
			seen[KEYWORD_SHORT] ? 2 :
			seen[KEYWORD_LONG]  ? 8 :
					      4;

	if (!count || known < count || signs > 1 || sizes > 1 || seen[KEYWORD_LONG] > 2 ||
	    seen[KEYWORD_INT] + seen[KEYWORD_CHAR] > 1)
		return false;
	*out = size == 1 && !signs ? ctype_char(binder->kernel) :
				     ctype_integer(size, !seen[KEYWORD_UNSIGNED]);
	return true;
}

static bool is_tag(const char *word)
{
	return !strcmp(word, "struct") || !strcmp(word, "union") || !strcmp(word, "enum");
}

static int refuse_type(struct binder *binder, const struct syntax *syntax, const char *const *words,
		       size_t count)
{
	const char *text = binder->expr->text;
	uint32_t start = syntax->token->start, end = syntax->token[syntax->words - 1].end;
	struct nearest nearest = { .wanted = count ? words[count - 1] : "" };
	struct ctype type;

	if (count == 1 && find_named(binder, "struct", words[0], &type))
		return syntax_error(ERROR_NOT_FOUND, text, start, "no type '%s': write 'struct %s'",
				    words[0], words[0]);
	if (count == 1 || (count == 2 && is_tag(words[0])))
		suggest_types(&nearest, binder->kernel);
	return syntax_error(ERROR_NOT_FOUND, text, start, "no type '%.*s'%s", (int)(end - start),
			    text + start, nearest_text(&nearest));
}

int bind_type(struct binder *binder, const struct syntax *syntax, struct ctype *out)
{
	const char *words[MAX_WORDS + 1];
	size_t count = 0;

	for (size_t i = 0; i < syntax->words && count < ARRAY_SIZE(words); i++)
		if (!syntax_is_qualifier(syntax->token[i].text))
			words[count++] = syntax->token[i].text;
	if (!find_spelled(binder, words, count, out) &&
	    !(count == 1 && find_word(binder, words[0], out)) &&
	    !(count == 2 && is_tag(words[0]) && find_named(binder, words[0], words[1], out)))
		return refuse_type(binder, syntax, words, count);
	for (uint32_t i = 0; i < syntax->stars; i++)
		*out = ctype_pointer_to(*out);
	return 0;
}
