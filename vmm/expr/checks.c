/*
 * Turns the simple parts of a condition into range checks on raw registers and words of memory.
 *
 * No rule of C's conversions is repeated here. The shape of an operand says what kind of function
 * of its register it is, and the evaluator, run on chosen values, says exactly which one.
 */
#include "vmm/expr/evaluate.h"
#include "vmm/expr/fetches.h"
#include "vmm/expr/memo.h"
#include "vmm/expr/string_checks.h"

#define WORD_BITS 64

struct compiler {
	const struct expr_program *program;
	struct buffer *memo;
	bool at_return;
	struct check *checks; /* in reverse: a check is made after those that it leads to */
	size_t count;
	size_t most;
};

/* `operand` against a constant, where `operand` depends on one source alone. */
struct comparison {
	const struct node *operand;
	enum operation operation;
	uint64_t constant;
	bool is_signed;
	size_t offset; /* of the source in struct call */
	size_t size;
	/* Or the source is the word that holds this, `offset` bytes in. */
	const struct node *load;
	struct buffer *memo;
};

enum verdict {
	VERDICT_UNKNOWN,
	VERDICT_ALWAYS,
	VERDICT_NEVER,
	VERDICT_IN_RANGE, /* true where the check passes */
	VERDICT_OUT_OF_RANGE,
};

static enum verdict opposite(enum verdict verdict)
{
	static const enum verdict opposites[] = {
		[VERDICT_UNKNOWN] = VERDICT_UNKNOWN,
		[VERDICT_ALWAYS] = VERDICT_NEVER,
		[VERDICT_NEVER] = VERDICT_ALWAYS,
		[VERDICT_IN_RANGE] = VERDICT_OUT_OF_RANGE,
		[VERDICT_OUT_OF_RANGE] = VERDICT_IN_RANGE,
	};

	return opposites[verdict];
}

static uint64_t operand_for_word(const struct comparison *comparison, uint64_t word)
{
	const struct node *load = comparison->load;
	uint64_t number = value_extend(word >> (8 * comparison->offset + load->bit_offset),
				       load->width, load->is_signed);

	comparison->memo->size = 0;
	memo_add(comparison->memo, load, &(struct evaluation){ 0 }, number,
		 (struct string){ .bytes = "" });
	return evaluate_number(&(struct evaluation){ .memo = comparison->memo },
			       comparison->operand);
}

static uint64_t operand_for(const struct comparison *comparison, uint64_t raw)
{
	struct call call;
	struct evaluation eval = { .call = &call };

	if (comparison->load)
		return operand_for_word(comparison, raw);
	/* A field is read as a whole word, so the word after the source must be defined too. */
	memset((char *)&call + comparison->offset, 0,
	       MIN(2 * sizeof(raw), sizeof(call) - comparison->offset));
	memcpy((char *)&call + comparison->offset, &raw, comparison->size);
	return evaluate_number(&eval, comparison->operand);
}

static bool holds(const struct comparison *comparison, uint64_t value)
{
	struct node left = { .number = value }, right = { .number = comparison->constant };
	struct node node = { .operation = comparison->operation,
			     .is_signed = comparison->is_signed,
			     .operands = { &left, &right } };

	return evaluate_number(&(struct evaluation){ 0 }, &node);
}

/* Finds where the field lies, and false if that is no source for this side of the call. */
static bool find_source(const struct compiler *compiler, const struct node *field,
			struct comparison *comparison, struct check *check)
{
	static const struct {
		enum check_source source;
		size_t offset, size, count;
	} sources[] = {
		{ CHECK_WORD, offsetof(struct call, words), 8, PROTOTYPE_MAX_WORDS },
		{ CHECK_PID, offsetof(struct call, pid), 4, 1 },
		{ CHECK_TID, offsetof(struct call, tid), 4, 1 },
		{ CHECK_CPU, offsetof(struct call, cpu), 4, 1 },
		{ CHECK_RET, offsetof(struct call, ret), 8, 1 },
		{ CHECK_DURATION, offsetof(struct call, duration), 8, 1 },
	};

	for (size_t i = 0; field->operation == OP_FIELD && !field->field && i < ARRAY_SIZE(sources);
	     i++) {
		size_t into = field->number - sources[i].offset, size = sources[i].size;

		if (into >= size * sources[i].count)
			continue;
		check->source = sources[i].source;
		check->word = into / size;
		comparison->offset = sources[i].offset + check->word * size;
		comparison->size = size;
		return into % size * 8 + field->bit_offset + field->width <= size * 8 &&
		       check->word < kernel_arch(compiler->program->kernel)->argument_registers &&
		       compiler->at_return == (check->source >= CHECK_RET);
	}
	return false;
}

/* A condition on the outcome reads its memory and `comm` at the return. */
static bool may_read(const struct compiler *compiler)
{
	return !compiler->at_return && !(compiler->program->traits & EXPR_USES_OUTCOME);
}

static bool find_load(const struct compiler *compiler, const struct node *load,
		      struct comparison *comparison, struct check *check)
{
	size_t size = (load->bit_offset + load->width + 7) / 8;

	if (load->operation != OP_LOAD || size > sizeof(uint64_t) || !may_read(compiler) ||
	    !buffer_room(compiler->memo, MEMO_ROOM) ||
	    !fetches_for_check(compiler->program, load->operands[0], 0, size, check))
		return false;
	comparison->load = load;
	comparison->memo = compiler->memo;
	comparison->offset = fetches_within_task(check);
	return true;
}

/* Steps past operations in which each bit of the result is 0 or a copy of one bit of the input. */
static const struct node *past_bit_copies(const struct node *node)
{
	for (;;) {
		const struct node *left = node->operands[0], *right = node->operands[1];
		bool shifts = node->operation == OP_SHIFT_LEFT || node->operation == OP_SHIFT_RIGHT;
		bool masks = node->operation == OP_BIT_AND;

		if (masks && left->operation == OP_CONSTANT)
			node = right;
		else if (node->operation == OP_CONVERT ||
			 ((masks || shifts) && right->operation == OP_CONSTANT &&
			  (masks || right->number < node->width)))
			node = left;
		else
			return node;
	}
}

/*
 * `images[i]` are the bits of the operand that copy bit i of the source. With `low` inside `mask`,
 * (source - low) & mask is 0 exactly if source & mask is `low`, since nothing is borrowed.
 */
static enum verdict check_equal_bits(const uint64_t *images, uint64_t constant, struct check *check)
{
	uint64_t reached = 0;

	for (int i = 0; i < WORD_BITS; i++) {
		if (images[i] && (constant & images[i]) == images[i]) {
			check->low |= 1ULL << i;
			reached |= images[i];
		}
	}
	return reached == constant ? VERDICT_IN_RANGE : VERDICT_NEVER;
}

/* Spreads the low bits of `index` over the set bits of `mask`, which keeps their order. */
static uint64_t spread(uint64_t index, uint64_t mask)
{
	uint64_t bits = 0;

	if (!(mask & (mask + 1)))
		return index;
	for (; mask; mask &= mask - 1, index >>= 1)
		bits |= index & 1 ? mask & -mask : 0;
	return bits;
}

/*
 * Copying keeps the order of bits, so the operand rises with the source's masked bits, starting
 * either from 0 or, if the top one makes it negative, from that one alone.
 */
static enum verdict check_order_of_bits(const struct comparison *comparison, struct check *check)
{
	uint64_t top = 1ULL << (WORD_BITS - 1 - __builtin_clzll(check->mask));
	uint64_t below = 0, above = UINT64_MAX >> (WORD_BITS - __builtin_popcountll(check->mask));

	if (comparison->is_signed && (int64_t)operand_for(comparison, top) < 0)
		check->low = top;

	bool first = holds(comparison, operand_for(comparison, check->low));

	if (first == holds(comparison, operand_for(comparison, check->low ^ check->mask)))
		return first ? VERDICT_ALWAYS : VERDICT_NEVER;
	while (above - below > 1) {
		uint64_t middle = below + (above - below) / 2;
		uint64_t raw = check->low ^ spread(middle, check->mask);

		*(holds(comparison, operand_for(comparison, raw)) == first ? &below : &above) =
			middle;
	}
	check->span = spread(below, check->mask);
	return first ? VERDICT_IN_RANGE : VERDICT_OUT_OF_RANGE;
}

static enum verdict check_bits(const struct comparison *comparison, struct check *check)
{
	uint64_t images[WORD_BITS];

	for (int i = 0; i < WORD_BITS; i++) {
		images[i] = operand_for(comparison, 1ULL << i);
		check->mask |= images[i] ? 1ULL << i : 0;
	}
	if (!check->mask)
		return holds(comparison, 0) ? VERDICT_ALWAYS : VERDICT_NEVER;
	if (check->source == CHECK_DURATION && check->mask != UINT64_MAX)
		return VERDICT_UNKNOWN;
	if (comparison->operation == OP_EQUAL)
		return check_equal_bits(images, comparison->constant, check);
	if (comparison->operation == OP_NOT_EQUAL)
		return opposite(check_equal_bits(images, comparison->constant, check));
	return check_order_of_bits(comparison, check);
}

/* The range is of the errnos for which the comparison differs from what it is without an error. */
static enum verdict check_errno(const struct comparison *comparison, const struct node *field,
				struct check *check)
{
	uint64_t constant = comparison->constant, lowest = 1;
	uint64_t highest = MIN(1ULL << (field->width - 1), VALUE_MAX_ERRNO);
	bool without = holds(comparison, 0);
	enum verdict unchanged = without ? VERDICT_ALWAYS : VERDICT_NEVER;

	if (!field->is_signed && field->width < WORD_BITS)
		return unchanged;
	if (comparison->operation > OP_NOT_EQUAL)
		lowest = holds(comparison, constant) == without ? constant + 1 : constant;
	else if (constant)
		lowest = constant;
	if (!lowest || lowest > highest || holds(comparison, lowest) == without)
		return unchanged;
	if (comparison->operation <= OP_NOT_EQUAL && constant)
		highest = constant;
	check->mask = value_extend(UINT64_MAX, field->width, false);
	check->low = -highest & check->mask;
	check->span = highest - lowest;
	return without ? VERDICT_OUT_OF_RANGE : VERDICT_IN_RANGE;
}

/* Steps past conversions that keep every value of up to `width` - 1 bits. */
static const struct node *past_conversions(const struct node *node, unsigned int width)
{
	while (node->operation == OP_CONVERT && node->width >= width)
		node = node->operands[0];
	return node;
}

/* Is it the errno of a raw result? That cannot be without an errno in the register's lower half. */
static bool is_raw_errno(const struct node *operand)
{
	const struct node *inner = past_conversions(operand, 16);

	return inner->operation == OP_ERRNO && inner->operands[0]->operation == OP_WIDEN_ERROR;
}

static enum verdict check_raw_errno(const struct compiler *compiler, struct comparison *comparison,
				    struct node half, struct check *check)
{
	half.width = 32;
	return find_source(compiler, &half, comparison, check) ?
		       check_errno(comparison, &half, check) :
		       VERDICT_UNKNOWN;
}

static enum verdict classify(const struct compiler *compiler, struct comparison *comparison,
			     struct check *check)
{
	const struct node *inner = past_conversions(comparison->operand, 16);

	if (is_raw_errno(inner))
		return check_raw_errno(compiler, comparison, *inner->operands[0]->operands[0],
				       check);
	if (inner->operation == OP_ERRNO)
		return find_source(compiler, inner->operands[0], comparison, check) ?
			       check_errno(comparison, inner->operands[0], check) :
			       VERDICT_UNKNOWN;
	if (find_source(compiler, past_bit_copies(inner), comparison, check) ||
	    find_load(compiler, past_bit_copies(inner), comparison, check))
		return check_bits(comparison, check);
	return VERDICT_UNKNOWN;
}

static bool is_comparison(const struct node *node)
{
	return node->operation >= OP_EQUAL && node->operation <= OP_GREATER_EQUAL;
}

/* Puts the constant on the right. Any other value is true where it is not 0. */
static struct comparison as_comparison(const struct node *node)
{
	static const enum operation mirrored[] = {
		[OP_EQUAL] = OP_EQUAL,	[OP_NOT_EQUAL] = OP_NOT_EQUAL,
		[OP_LESS] = OP_GREATER, [OP_LESS_EQUAL] = OP_GREATER_EQUAL,
		[OP_GREATER] = OP_LESS, [OP_GREATER_EQUAL] = OP_LESS_EQUAL,
	};
	const struct node *left = node->operands[0], *right = node->operands[1];

	if (is_comparison(node) && right->operation == OP_CONSTANT)
		return (struct comparison){ left, node->operation, right->number,
					    .is_signed = node->is_signed };
	if (is_comparison(node) && left->operation == OP_CONSTANT)
		return (struct comparison){ right, mirrored[node->operation], left->number,
					    .is_signed = node->is_signed };
	return (struct comparison){ .operand = node, .operation = OP_NOT_EQUAL };
}

/* Where a part leads. One that cannot be classified must lead to `doubt`, the side nearer to
 * accept. */
struct exits {
	int yes;
	int no;
	bool doubt;
};

static int compile(struct compiler *compiler, const struct node *node, struct exits exits);

static int compile_strings(struct compiler *compiler, const struct node *node, struct exits exits)
{
	int doubt = exits.doubt ? exits.yes : exits.no;
	struct check checks[FILTER_MOST_CHECKS];
	bool are_all = false;
	size_t count =
		may_read(compiler) ?
			string_checks(compiler->program, node, checks,
				      MIN(compiler->most - compiler->count, ARRAY_SIZE(checks)),
				      &are_all) :
			0;
	int next = count && are_all ? exits.yes : doubt;

	while (count-- && next != exits.no) {
		checks[count].pass = next;
		checks[count].fail = exits.no;
		checks[count].doubt = doubt;
		next = (int)compiler->count++;
		compiler->checks[next] = checks[count];
	}
	return next;
}

static bool compares_strings(const struct node *node)
{
	return node->operation == OP_STRING_EQUAL || node->operation == OP_STRING_MATCH;
}

static int compile_comparison(struct compiler *compiler, const struct node *node,
			      struct exits exits)
{
	struct comparison comparison = as_comparison(node);
	const struct node *inner = past_conversions(comparison.operand, 8);
	struct check check = { 0 };

	/* As in `!(a < b)` and `(a && b) == 1`, the operand may be a truth itself. */
	if (inner != node && ((inner->operation >= OP_EQUAL && inner->operation <= OP_OR) ||
			      compares_strings(inner))) {
		bool one = holds(&comparison, 1), zero = holds(&comparison, 0);

		if (one != zero)
			return compile(compiler, inner,
				       one ? exits :
					     (struct exits){ exits.no, exits.yes, !exits.doubt });
		return exits.doubt ? exits.yes : exits.no;
	}

	enum verdict verdict = classify(compiler, &comparison, &check);

	/* Where the value does not matter, a read may still fail, which only the host can tell. */
	if (verdict == VERDICT_ALWAYS || verdict == VERDICT_NEVER)
		return (comparison.load ? exits.doubt : verdict == VERDICT_ALWAYS) ? exits.yes :
										     exits.no;
	if (verdict == VERDICT_UNKNOWN || compiler->count == compiler->most)
		return exits.doubt ? exits.yes : exits.no;
	check.pass = verdict == VERDICT_IN_RANGE ? exits.yes : exits.no;
	check.fail = verdict == VERDICT_IN_RANGE ? exits.no : exits.yes;
	check.doubt = exits.doubt ? exits.yes : exits.no;
	if (is_raw_errno(comparison.operand))
		check.pass = check.doubt;
	compiler->checks[compiler->count] = check;
	return (int)compiler->count++;
}

/* Returns where to start: an exit, or the newest check. */
static int compile(struct compiler *compiler, const struct node *node, struct exits exits)
{
	size_t count = compiler->count;
	struct exits first = exits;

	if (exits.yes == exits.no)
		return exits.yes;
	if (node->operation == OP_CONSTANT)
		return node->number ? exits.yes : exits.no;
	if (compares_strings(node))
		return compile_strings(compiler, node, exits);
	if (node->operation != OP_AND && node->operation != OP_OR)
		return compile_comparison(compiler, node, exits);
	*(node->operation == OP_AND ? &first.yes : &first.no) =
		compile(compiler, node->operands[1], exits);

	int start = compile(compiler, node->operands[0], first);

	/* Nothing leads to the checks of the second operand then. */
	if (start == exits.yes || start == exits.no)
		compiler->count = count;
	return start;
}

static void reverse(struct check *checks, int count)
{
	for (int i = 0; i < count / 2; i++) {
		struct check check = checks[i];

		checks[i] = checks[count - 1 - i];
		checks[count - 1 - i] = check;
	}
	for (int i = 0; i < count; i++) {
		if (checks[i].pass >= 0)
			checks[i].pass = count - 1 - checks[i].pass;
		if (checks[i].fail >= 0)
			checks[i].fail = count - 1 - checks[i].fail;
		if (checks[i].doubt >= 0)
			checks[i].doubt = count - 1 - checks[i].doubt;
	}
}

static bool has_wide_part(const struct expr_program *program)
{
	for (const struct node *node = program->nodes; node; node = node->next)
		if (node_is_wide(node))
			return true;
	return false;
}

size_t expr_checks(const struct expr_program *program, bool at_return, struct check *checks,
		   size_t most)
{
	AUTO_BUFFER memo = { 0 };
	struct compiler compiler = { program, &memo, at_return, checks, .most = most };

	if (!program->truth || !most || has_wide_part(program))
		return 0;
	if (compile(&compiler, program->truth,
		    (struct exits){ CHECK_ACCEPT, CHECK_REJECT, true }) == CHECK_REJECT) {
		checks[0] = (struct check){ .source = at_return ? CHECK_RET : CHECK_CPU,
					    .pass = CHECK_REJECT,
					    .fail = CHECK_REJECT,
					    .doubt = CHECK_REJECT };
		return 1;
	}
	reverse(checks, (int)compiler.count);
	return compiler.count;
}
