#include "vmm/expr/access.h"

#include <bpf/btf.h>

#include "vmm/base/nearest.h"
#include "vmm/expr/bind.h"
#include "vmm/expr/node.h"
#include "vmm/expr/path.h"
#include "vmm/expr/suggest.h"

struct node *bind_address(struct binder *binder, const struct syntax *syntax)
{
	struct node *node = bind_any(binder, syntax->operands[0]);

	if (!node)
		return NULL;
	if (node->is_symbol && node->operation == OP_CONSTANT)
		return node_retype(node, ctype_pointer_to(ctype_simple(CTYPE_VOID)));
	if (node->is_bitfield)
		return bind_refuse(binder, syntax->token, "a bitfield has no address");
	if (!node->is_place || node->operation != OP_LOAD)
		return bind_refuse(binder, syntax->token,
				   "only what lies in the guest's memory has an address");
	return node_retype(node->operands[0], ctype_pointer_to(node->type));
}

struct node *bind_dereference(struct binder *binder, const struct token *at, struct node *pointer)
{
	pointer = node_as_scalar(binder, at, pointer);
	if (!pointer)
		return NULL;
	if (pointer->type.kind != CTYPE_POINTER)
		return bind_refuse(
			binder, at,
			"'%s' is not a pointer: cast it to one, as in (struct file *)arg0",
			ctype_name(pointer->type).text);

	struct ctype target = ctype_target(binder->kernel, pointer->type);

	if (target.kind == CTYPE_VOID || target.kind == CTYPE_OPAQUE)
		return bind_refuse(binder, at,
				   "cannot read through '%s': cast it to a pointer to a known type",
				   ctype_name(pointer->type).text);
	return node_load(binder, target, pointer, 0);
}

/* A member or an element of an object that lies in guest memory or was passed by value. */
static struct node *part_of(struct binder *binder, const struct token *at, struct node *object,
			    struct ctype type, const struct member *member)
{
	bool bitfield = member->bit_size && ctype_is_integer(type);
	uint64_t bits = bitfield ? member->bit_offset + member->bit_size : type.size * 8ULL;
	uint64_t offset = (uint64_t)member->offset + member->bit_offset / 8;
	bool by_value = object->operation == OP_FIELD;

	if (bitfield && member->bit_size > 64)
		return bind_refuse(binder, at, "a bitfield of more than 64 bits cannot be read");
	if (bitfield && ctype_is_wide(type))
		type = ctype_integer(8, type.is_signed);
	if ((bitfield && member->bit_size > type.size * 8) ||
	    (by_value && member->offset * 8ULL + bits > object->type.size * 8ULL))
		return bind_refuse(binder, at, "this does not lie within '%s'",
				   ctype_name(object->type).text);

	struct node *part = by_value ? node_leaf(binder, OP_FIELD, type, object->number + offset) :
				       node_load(binder, type, object->operands[0], offset);

	if (part && bitfield) {
		part->is_bitfield = true;
		part->bit_offset = member->bit_offset % 8;
		part->width = member->bit_size;
	}
	return part;
}

/* As in a debugger, -> and . both take a struct or a pointer to one. */
struct node *bind_member(struct binder *binder, const struct syntax *syntax)
{
	const struct token *name = syntax->token, *at = name - 1;
	struct node *object = bind_value(binder, syntax->operands[0]);
	struct member member;

	if (object && (ctype_is_scalar(object->type) || object->type.kind == CTYPE_ARRAY))
		object = bind_dereference(binder, at, object);
	if (!object)
		return NULL;
	if (object->type.kind != CTYPE_RECORD)
		return bind_refuse(binder, at, "'%s' has no members",
				   ctype_name(object->type).text);
	if (!type_member(object->type.type, name->text, &member)) {
		struct nearest nearest = { .wanted = name->text };

		suggest_members(&nearest, object->type.type);
		return bind_error(ERROR_NOT_FOUND, binder, name, "'%s' has no member '%s'%s",
				  ctype_name(object->type).text, name->text,
				  nearest_text(&nearest));
	}
	return part_of(binder, name, object, ctype_of(member.type, name->text), &member);
}

struct node *bind_step(struct binder *binder, const struct token *at, enum operation operation,
		       struct node *pointer, struct node *count)
{
	struct ctype offset = ctype_integer(8, true);

	count = pointer ? node_convert(binder, node_as_integer(binder, at, count), offset) : NULL;
	if (!count)
		return NULL;

	struct ctype target = ctype_target(binder->kernel, pointer->type);

	if (!target.size && target.kind != CTYPE_VOID)
		return bind_refuse(binder, at, "the size of '%s' is not known",
				   ctype_name(target).text);
	if (target.size > 1)
		count = node_binary(binder, OP_MULTIPLY, offset, count,
				    node_constant(binder, offset, target.size));
	return node_binary(binder, operation, pointer->type, pointer, count);
}

static struct node *element_by_value(struct binder *binder, const struct token *at,
				     struct node *array, const struct node *index)
{
	struct ctype element = ctype_target(binder->kernel, array->type);

	if (index->operation != OP_CONSTANT || !element.size ||
	    index->number >= array->type.size / element.size)
		return bind_refuse(binder, at,
				   "'%s' was passed by value, and needs a constant index within it",
				   ctype_name(array->type).text);
	return part_of(binder, at, array, element,
		       &(struct member){ .offset = index->number * element.size });
}

struct node *bind_index(struct binder *binder, const struct syntax *syntax)
{
	const struct token *at = syntax->token;
	struct node *base = bind_value(binder, syntax->operands[0]);
	struct node *index = base ? bind_value(binder, syntax->operands[1]) : NULL;

	index = node_as_integer(binder, at, index);
	if (!base || !index)
		return NULL;
	if (base->type.kind == CTYPE_STRING)
		return node_binary(binder, OP_STRING_AT, ctype_char(binder->kernel), base, index);
	if (base->type.kind == CTYPE_ARRAY && base->operation == OP_FIELD)
		return element_by_value(binder, at, base, index);
	base = node_as_scalar(binder, at, base);
	if (base && base->type.kind == CTYPE_POINTER)
		base = bind_step(binder, at, OP_ADD, base, index);
	return bind_dereference(binder, at, base);
}

static struct node *bind_str(struct binder *binder, const struct syntax *syntax)
{
	const struct token *at = syntax->token;
	struct ctype string = ctype_simple(CTYPE_STRING);

	if (!syntax->operands[0] || syntax->operands[2])
		return bind_refuse(binder, at, "write str(pointer) or str(pointer, length)");

	struct node *source = bind_any(binder, syntax->operands[0]);

	if (!source)
		return NULL;
	if (source->is_symbol && source->operation == OP_LOAD)
		source = source->operands[0];
	if (!syntax->operands[1] && (source->type.kind == CTYPE_ARRAY || source->type.is_text)) {
		source->type.is_text = true;
		return node_as_string(binder, at, source);
	}
	source = node_as_scalar(binder, at, source);
	if (!source || !syntax->operands[1])
		return node_unary(binder, OP_STRING_READ, string, source);
	return node_binary(binder, OP_STRING_READ, string, source,
			   node_as_integer(binder, at, bind_value(binder, syntax->operands[1])));
}

static bool is_struct(struct ctype type, const char *name)
{
	if (type.kind != CTYPE_RECORD)
		return false;

	struct type resolved = type_resolve(type.type);
	const char *tag = btf__name_by_offset(resolved.btf,
					      btf__type_by_id(resolved.btf, resolved.id)->name_off);

	return tag && !strcmp(tag, name);
}

static struct node *bind_path(struct binder *binder, const struct syntax *syntax)
{
	static const char usage[] =
		"path() takes one struct file, path or dentry, or a pointer to it";
	const struct token *at = syntax->token;
	struct path_layout layout;

	if (!syntax->operands[0] || syntax->operands[1])
		return bind_refuse(binder, at, usage);

	struct node *object = bind_value(binder, syntax->operands[0]);

	if (object && object->type.kind == CTYPE_POINTER)
		object = bind_dereference(binder, at, object);
	if (!object)
		return NULL;

	bool is_file = is_struct(object->type, "file"),
	     is_dentry = is_struct(object->type, "dentry");

	if (object->operation != OP_LOAD ||
	    !(is_file || is_dentry || is_struct(object->type, "path")))
		return bind_refuse(binder, at, "%s, not '%s'", usage,
				   ctype_name(object->type).text);
	if (path_layout_read(binder->kernel, &layout))
		return bind_error(ERROR_UNSUPPORTED, binder, at, "%s", error_text());
	if (is_file)
		object = node_load(binder, object->type, object->operands[0],
				   layout.offsets[PATH_FILE_PATH]);

	struct node *path = node_unary(binder, OP_PATH, ctype_simple(CTYPE_STRING),
				       object ? object->operands[0] : NULL);

	if (!path)
		return NULL;
	path->number = !is_dentry;
	path->data = allocate(1, sizeof(layout));
	if (!path->data)
		return NULL;
	memcpy(path->data, &layout, sizeof(layout));
	return path;
}

struct node *bind_call(struct binder *binder, const struct syntax *syntax)
{
	const char *name = syntax->token->text;

	if (!strcmp(name, "str"))
		return bind_str(binder, syntax);
	if (!strcmp(name, "path"))
		return bind_path(binder, syntax);
	return bind_error(ERROR_NOT_FOUND, binder, syntax->token,
			  "no function '%s': there are only str() and path()", name);
}
