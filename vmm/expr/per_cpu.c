#include "vmm/expr/per_cpu.h"

#include "vmm/expr/node.h"
#include "vmm/linux/context.h"
#include "vmm/linux/symbols.h"

static struct node *this_cpu(struct binder *binder)
{
	return node_leaf(binder, OP_FIELD, ctype_integer(4, true), offsetof(struct call, cpu));
}

static struct node *relocate(struct binder *binder, const struct token *at, struct node *pointer,
			     struct node *cpu)
{
	struct per_cpu_bases bases = { core_symbol(binder->kernel, "__per_cpu_offset"),
				       cpus_possible(binder->kernel) };

	if (!bases.table || bases.count < 0)
		return bind_error(ERROR_UNSUPPORTED, binder, at,
				  "cannot find the per-CPU areas of the guest's kernel");

	struct node *node = pointer ? node_unary(binder, OP_PER_CPU, pointer->type, pointer) : NULL;

	if (node)
		node->operands[1] = cpu;
	return node_attach(node, &bases, sizeof(bases));
}

struct node *bind_per_cpu_variable(struct binder *binder, const struct token *name,
				   const struct per_cpu_variable *variable)
{
	struct ctype nothing = ctype_simple(CTYPE_VOID);
	struct ctype type = variable->type.btf ? ctype_of(variable->type, NULL) : nothing;

	if (variable->is_ambiguous)
		return bind_error(ERROR_NOT_FOUND, binder, name,
				  "several kernel symbols bear the name '%s': write the address of "
				  "one, as in per_cpu_ptr((TYPE *)%#llx, 0)",
				  name->text, (unsigned long long)variable->address);

	struct node *address = relocate(
		binder, name, node_constant(binder, ctype_pointer_to(nothing), variable->address),
		binder->function ? this_cpu(binder) : NULL);
	struct node *node = node_load(binder, type, address, 0);

	if (!node || (binder->function && !address->operands[1]))
		return NULL;
	address->bare_name = name;
	node->is_symbol = !variable->type.btf;
	return node;
}

/* Where the object is named that an address lies in. */
static struct node **base_of(struct node **address)
{
	while ((*address)->operation == OP_ADD && (*address)->operands[0]->width == 64)
		address = &(*address)->operands[0];
	return address;
}

/* The bare variable from which a pointer was read, or NULL. */
static const struct token *read_from_bare(struct node *pointer)
{
	while (pointer->operation == OP_LOAD)
		pointer = *base_of(&pointer->operands[0]);
	return pointer->bare_name;
}

static struct node *bind_cpu(struct binder *binder, const struct token *at, struct node **operands)
{
	if (!operands[1])
		return binder->function ?
			       this_cpu(binder) :
			       bind_error(ERROR_NOT_FOUND, binder, at,
					  "%s() belongs to a traced call, and there is none here: "
					  "name a CPU with per_cpu() or per_cpu_ptr()",
					  at->text);

	struct node *cpu = node_as_integer(binder, at, operands[1]);
	int count = cpus_possible(binder->kernel);

	if (cpu && cpu->operation == OP_CONSTANT && count > 0 && cpu->number >= (uint64_t)count)
		return bind_refuse(binder, at, "the guest has no CPU %lld: its last is %d",
				   (long long)cpu->number, count - 1);
	return cpu;
}

/* Makes `*address` that of one CPU's copy. */
static bool choose_cpu(struct binder *binder, const struct token *at, struct node **operands,
		       struct node **address)
{
	struct node **place = base_of(address), *base = *place,
		    *cpu = bind_cpu(binder, at, operands);

	if (!cpu)
		return false;
	if (base->bare_name) {
		base->bare_name = NULL;
		base->operands[1] = cpu;
		return true;
	}
	if (read_from_bare(base))
		return bind_refuse(binder, at,
				   "this follows a pointer out of '%s': do that outside, as in "
				   "per_cpu(variable, 0).pointer->member",
				   read_from_bare(base)->text);
	if (base->operation == OP_PER_CPU || base->operation == OP_CURRENT ||
	    (base->operation == OP_CONSTANT && per_cpu_excludes(binder->kernel, base->number)))
		return bind_refuse(binder, at, "%s() takes per-CPU data, and this is none",
				   at->text);
	*place = relocate(binder, at, base, cpu);
	return *place;
}

struct node *bind_per_cpu(struct binder *binder, const struct token *at, struct node **operands)
{
	struct node *object = operands[0];

	if (!object->is_place || object->operation != OP_LOAD)
		return bind_refuse(binder, at,
				   "%s() takes a per-CPU variable or a part of one; for a pointer "
				   "there are per_cpu_ptr() and this_cpu_ptr()",
				   at->text);
	return choose_cpu(binder, at, operands, &object->operands[0]) ? object : NULL;
}

struct node *bind_per_cpu_pointer(struct binder *binder, const struct token *at,
				  struct node **operands)
{
	struct node *pointer = operands[0];

	if (pointer->type.kind == CTYPE_ARRAY)
		pointer = node_as_scalar(binder, at, pointer);
	if (pointer && pointer->type.kind != CTYPE_POINTER)
		return bind_refuse(binder, at, "%s() takes a pointer, such as &variable, not '%s'",
				   at->text, ctype_name(pointer->type).text);
	return pointer && choose_cpu(binder, at, operands, &pointer) ? pointer : NULL;
}

/* In a tracer of many functions, a variable must not stand in for an argument that some lack. */
static bool check_bare_names(struct binder *binder, const struct node *node)
{
	const struct token *name = node->bare_name;

	if (name && !binder->function)
		return bind_error(ERROR_NOT_FOUND, binder, name,
				  "'%s' is a per-CPU variable: name a CPU, as in per_cpu(%s, 0)",
				  name->text, name->text);
	if (name && parameter_name_is_used(binder->kernel, binder->function->module, name->text))
		return bind_error(ERROR_NOT_FOUND, binder, name,
				  "%s has no argument '%s'; for the per-CPU variable of that name, "
				  "write this_cpu_read(%s)",
				  binder->function->name, name->text, name->text);
	for (size_t i = 0; i < ARRAY_SIZE(node->operands); i++)
		if (node->operands[i] && !check_bare_names(binder, node->operands[i]))
			return false;
	return true;
}

struct node *bind_check_per_cpu(struct binder *binder, struct node *root)
{
	return root && check_bare_names(binder, root) ? root : NULL;
}
