#include "vmm/expr/names.h"

#include <stdio.h>

#include "vmm/base/nearest.h"
#include "vmm/expr/ip.h"
#include "vmm/expr/lookup.h"
#include "vmm/expr/node.h"
#include "vmm/expr/per_cpu.h"
#include "vmm/expr/suggest.h"
#include "vmm/expr/task.h"
#include "vmm/linux/symbols.h"

#define CALL_OFFSET(field) offsetof(struct call, field)

enum builtin {
	BUILTIN_RET,
	BUILTIN_ERR,
	BUILTIN_DURATION,
	BUILTIN_PID,
	BUILTIN_TID,
	BUILTIN_CPU,
	BUILTIN_COMM,
	BUILTIN_FN,
	BUILTIN_CALLER,
	BUILTIN_CURRENT,
	BUILTIN_STACK,
	BUILTIN_NULL, /* from here on they need no call */
	BUILTIN_TRUE,
	BUILTIN_FALSE,
	BUILTIN_COUNT,
};

static const char *const builtin_names[BUILTIN_COUNT] = {
	"ret", "err",	 "duration", "pid",   "tid",  "cpu",  "comm",
	"fn",  "caller", "current",  "stack", "NULL", "true", "false",
};

static enum builtin find_builtin(const char *name)
{
	enum builtin builtin = 0;

	while (builtin < BUILTIN_COUNT && strcmp(builtin_names[builtin], name) != 0)
		builtin++;
	return builtin;
}

/* N for "argN", else -1. */
static int position_of(const char *name)
{
	if (strncmp(name, "arg", 3) != 0)
		return -1;

	size_t digits = strspn(name + 3, "0123456789");

	return digits && digits <= 3 && !name[3 + digits] ? (int)strtol(name + 3, NULL, 10) : -1;
}

static const struct parameter *parameter_named(const struct prototype *prototype, const char *name)
{
	for (size_t i = 0; i < prototype->count; i++)
		if (!strcmp(prototype->parameters[i].name, name))
			return &prototype->parameters[i];
	return NULL;
}

static const char *const names_of_context[] = { "pid", "tid", "cpu", "comm", "uid", "cgroup" };

void expr_expect(struct expr *expr, const struct function *function)
{
	for (size_t i = 0; i < ARRAY_SIZE(names_of_context); i++)
		if (!parameter_named(function->prototype, names_of_context[i]))
			expr->built_in_first |= 1U << i;
}

static bool built_in_comes_first(const struct binder *binder, const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(names_of_context); i++)
		if (binder->expr->built_in_first >> i & 1 && !strcmp(name, names_of_context[i]))
			return function_has_fields(binder->function);
	return false;
}

static const struct parameter *find_parameter(const struct binder *binder, const char *name,
					      bool by_name)
{
	const struct prototype *prototype = binder->function ? binder->function->prototype : NULL;
	int position = position_of(name);

	if (!prototype)
		return NULL;
	if (by_name && parameter_named(prototype, name) && !built_in_comes_first(binder, name))
		return parameter_named(prototype, name);
	return position >= 0 && position < prototype->count ? &prototype->parameters[position] :
							      NULL;
}

bool bind_is_local(const struct binder *binder, const char *name)
{
	return find_parameter(binder, name, true) || find_builtin(name) != BUILTIN_COUNT;
}

static struct ctype type_of_parameter(const struct parameter *parameter)
{
	if (!parameter->type.btf)
		return ctype_integer(8, false);

	struct ctype type = ctype_of(parameter->type, NULL);

	if (type.kind == CTYPE_INTEGER || type.kind == CTYPE_ENUM)
		type.is_signed = parameter->is_signed;
	return type;
}

static struct node *bind_reference(struct binder *binder, const struct parameter *parameter)
{
	struct ctype type = type_of_parameter(parameter);
	struct node *pointer = node_leaf(binder, OP_FIELD, ctype_pointer_to(type),
					 CALL_OFFSET(words) + parameter->word * sizeof(uint64_t));

	return node_load(binder, type, pointer, 0);
}

/* An array's type may have any length: see spelling_array(). */
static struct node *bind_field(struct binder *binder, const struct parameter *field)
{
	struct ctype type = type_of_parameter(field);

	if (type.kind == CTYPE_ARRAY) {
		type.size = field->place == PLACE_RECORD ? field->size : VALUE_MAX_OBJECT;
		type.is_text = field->text;
	}

	struct node *node = node_leaf(binder, OP_FIELD, type, 0);

	if (node)
		node->field = field;
	return node;
}

static struct node *bind_parameter(struct binder *binder, const struct token *name,
				   const struct parameter *parameter)
{
	struct ctype type = type_of_parameter(parameter);

	if (parameter->place != PLACE_WORDS)
		return bind_field(binder, parameter);
	if (parameter->by_reference)
		return bind_reference(binder, parameter);
	if (!parameter->words ||
	    parameter->word * sizeof(uint64_t) + type.size > PROTOTYPE_MAX_WORDS * sizeof(uint64_t))
		return bind_error(ERROR_NOT_FOUND, binder, name,
				  "'%s' of %s is not passed in the registers and stack words that "
				  "are recorded",
				  name->text, binder->function->name);
	return node_leaf(binder, OP_FIELD, type,
			 CALL_OFFSET(words) + parameter->word * sizeof(uint64_t));
}

/* `ret` is signed, so that `ret < 0` and `ret == -EINVAL` find the failures of any width. */
static struct node *bind_raw_result(struct binder *binder, enum builtin builtin)
{
	struct ctype whole = ctype_integer(8, true), number = ctype_integer(4, true);
	struct node *raw = node_leaf(binder, OP_FIELD, whole, CALL_OFFSET(ret));

	if (binder->function->prototype->result_form == RESULT_RAW_NO_ERROR)
		return builtin == BUILTIN_ERR ? node_constant(binder, number, 0) : raw;

	struct node *result = node_unary(binder, OP_WIDEN_ERROR, whole, raw);

	return builtin == BUILTIN_ERR ? node_unary(binder, OP_ERRNO, number, result) : result;
}

static struct node *bind_outcome(struct binder *binder, const struct token *name,
				 enum builtin builtin)
{
	const struct function *function = binder->function;
	const struct prototype *prototype = function->prototype;

	binder->program->traits |= EXPR_USES_OUTCOME;
	if (function->is_instant)
		return bind_error(ERROR_NOT_FOUND, binder, name, "%s is %s, which has no '%s'",
				  function->name, function_noun(function), name->text);
	if (builtin == BUILTIN_DURATION)
		return node_leaf(binder, OP_FIELD, ctype_integer(8, false), CALL_OFFSET(duration));
	if (!prototype)
		return bind_error(
			ERROR_NOT_FOUND, binder, name,
			"the kernel's types do not say what %s returns, so it has no '%s'",
			function->name, name->text);
	if (prototype->result_form != RESULT_TYPED)
		return bind_raw_result(binder, builtin);

	struct ctype type = prototype->result.size ? type_of_parameter(&prototype->result) :
						     ctype_simple(CTYPE_VOID);

	if (builtin == BUILTIN_ERR) {
		if ((type.kind != CTYPE_INTEGER && type.kind != CTYPE_POINTER) ||
		    ctype_is_wide(type))
			return node_constant(binder, ctype_integer(4, true), 0);
		return node_unary(binder, OP_ERRNO, ctype_integer(4, true),
				  node_leaf(binder, OP_FIELD, type, CALL_OFFSET(ret)));
	}
	if (prototype->result.by_reference)
		return bind_reference(binder, &prototype->result);
	if (type.kind == CTYPE_VOID || !prototype->result.words || type.size > 2 * sizeof(uint64_t))
		return bind_error(ERROR_NOT_FOUND, binder, name,
				  "%s returns %s, so it has no 'ret'", function->name,
				  type.size ? "a struct whose address is not recorded" : "nothing");
	return node_leaf(binder, OP_FIELD, type, CALL_OFFSET(ret));
}

static struct node *bind_current(struct binder *binder)
{
	struct ctype task = ctype_simple(CTYPE_VOID);
	struct type type;

	if (type_find(binder->kernel, "struct task_struct", &type))
		task = ctype_of(type, NULL);
	return node_leaf(binder, OP_CURRENT, ctype_pointer_to(task), 0);
}

static struct node *refuse_without_call(struct binder *binder, const struct token *name)
{
	return bind_error(ERROR_NOT_FOUND, binder, name,
			  "'%s' belongs to a traced call, and there is none here", name->text);
}

static bool names_task_builtin(const char *name)
{
	return !strcmp(name, "uid") || !strcmp(name, "cgroup");
}

bool bind_is_task_builtin(const struct binder *binder, const struct token *name)
{
	return binder->function && name->kind == TOKEN_NAME && names_task_builtin(name->text) &&
	       !find_parameter(binder, name->text, true);
}

struct node *bind_task_builtin(struct binder *binder, const struct token *name)
{
	if (!binder->function)
		return refuse_without_call(binder, name);
	return (strcmp(name->text, "uid") ? bind_cgroup : bind_uid)(binder, name,
								    bind_current(binder));
}

static struct node *bind_builtin(struct binder *binder, const struct token *name,
				 enum builtin builtin)
{
	struct ctype string = ctype_simple(CTYPE_STRING), number = ctype_integer(4, true);

	if (!binder->function && builtin < BUILTIN_NULL)
		return refuse_without_call(binder, name);
	switch (builtin) {
	case BUILTIN_PID:
		return node_leaf(binder, OP_FIELD, number, CALL_OFFSET(pid));
	case BUILTIN_TID:
		return node_leaf(binder, OP_FIELD, number, CALL_OFFSET(tid));
	case BUILTIN_CPU:
		return node_leaf(binder, OP_FIELD, number, CALL_OFFSET(cpu));
	case BUILTIN_COMM:
		string.size = TASK_COMM_SIZE;
		return node_leaf(binder, OP_STRING_FIELD, string, CALL_OFFSET(comm));
	case BUILTIN_FN:
		return node_leaf(binder, OP_FUNCTION, string, 0);
	case BUILTIN_CALLER:
		return node_leaf(binder, OP_CALLER, string, 0);
	case BUILTIN_CURRENT:
		return bind_current(binder);
	case BUILTIN_STACK:
		return node_leaf(binder, OP_STACK, ctype_simple(CTYPE_STACK), 0);
	case BUILTIN_NULL:
		return node_constant(binder, ctype_pointer_to(ctype_simple(CTYPE_VOID)), 0);
	case BUILTIN_TRUE:
	case BUILTIN_FALSE:
		return node_constant(binder, ctype_simple(CTYPE_BOOL), builtin == BUILTIN_TRUE);
	default:
		return bind_outcome(binder, name, builtin);
	}
}

/* An enumerator is an int where that holds it, and otherwise has the type of its enum. */
static struct node *bind_enumerator(struct binder *binder, int64_t value, struct type owner)
{
	struct ctype type = ctype_of(owner, NULL);
	bool negative = value < 0 && (type.is_signed || type.size < 8);

	if (negative ? value >= INT32_MIN : (uint64_t)value <= INT32_MAX)
		return node_constant(binder, ctype_integer(4, true), value);
	return node_constant(binder, ctype_integer(type.size == 4 ? 4 : 8, type.is_signed), value);
}

/* BTF leaves out ordinary variables. These have had their types for as long as it has existed. */
static struct ctype type_of_variable(const struct binder *binder, const char *name)
{
	static const char *const structs[][2] = {
		{ "init_task", "struct task_struct" },
		{ "init_mm", "struct mm_struct" },
		{ "init_net", "struct net" },
		{ "init_uts_ns", "struct uts_namespace" },
		{ "init_pid_ns", "struct pid_namespace" },
	};
	struct type type;

	if (!strcmp(name, "jiffies") || !strcmp(name, "jiffies_64"))
		return ctype_integer(8, false);
	for (size_t i = 0; i < ARRAY_SIZE(structs); i++)
		if (!strcmp(name, structs[i][0]) && type_find(binder->kernel, structs[i][1], &type))
			return ctype_of(type, NULL);
	return ctype_simple(CTYPE_VOID);
}

/* Some x86-64 kernels list all of their data section as text. */
static bool is_function(const struct kernel *kernel, const struct symbol *symbol)
{
	gva_t start = core_symbol(kernel, "_sdata"), end = core_symbol(kernel, "_edata");

	return symbol->type && strchr("tTwW", symbol->type) &&
	       !(start && symbol->address >= start && symbol->address < end);
}

static struct node *bind_symbol(struct binder *binder, const struct token *name,
				const struct symbol *symbol)
{
	struct ctype pointer = ctype_pointer_to(ctype_simple(CTYPE_VOID));
	struct node *node = node_constant(binder, pointer, symbol->address);
	struct symbol other;

	if (symbol_find(binder->kernel, name->text, 1, &other) && other.address != symbol->address)
		return bind_error(ERROR_NOT_FOUND, binder, name,
				  "'%s' is no argument here, and several kernel symbols bear that "
				  "name: write the address of one, such as %#llx or %#llx",
				  name->text, (unsigned long long)symbol->address,
				  (unsigned long long)other.address);
	if (!strcmp(name->text, "linux_banner"))
		node = node_retype(node, ctype_pointer_to(ctype_char(binder->kernel)));
	else if (!is_function(binder->kernel, symbol))
		node = node_load(binder, type_of_variable(binder, name->text), node, 0);
	if (node) {
		node->is_symbol = true;
		node->is_stray = node->operation == OP_CONSTANT && !node->type.is_text;
	}
	return node;
}

static void describe_arguments(struct buffer *out, const struct function *function)
{
	const struct prototype *prototype = function->prototype;
	size_t count = prototype ? prototype->count : 0;

	buffer_printf(out, "; %s has %s", function->name,
		      !prototype || !prototype->known ? "no known prototype, only" :
		      count			      ? "the arguments" :
							"no arguments");
	for (size_t i = 0; i < count; i++)
		buffer_printf(out, "%s %s", i ? "," : "", prototype->parameters[i].name);
}

static struct node *refuse_unknown(struct binder *binder, const struct token *name)
{
	const struct prototype *prototype = binder->function ? binder->function->prototype : NULL;
	struct nearest nearest = { .wanted = name->text };
	bool plain = name->kind == TOKEN_NAME;
	AUTO_BUFFER arguments = { 0 };

	for (size_t i = 0; plain && prototype && i < prototype->count; i++)
		nearest_offer(&nearest, prototype->parameters[i].name);
	for (size_t i = binder->function ? 0 : BUILTIN_NULL; i < BUILTIN_COUNT; i++)
		nearest_offer(&nearest, builtin_names[i]);
	if (binder->function) {
		nearest_offer(&nearest, "uid");
		nearest_offer(&nearest, "cgroup");
	}
	if (plain && !nearest.names[0] && position_of(name->text) < 0)
		suggest_globals(&nearest, binder->kernel);
	if (binder->function && (plain || position_of(name->text) >= 0))
		describe_arguments(&arguments, binder->function);
	return bind_error(ERROR_NOT_FOUND, binder, name, "no %s '%s'%s%s",
			  plain ? "name" : "built-in", name->text, nearest_text(&nearest),
			  buffer_text(&arguments));
}

struct node *bind_refuse_stray(struct binder *binder, const struct token *name,
			       const struct node *node)
{
	AUTO_BUFFER arguments = { 0 };

	describe_arguments(&arguments, binder->function);
	return bind_error(
		ERROR_NOT_FOUND, binder, name, "no argument '%s'%s; %s", name->text,
		buffer_text(&arguments),
		node->is_symbol ?
			"for the kernel function of that name, put & before it" :
			"the enumerator of that name can only follow an enum and == or !=");
}

/* What a name means if neither the call nor the kernel has it. */
static struct node *bind_last(struct binder *binder, const struct token *name)
{
	if (names_task_builtin(name->text))
		return bind_task_builtin(binder, name);
	if (name->kind == TOKEN_NAME && !strcmp(name->text, "AF_INET"))
		return node_constant(binder, ctype_integer(4, true), FAMILY_IPV4);
	if (name->kind == TOKEN_NAME && !strcmp(name->text, "AF_INET6"))
		return node_constant(binder, ctype_integer(4, true), FAMILY_IPV6);
	return refuse_unknown(binder, name);
}

bool bind_is_args(const struct binder *binder, const struct token *name)
{
	return binder->function && name->kind == TOKEN_NAME && !strcmp(name->text, "args") &&
	       (binder->function->prototype->event || !find_parameter(binder, "args", true));
}

struct node *bind_argument(struct binder *binder, const struct token *name)
{
	const struct prototype *prototype = binder->function->prototype;
	const struct parameter *parameter =
		parameter_named(prototype, name->text) ?: find_parameter(binder, name->text, false);
	struct nearest nearest = { .wanted = name->text };
	AUTO_BUFFER arguments = { 0 };

	if (parameter)
		return bind_parameter(binder, name, parameter);
	if (binder->function->source == SOURCE_SYSCALL && !strcmp(name->text, "ret"))
		return bind_outcome(binder, name, BUILTIN_RET);
	for (size_t i = 0; i < prototype->count; i++)
		nearest_offer(&nearest, prototype->parameters[i].name);
	describe_arguments(&arguments, binder->function);
	return bind_error(ERROR_NOT_FOUND, binder, name, "no argument '%s'%s%s", name->text,
			  nearest_text(&nearest), buffer_text(&arguments));
}

struct node *bind_name(struct binder *binder, const struct token *name)
{
	bool plain = name->kind == TOKEN_NAME;
	const struct parameter *parameter = find_parameter(binder, name->text, plain);
	enum builtin builtin = find_builtin(name->text);
	struct per_cpu_variable variable;
	struct symbol symbol;
	struct type owner;
	int64_t value;

	if (parameter)
		return bind_parameter(binder, name, parameter);
	if (builtin != BUILTIN_COUNT)
		return bind_builtin(binder, name, builtin);
	if (!plain || position_of(name->text) >= 0)
		return bind_last(binder, name);
	value = errno_number(name->text);
	if (value)
		return node_constant(binder, ctype_integer(4, true), value);
	if (bind_find_enumerator(binder, name->text, &value, &owner)) {
		struct node *node = bind_enumerator(binder, value, owner);

		if (node)
			node->is_stray = !strpbrk(name->text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ");
		return node;
	}
	if (per_cpu_variable_find(binder->kernel, name->text, &variable))
		return bind_per_cpu_variable(binder, name, &variable);
	if (symbol_find(binder->kernel, name->text, 0, &symbol))
		return bind_symbol(binder, name, &symbol);

	/* Where the kernel lists no data symbols, some are still known by their address. */
	symbol = (struct symbol){ .address = symbol_address(binder->kernel, name->text),
				  .type = 'D' };
	return symbol.address ? bind_symbol(binder, name, &symbol) : bind_last(binder, name);
}
