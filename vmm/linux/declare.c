/* C declarations from BTF. A declarator is printed in two parts, before and after its name. */
#include <bpf/btf.h>
#include <ctype.h>

#include "vmm/linux/btf.h"
#include "vmm/linux/prototype.h"
#include "vmm/linux/types.h"

#define MAX_DEPTH 32
#define MAX_STEPS 1024 /* hostile BTF can describe a declaration of any length */

struct printer {
	struct buffer *out;
	size_t start;
	size_t steps;
};

/* NOLINTBEGIN(misc-no-recursion): bounded by MAX_DEPTH and MAX_STEPS */

static void declare(struct printer *printer, struct type type, const char *name, size_t depth);

/* Appends text, with a space if it would run into a word. */
static void put(struct printer *printer, const char *text)
{
	struct buffer *out = printer->out;
	int last = out->size > printer->start ? (uint8_t)out->data[out->size - 1] : ' ';

	if (*text && (isalnum(last) || last == '_' || last == '}'))
		buffer_putc(out, ' ');
	buffer_puts(out, text);
}

static struct type inner_of(struct type type)
{
	const struct btf_type *record = type_record(type);

	return (struct type){ type.btf,
			      btf_is_array(record) ? btf_array(record)->type : record->type };
}

static const struct btf_type *unqualified(struct type type)
{
	for (size_t depth = 0; depth < MAX_DEPTH && btf_is_mod(type_record(type)); depth++)
		type = inner_of(type);
	return type_record(type);
}

static bool needs_parentheses(struct type pointer)
{
	const struct btf_type *target = unqualified(inner_of(pointer));

	return btf_is_array(target) || btf_is_func_proto(target);
}

static void put_named(struct printer *printer, struct type type)
{
	const struct btf_type *record = type_record(type);
	const char *name = type_string(type, record->name_off);

	if (btf_is_union(record) || (btf_is_fwd(record) && btf_kflag(record)))
		put(printer, "union");
	else if (btf_is_struct(record) || btf_is_fwd(record))
		put(printer, "struct");
	else if (btf_is_any_enum(record))
		put(printer, "enum");
	put(printer, *name ? name : btf_kind(record) ? "{...}" : "void");
}

static const char *qualifier_of(const struct btf_type *record)
{
	return btf_is_const(record) ? "const" : btf_is_volatile(record) ? "volatile" : "";
}

static void put_before(struct printer *printer, struct type type, size_t depth)
{
	const struct btf_type *record = type_record(type);

	if (depth >= MAX_DEPTH || printer->steps++ > MAX_STEPS) {
		put(printer, "...");
	} else if (btf_is_ptr(record)) {
		put_before(printer, inner_of(type), depth + 1);
		put(printer, needs_parentheses(type) ? "(*" : "*");
	} else if (btf_is_mod(record)) {
		const struct btf_type *target = unqualified(type);

		/* The elements of a qualified array carry the qualifier again. */
		if (!btf_is_ptr(target) && !btf_is_array(target))
			put(printer, qualifier_of(record));
		put_before(printer, inner_of(type), depth + 1);
		if (btf_is_ptr(target))
			put(printer, qualifier_of(record));
	} else if (btf_is_array(record) || btf_is_func_proto(record)) {
		put_before(printer, inner_of(type), depth + 1);
	} else {
		put_named(printer, type);
	}
}

static void put_parameters(struct printer *printer, struct type type, size_t depth)
{
	const struct btf_type *record = type_record(type);

	buffer_puts(printer->out, btf_vlen(record) ? "(" : "(void");
	for (size_t i = 0; i < btf_vlen(record) && printer->steps++ <= MAX_STEPS; i++) {
		const struct btf_param *parameter = &btf_params(record)[i];

		buffer_puts(printer->out, i ? ", " : "");
		if (parameter->type)
			declare(printer, (struct type){ type.btf, parameter->type },
				type_string(type, parameter->name_off), depth + 1);
		else
			buffer_puts(printer->out, "...");
	}
	buffer_putc(printer->out, ')');
}

static void declare(struct printer *printer, struct type type, const char *name, size_t depth)
{
	put_before(printer, type, depth);
	put(printer, name);
	for (; depth < MAX_DEPTH; depth++, type = inner_of(type)) {
		const struct btf_type *record = type_record(type);

		if (btf_is_ptr(record))
			buffer_puts(printer->out, needs_parentheses(type) ? ")" : "");
		else if (btf_is_array(record))
			buffer_printf(printer->out, "[%u]", btf_array(record)->nelems);
		else if (btf_is_func_proto(record))
			put_parameters(printer, type, depth);
		else if (!btf_is_mod(record))
			break;
	}
}

/* NOLINTEND(misc-no-recursion) */

void type_declare(struct buffer *out, struct type type, const char *name)
{
	declare(&(struct printer){ .out = out, .start = out->size }, type, name, 0);
}

void prototype_declare(struct buffer *out, const struct prototype *prototype, const char *name)
{
	const struct btf_type *record = type_record(prototype->type);
	size_t listed = btf_is_func_proto(record) ? btf_vlen(record) : 0;
	bool variadic = listed && !btf_params(record)[listed - 1].type;
	AUTO_BUFFER call = { 0 };
	struct printer printer = { .out = out, .start = out->size };

	/* From the parameters and not from the type, which for a tracepoint has one more. */
	buffer_printf(&call, "%s(%s", name, prototype->count ? "" : "void");
	for (size_t i = 0; i < prototype->count; i++) {
		buffer_puts(&call, i ? ", " : "");
		type_declare(&call, prototype->parameters[i].type, prototype->parameters[i].name);
	}
	buffer_puts(&call, variadic ? ", ...)" : ")");
	declare(&printer, prototype->result.type, buffer_text(&call), 0);
	out->failed |= call.failed;
}
