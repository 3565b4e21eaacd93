#include "vmm/expr/ntop.h"

#include "vmm/expr/ip.h"
#include "vmm/expr/node.h"

static bool is_socket_address(struct ctype type)
{
	static const char *const names[] = { "sockaddr",	 "sockaddr_in",
					     "sockaddr_in6",	 "sockaddr_inet",
					     "sockaddr_unsized", "__kernel_sockaddr_storage" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (ctype_is_struct(type, names[i]))
			return true;
	return false;
}

/* 0 if the type does not say. A union such as nf_inet_addr holds either kind. */
static int family_of_object(struct ctype type)
{
	if (type.kind != CTYPE_ARRAY && type.kind != CTYPE_INTEGER &&
	    !ctype_is_struct(type, "in_addr") && !ctype_is_struct(type, "in6_addr"))
		return 0;
	if (type.size == IPV4_SIZE)
		return FAMILY_IPV4;
	return type.size == IPV6_SIZE ? FAMILY_IPV6 : 0;
}

static struct node *refuse_type(struct binder *binder, const struct token *at, struct ctype type)
{
	return bind_refuse(binder, at, "'%s' is no IP address, which has 4 or 16 bytes",
			   ctype_name(type).text);
}

/* `room` is the number of bytes that `source` has. */
static struct node *make(struct binder *binder, const struct token *at, enum operation operation,
			 struct node *source, uint32_t room, struct node *family)
{
	if (family && family->operation == OP_CONSTANT) {
		if (family->number != FAMILY_IPV4 && family->number != FAMILY_IPV6)
			return bind_refuse(binder, at, "the family must be AF_INET or AF_INET6");
		if (family->number == FAMILY_IPV6 && room < IPV6_SIZE)
			return bind_refuse(binder, at, "this is too small for an IPv6 address");
	}

	struct node *node =
		node_binary(binder, operation, ctype_simple(CTYPE_STRING), source, family);

	if (node)
		node->number = room;
	return node;
}

static struct node *family_constant(struct binder *binder, int family)
{
	return node_constant(binder, ctype_integer(4, true), family);
}

static struct node *of_integer(struct binder *binder, const struct token *at, struct node *integer,
			       struct node *family)
{
	uint32_t size = integer->type.size;

	if (size < IPV4_SIZE)
		return refuse_type(binder, at, integer->type);
	if (!family)
		family = family_constant(binder, size == IPV6_SIZE ? FAMILY_IPV6 : FAMILY_IPV4);
	return make(binder, at, OP_IP_VALUE, integer, size, family);
}

static struct node *of_socket_address(struct binder *binder, struct node *pointer,
				      struct node *family)
{
	struct node *node = node_unary(binder, OP_IP_READ, ctype_simple(CTYPE_STRING), pointer);

	if (node) {
		node->operands[1] = family;
		node->number = IP_IN_SOCKET_ADDRESS;
	}
	return node;
}

/* `object` is the type at `pointer`, of which `room` bytes may be read. */
static struct node *of_memory(struct binder *binder, const struct token *at, struct node *pointer,
			      struct ctype object, uint32_t room, struct node *family)
{
	if (is_socket_address(object))
		return of_socket_address(binder, pointer, family);
	if (room < IPV4_SIZE)
		return refuse_type(binder, at, object);
	if (!family && !family_of_object(object))
		return bind_refuse(binder, at,
				   "'%s' does not say which kind of address it is: write "
				   "ntop(AF_INET, ...) or ntop(AF_INET6, ...)",
				   ctype_name(object).text);
	return make(binder, at, OP_IP_READ, pointer, room,
		    family ?: family_constant(binder, family_of_object(object)));
}

static struct node *of_passed_object(struct binder *binder, const struct token *at,
				     const struct node *object, struct node *family)
{
	uint32_t size = object->type.size;

	if (is_socket_address(object->type) || (size != IPV4_SIZE && size != IPV6_SIZE) ||
	    (!family && !family_of_object(object->type)))
		return bind_refuse(binder, at,
				   "'%s' was passed by value: name the member with the address",
				   ctype_name(object->type).text);

	struct node *integer = node_within(binder, OP_FIELD, ctype_integer(size, false), object, 0);

	return integer ? of_integer(binder, at, integer, family) : NULL;
}

struct node *bind_ntop(struct binder *binder, const struct token *at, struct node **operands)
{
	struct node *source = operands[1] ?: operands[0];
	struct node *family = operands[1] ? node_as_integer(binder, at, operands[0]) : NULL;

	if (operands[1] && !family)
		return NULL;
	if (ctype_is_integer(source->type))
		return of_integer(binder, at, source, family);
	if (source->type.kind == CTYPE_POINTER)
		return of_memory(binder, at, source, ctype_target(binder->kernel, source->type),
				 IPV6_SIZE, family);
	if (source->operation == OP_LOAD)
		return of_memory(binder, at, source->operands[0], source->type,
				 source->type.size ?: IPV6_SIZE, family);
	return source->operation == OP_FIELD ? of_passed_object(binder, at, source, family) :
					       refuse_type(binder, at, source->type);
}
