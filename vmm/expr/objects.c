#include "vmm/expr/objects.h"

#include "vmm/base/nearest.h"
#include "vmm/expr/node.h"
#include "vmm/expr/suggest.h"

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

	struct node *part = by_value ? node_within(binder, OP_FIELD, type, object, offset) :
				       node_load(binder, type, object->operands[0], offset);

	if (part && bitfield) {
		part->is_bitfield = true;
		part->bit_offset = member->bit_offset % 8;
		part->width = member->bit_size;
	}
	return part;
}

struct node *bind_member_named(struct binder *binder, const struct token *at, const char *name,
			       struct node *object)
{
	struct member member;

	if (!object)
		return NULL;
	if (object->type.kind != CTYPE_RECORD)
		return bind_refuse(binder, at, "'%s' has no members",
				   ctype_name(object->type).text);
	if (!type_member(object->type.type, name, &member)) {
		struct nearest nearest = { .wanted = name };

		suggest_members(&nearest, object->type.type);
		return bind_error(ERROR_NOT_FOUND, binder, at, "'%s' has no member '%s'%s",
				  ctype_name(object->type).text, name, nearest_text(&nearest));
	}
	return part_of(binder, at, object, ctype_of(member.type, name), &member);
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

struct node *bind_passed_element(struct binder *binder, const struct token *at, struct node *array,
				 const struct node *index)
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
