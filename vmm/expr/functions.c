#include "vmm/expr/functions.h"

#include "vmm/base/nearest.h"
#include "vmm/expr/node.h"
#include "vmm/expr/ntop.h"
#include "vmm/expr/objects.h"
#include "vmm/expr/path.h"
#include "vmm/expr/per_cpu.h"
#include "vmm/expr/task.h"
#include "vmm/expr/vector.h"

static struct node *bind_str(struct binder *binder, const struct token *at, struct node **operands)
{
	struct ctype string = ctype_simple(CTYPE_STRING);
	struct node *source = operands[0];

	if (source->is_symbol && source->operation == OP_LOAD)
		source = source->operands[0];
	if (!operands[1] && (source->type.kind == CTYPE_ARRAY || source->type.is_text)) {
		source->type.is_text = true;
		return node_as_string(binder, at, source);
	}
	source = node_as_scalar(binder, at, source);
	if (!source || !operands[1])
		return node_unary(binder, OP_STRING_READ, string, source);
	return node_binary(binder, OP_STRING_READ, string, source,
			   node_as_integer(binder, at, operands[1]));
}

static struct node *bind_path(struct binder *binder, const struct token *at, struct node **operands)
{
	static const char usage[] =
		"path() takes one struct file, path or dentry, or a pointer to it";
	struct path_layout layout;
	struct node *object = operands[0];

	if (object->type.kind == CTYPE_POINTER)
		object = bind_dereference(binder, at, object);
	if (!object)
		return NULL;

	bool is_file = ctype_is_struct(object->type, "file"),
	     is_dentry = ctype_is_struct(object->type, "dentry");

	if (object->operation != OP_LOAD ||
	    !(is_file || is_dentry || ctype_is_struct(object->type, "path")))
		return bind_refuse(binder, at, "%s, not '%s'", usage,
				   ctype_name(object->type).text);
	if (path_layout_read(binder->kernel, &layout))
		return bind_error(ERROR_UNSUPPORTED, binder, at, "%s", error_text());
	if (is_file)
		object = node_load(binder, object->type, object->operands[0],
				   layout.offsets[PATH_FILE_PATH]);

	struct node *path = node_unary(binder, OP_PATH, ctype_simple(CTYPE_STRING),
				       object ? object->operands[0] : NULL);

	if (path)
		path->number = !is_dentry;
	return node_attach(path, &layout, sizeof(layout));
}

static struct node *swap_bytes(struct binder *binder, const struct token *at,
			       struct node **operands, uint32_t size)
{
	struct ctype type = ctype_integer(size, false);
	struct node *number = node_as_integer(binder, at, operands[0]);

	return node_unary(binder, OP_SWAP_BYTES, type, node_convert(binder, number, type));
}

static struct node *bind_ntohs(struct binder *binder, const struct token *at,
			       struct node **operands)
{
	return swap_bytes(binder, at, operands, sizeof(uint16_t));
}

static struct node *bind_ntohl(struct binder *binder, const struct token *at,
			       struct node **operands)
{
	return swap_bytes(binder, at, operands, sizeof(uint32_t));
}

static struct node *bind_ksym(struct binder *binder, const struct token *at, struct node **operands)
{
	return node_unary(binder, OP_SYMBOL, ctype_simple(CTYPE_STRING),
			  node_as_scalar(binder, at, operands[0]));
}

/* The number of strings that argv() may read; without a limit, more than it ever does. */
static struct node *vector_limit(struct binder *binder, const struct token *at,
				 struct node **operands, struct ctype type)
{
	uint32_t element = type.kind == CTYPE_ARRAY ? ctype_target(binder->kernel, type).size : 0;

	if (operands[1])
		return node_as_integer(binder, at, operands[1]);
	return node_constant(binder, ctype_integer(8, false),
			     element && type.size ? type.size / element : UINT64_MAX);
}

/* Untyped addresses pass, and so do pointers to integers that can hold an address. */
static bool is_vector(const struct binder *binder, struct ctype type, struct vector_layout *layout)
{
	if (type.kind != CTYPE_POINTER)
		return true;

	struct ctype element = ctype_target(binder->kernel, type);

	layout->is_narrow = element.size == sizeof(uint32_t);
	return element.kind == CTYPE_VOID ||
	       (ctype_is_scalar(element) && (layout->is_narrow || element.size == sizeof(gva_t)));
}

static struct node *bind_argv(struct binder *binder, const struct token *at, struct node **operands)
{
	struct node *vector = operands[0];
	struct vector_layout layout;

	/* How exec() hands on the vector of either kind of caller. */
	if (ctype_is_struct(vector->type, "user_arg_ptr"))
		vector = bind_member_named(binder, at, "ptr.native", vector);

	struct node *limit = vector ? vector_limit(binder, at, operands, vector->type) : NULL;

	vector = limit ? node_as_scalar(binder, at, vector) : NULL;
	if (!vector)
		return NULL;
	vector_layout_read(binder->kernel, &layout);
	if (!is_vector(binder, vector->type, &layout))
		return bind_refuse(binder, at, "argv() takes a vector such as 'char **', not '%s'",
				   ctype_name(vector->type).text);
	return node_attach(
		node_binary(binder, OP_VECTOR, ctype_simple(CTYPE_STRING), vector, limit), &layout,
		sizeof(layout));
}

static struct node *bind_cgroup_of(struct binder *binder, const struct token *at,
				   struct node **operands)
{
	struct node *task = operands[0];

	if (task->type.kind == CTYPE_POINTER)
		task = bind_dereference(binder, at, task);
	if (!task)
		return NULL;
	if (task->operation != OP_LOAD || !ctype_is_struct(task->type, "task_struct"))
		return bind_refuse(
			binder, at,
			"cgroup() takes a struct task_struct or a pointer to it, not '%s'",
			ctype_name(task->type).text);
	return bind_cgroup(binder, at, task->operands[0]);
}

static const struct builtin_function functions[] = {
	{ "str", bind_str, 1, 2, .usage = "str(pointer) or str(pointer, length)",
	  .takes_symbol = true },
	{ "path", bind_path, 1, 1, .usage = "path(file)" },
	{ "argv", bind_argv, 1, 2, .usage = "argv(vector) or argv(vector, count)" },
	{ "cgroup", bind_cgroup_of, 1, 1, .usage = "cgroup(task), or just cgroup" },
	{ "ksym", bind_ksym, 1, 1, .usage = "ksym(address)" },
	{ "ntop", bind_ntop, 1, 2, .usage = "ntop(address) or ntop(family, address)" },
	{ "ntohs", bind_ntohs, 1, 1, .usage = "ntohs(number)" },
	{ "ntohl", bind_ntohl, 1, 1, .usage = "ntohl(number)" },
	{ "htons", bind_ntohs, 1, 1, .usage = "htons(number)" },
	{ "htonl", bind_ntohl, 1, 1, .usage = "htonl(number)" },
	{ "per_cpu", bind_per_cpu, 2, 2, .usage = "per_cpu(variable, cpu)" },
	{ "per_cpu_ptr", bind_per_cpu_pointer, 2, 2, .usage = "per_cpu_ptr(pointer, cpu)" },
	{ "this_cpu_ptr", bind_per_cpu_pointer, 1, 1, .usage = "this_cpu_ptr(pointer)" },
	{ "raw_cpu_ptr", bind_per_cpu_pointer, 1, 1, .usage = "raw_cpu_ptr(pointer)" },
	{ "this_cpu_read", bind_per_cpu, 1, 1, .usage = "this_cpu_read(variable)" },
	{ "__this_cpu_read", bind_per_cpu, 1, 1, .usage = "__this_cpu_read(variable)" },
	{ "raw_cpu_read", bind_per_cpu, 1, 1, .usage = "raw_cpu_read(variable)" },
};

static void refuse_unknown(struct binder *binder, const struct token *name)
{
	struct nearest nearest = { .wanted = name->text };

	for (size_t i = 0; i < ARRAY_SIZE(functions); i++)
		nearest_offer(&nearest, functions[i].name);
	nearest_offer(&nearest, SYNTAX_CONTAINER_OF);
	syntax_error(ERROR_NOT_FOUND, binder->expr->text, name->start, "no function '%s'%s",
		     name->text,
		     nearest.names[0] ? nearest_text(&nearest) :
					": an expression cannot call the kernel's");
}

const struct builtin_function *builtin_function_find(struct binder *binder,
						     const struct syntax *syntax)
{
	const struct token *name = syntax->token;
	size_t count = 0;

	while (count < SYNTAX_MAX_OPERANDS && syntax->operands[count])
		count++;
	for (size_t i = 0; i < ARRAY_SIZE(functions); i++) {
		if (strcmp(functions[i].name, name->text) != 0)
			continue;
		if (count >= functions[i].fewest && count <= functions[i].most)
			return &functions[i];
		syntax_error(ERROR_USAGE, binder->expr->text, name->start, "write %s",
			     functions[i].usage);
		return NULL;
	}
	refuse_unknown(binder, name);
	return NULL;
}
