#include "vmm/expr/ctype.h"

#include <bpf/btf.h>
#include <stdio.h>

static struct ctype of_basic(const struct ctype_basic *basic)
{
	return (struct ctype){ .basic = basic,
			       .kind = basic->kind,
			       .size = basic->size,
			       .is_signed = basic->is_signed,
			       .is_text = basic->kind == CTYPE_STRING };
}

struct ctype ctype_integer(uint32_t size, bool is_signed)
{
	static const struct ctype_basic integers[] = {
		{ "unsigned char", CTYPE_INTEGER, 1, false, false },
		{ "signed char", CTYPE_INTEGER, 1, true, false },
		{ "unsigned short", CTYPE_INTEGER, 2, false, false },
		{ "short", CTYPE_INTEGER, 2, true, false },
		{ "unsigned int", CTYPE_INTEGER, 4, false, false },
		{ "int", CTYPE_INTEGER, 4, true, false },
		{ "unsigned long", CTYPE_INTEGER, 8, false, false },
		{ "long", CTYPE_INTEGER, 8, true, false },
		{ "unsigned __int128", CTYPE_INTEGER, 16, false, false },
		{ "__int128", CTYPE_INTEGER, 16, true, false },
	};

	return of_basic(&integers[2 * __builtin_ctz(size) + is_signed]);
}

/* Its sign depends on the CPU and on how the kernel was compiled, so its BTF has the last word. */
struct ctype ctype_char(const struct kernel *kernel)
{
	static const struct ctype_basic fallback = { "char", CTYPE_INTEGER, 1, false, true };
	struct type type;

	if (type_find(kernel, "char", &type) && value_is_character(type) &&
	    ctype_of(type, NULL).kind == CTYPE_INTEGER)
		return ctype_of(type, NULL);
	return of_basic(&fallback);
}

struct ctype ctype_simple(enum ctype_kind kind)
{
	static const struct ctype_basic types[] = {
		[CTYPE_BOOL] = { "bool", CTYPE_BOOL, 1, false, false },
		[CTYPE_STRING] = { "string", CTYPE_STRING, 0, false, false },
		[CTYPE_STACK] = { "stack", CTYPE_STACK, 0, false, false },
		[CTYPE_VOID] = { "void", CTYPE_VOID, 0, false, false },
	};

	return of_basic(&types[kind]);
}

/* What a BTF pointer points to, or an array's element; void for any other type. */
static struct type inner_type(struct type type)
{
	type = type_resolve(type);

	const struct btf_type *info = btf__type_by_id(type.btf, type.id);

	if (info && btf_is_array(info))
		return (struct type){ type.btf, btf_array(info)->type };
	return (struct type){ type.btf, info && btf_is_ptr(info) ? info->type : 0 };
}

static enum ctype_kind kind_of(struct type type, enum value_kind kind)
{
	switch (kind) {
	case VALUE_SIGNED:
	case VALUE_UNSIGNED:
		return CTYPE_INTEGER;
	case VALUE_BOOL:
		return CTYPE_BOOL;
	case VALUE_ENUM:
		return CTYPE_ENUM;
	case VALUE_POINTER:
		return CTYPE_POINTER;
	case VALUE_STRING:
		return CTYPE_ARRAY;
	case VALUE_OBJECT:
		return value_is_array(&(struct value){ .kind = kind, .type = type }) ? CTYPE_ARRAY :
										       CTYPE_RECORD;
	default:
		return type.btf && !type_resolve(type).id ? CTYPE_VOID : CTYPE_OPAQUE;
	}
}

struct ctype ctype_of(struct type type, const char *name)
{
	struct value_shape shape = value_shape_of(type, name);

	return (struct ctype){
		.type = type,
		.kind = kind_of(type, shape.kind),
		.size = shape.size,
		.is_signed = shape.is_signed,
		.is_text = shape.kind == VALUE_STRING ||
			   (shape.kind == VALUE_POINTER && value_is_character(inner_type(type))),
	};
}

struct ctype ctype_pointer_to(struct ctype target)
{
	bool is_text = !target.stars && (target.basic ? target.basic->is_character :
							value_is_character(target.type));

	return (struct ctype){ .type = target.type,
			       .basic = target.basic,
			       .stars = target.stars + 1,
			       .kind = CTYPE_POINTER,
			       .size = sizeof(gva_t),
			       .is_text = is_text };
}

/* BTF often holds a bare declaration of a struct next to its definition. */
static struct type complete(const struct kernel *kernel, struct type type)
{
	struct type resolved = type_resolve(type), found;
	const struct btf_type *info = btf__type_by_id(resolved.btf, resolved.id);
	const char *tag = info ? btf__name_by_offset(resolved.btf, info->name_off) : NULL;
	char name[256];

	if (!tag || !btf_is_fwd(info))
		return type;
	snprintf(name, sizeof(name), "%s %s", btf_kflag(info) ? "union" : "struct", tag);
	return type_find(kernel, name, &found) ? found : type;
}

struct ctype ctype_target(const struct kernel *kernel, struct ctype type)
{
	if (!type.stars)
		return ctype_of(complete(kernel, inner_type(type.type)), NULL);

	struct ctype target = type.basic ? of_basic(type.basic) : ctype_of(type.type, NULL);

	for (uint32_t i = 1; i < type.stars; i++)
		target = ctype_pointer_to(target);
	return target;
}

const char *ctype_tag(struct ctype type)
{
	if (type.kind != CTYPE_RECORD)
		return "";

	struct type resolved = type_resolve(type.type);

	return btf__name_by_offset(resolved.btf, btf__type_by_id(resolved.btf, resolved.id)->name_off) ?:
		       "";
}

static void ctype_declare(struct buffer *out, struct ctype type)
{
	AUTO_BUFFER stars = { 0 };
	bool is_array = type.stars && !type.basic && ctype_of(type.type, NULL).kind == CTYPE_ARRAY;

	buffer_puts(&stars, is_array ? "(" : "");
	for (uint32_t i = 0; i < type.stars; i++)
		buffer_putc(&stars, '*');
	buffer_puts(&stars, is_array ? ")" : "");
	if (type.basic)
		buffer_printf(out, "%s%s%s", type.basic->name, type.stars ? " " : "",
			      buffer_text(&stars));
	else
		type_declare(out, type.type, buffer_text(&stars));
}

struct ctype_name ctype_name(struct ctype type)
{
	AUTO_BUFFER text = { 0 };
	struct ctype_name name;

	ctype_declare(&text, type);
	snprintf(name.text, sizeof(name.text), "%s", buffer_text(&text));
	return name;
}
