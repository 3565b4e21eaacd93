#include "vmm/expr/access.h"

#include "vmm/expr/bind.h"
#include "vmm/expr/lookup.h"
#include "vmm/expr/names.h"
#include "vmm/expr/node.h"
#include "vmm/expr/objects.h"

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

/* As in a debugger, -> and . both take a struct or a pointer to one. */
struct node *bind_member(struct binder *binder, const struct syntax *syntax)
{
	const struct token *name = syntax->token, *at = name - 1;
	const struct syntax *left = syntax->operands[0];

	if (left->kind == SYNTAX_LEAF && bind_is_args(binder, left->token))
		return bind_argument(binder, name);

	struct node *object = bind_value(binder, left);

	if (object && (ctype_is_scalar(object->type) || object->type.kind == CTYPE_ARRAY))
		object = bind_dereference(binder, at, object);
	return bind_member_named(binder, object && object->type.kind == CTYPE_RECORD ? name : at,
				 name->text, object);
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
		return bind_passed_element(binder, at, base, index);
	base = node_as_scalar(binder, at, base);
	if (base && base->type.kind == CTYPE_POINTER)
		base = bind_step(binder, at, OP_ADD, base, index);
	return bind_dereference(binder, at, base);
}

/* The part of `object` that the third operand of container_of() names. */
static struct node *designate(struct binder *binder, const struct syntax *syntax,
			      struct node *object)
{
	const struct token *at = syntax->token;

	if (syntax->kind == SYNTAX_LEAF && at->kind == TOKEN_NAME)
		return bind_member_named(binder, at, at->text, object);
	if (syntax->kind != SYNTAX_MEMBER && syntax->kind != SYNTAX_INDEX)
		return bind_refuse(binder, at, "expected a member's name");
	object = designate(binder, syntax->operands[0], object);
	if (!object || syntax->kind == SYNTAX_MEMBER)
		return bind_member_named(binder, at, at->text, object);
	if (object->type.kind != CTYPE_ARRAY)
		return bind_refuse(binder, at, "'%s' is no array", ctype_name(object->type).text);
	return bind_dereference(binder, at,
				bind_step(binder, at, OP_ADD, node_as_scalar(binder, at, object),
					  bind_value(binder, syntax->operands[1])));
}

/* As the kernel's macro does, this catches the wrong member. A module may repeat a type. */
static bool may_point_to(const struct binder *binder, struct ctype pointer, struct ctype member)
{
	if (pointer.kind != CTYPE_POINTER)
		return pointer.size == sizeof(gva_t);

	struct ctype target = ctype_target(binder->kernel, pointer);

	if (target.kind == CTYPE_VOID || member.kind == CTYPE_ARRAY)
		return true;
	return target.size == member.size && !strcmp(ctype_tag(target), ctype_tag(member));
}

struct node *bind_container_of(struct binder *binder, const struct syntax *syntax)
{
	const struct token *at = syntax->token;

	if (!syntax->operands[2])
		return bind_refuse(binder, at, "write container_of(pointer, type, member)");

	struct node *pointer = node_as_scalar(binder, at, bind_value(binder, syntax->operands[0]));
	struct ctype type, word = ctype_integer(8, false);

	if (!pointer || bind_type(binder, syntax->operands[1], &type))
		return NULL;

	struct node *origin = node_load(binder, type, node_constant(binder, word, 0), 0);
	struct node *member = designate(binder, syntax->operands[2], origin);

	if (!member)
		return NULL;
	if (member->is_bitfield)
		return bind_refuse(binder, at, "a bitfield has no address");
	if (!may_point_to(binder, pointer->type, member->type))
		return bind_refuse(binder, at, "that member is '%s', to which '%s' does not point",
				   ctype_name(member->type).text, ctype_name(pointer->type).text);

	/* As a sum, so that a read through the result is blamed on a pointer that is NULL. */
	struct node *back = node_binary(binder, OP_SUBTRACT, word, node_constant(binder, word, 0),
					member->operands[0]);

	return node_binary(binder, OP_ADD, ctype_pointer_to(type), pointer, back);
}
