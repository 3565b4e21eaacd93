/* Seeded random expressions: against the C compiler, and the trampoline's checks against us. */
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/support/evaluate.h"

/* GCC gives a wide bitfield a type of its own width. */
#define ORACLE_CC "clang-19"

#define COMPILED 2000
#define CONDITIONS 4000
#define INPUTS 40
#define MAX_CHECKS 8

static const char *const constants[] = {
	"0",	       "1",
	"2",	       "-1",
	"7u",	       "127",
	"128",	       "-128",
	"255",	       "0x8000",
	"65535",       "-4095",
	"2147483647",  "-1L",
	"017",	       "1ul",
	"'a'",	       "2147483648",
	"0x80000000",  "0xffffffff",
	"0x100000000", "DOWN",
	"BLUE",	       "VAST",
	"4096ll",      "0xffffffffffffffff",
};
static const char *const casts[] = { "signed char", "u8",   "short",	     "umode_t", "int",
				     "unsigned",    "long", "unsigned long", "_Bool" };
static const char *const comparisons[] = { "==", "!=", "<", "<=", ">", ">=" };

static void write_number(struct buffer *out, unsigned int depth)
{
	static const char *const leaves[] = {
		"s->tiny",  "s->byte",		"s->half",  "s->unsigned_half",
		"s->word",  "s->unsigned_word", "s->wide",  "s->unsigned_wide",
		"s->truth", "s->three",		"s->seven", "s->thirty",
		"s->forty", "s->colour",	"s->slope", "s->top",
	};
	static const char *const operators[] = { "+", "-", "*", "&", "|", "^", "&&", "||" };
	static const char *const prefixes[] = { "- ", "~", "!", "+ " };
	static const char *const guarded[] = { "/ 3", "% -7", "/ 5u", "% 9l", "<< 3", ">> 31" };
	unsigned int choice = depth ? random_next() % 10 : random_next() % 2;
	bool bracket = choice == 2 || random_next() % 2;

	if (choice < 2) {
		buffer_puts(out, choice ? RANDOM_ITEM(leaves) : RANDOM_ITEM(constants));
		return;
	}
	buffer_puts(out, bracket ? "(" : "");
	if (choice == 3)
		buffer_puts(out, RANDOM_ITEM(prefixes));
	else if (choice == 4)
		buffer_printf(out, "(%s)", RANDOM_ITEM(casts));
	write_number(out, depth - 1);
	if (choice == 2) {
		buffer_printf(out, " %s", RANDOM_ITEM(guarded));
	} else if (choice == 5) {
		buffer_puts(out, " ? ");
		write_number(out, depth - 1);
		buffer_puts(out, " : ");
	} else if (choice > 5) {
		buffer_printf(out, " %s ",
			      choice == 6 ? RANDOM_ITEM(comparisons) : RANDOM_ITEM(operators));
	}
	if (choice >= 5)
		write_number(out, depth - 1);
	buffer_puts(out, bracket ? ")" : "");
}

struct answer {
	long value, size, is_signed;
};

typedef void oracle(const struct sample *s, struct answer *answers);

/* `texts` holds the expressions, each with its NUL. */
static oracle *compile(const struct buffer *texts)
{
	char path[] = "/tmp/exotrace-oracle-XXXXXX";
	AUTO_BUFFER command = { 0 };

	assert_int_equal(close(mkstemp(path)), 0);
	buffer_printf(&command, "%s -w -fwrapv -shared -fPIC -I. -x c - -o %s", ORACLE_CC, path);

	FILE *source = popen(buffer_text(&command), "w");

	if (!source)
		abort();
	fputs("#include \"tests/model/types.h\"\n"
	      "#define ASK(e) *out++ = e; *out++ = sizeof(+e); *out++ = (typeof(+e))-1 < 0;\n"
	      "void oracle(const struct sample *s, long *out) {\n",
	      source);
	for (size_t at = 0; at < texts->size; at += strlen(texts->data + at) + 1)
		fprintf(source, "ASK((%s))\n", texts->data + at + 1);
	fputs("}\n", source);
	assert_int_equal(pclose(source), 0);

	void *library = dlopen(path, RTLD_NOW);

	unlink(path);
	assert_non_null(library);
	return (oracle *)dlsym(library, "oracle");
}

static void randomise(struct sample *s)
{
	*s = (struct sample){ .tiny = random_word(),
			      .byte = random_word(),
			      .half = random_word(),
			      .unsigned_half = random_word(),
			      .word = random_word(),
			      .unsigned_word = random_word(),
			      .wide = random_word(),
			      .unsigned_wide = random_word(),
			      .truth = random_next() % 2,
			      .three = random_word(),
			      .seven = random_word(),
			      .thirty = random_word(),
			      .forty = random_word(),
			      .colour = random_word(),
			      .slope = random_word(),
			      .whole = random_word() };
}

static void compare(const char *text, const struct call *call, const struct answer *answer)
{
	struct value value = must_evaluate(text, call);

	if (value.bytes || (long)value.bits != answer->value || value.size != answer->size ||
	    (value.kind == VALUE_SIGNED) != answer->is_signed)
		fail_msg("%s: %#lx of size %u and kind %d, but C has %#lx of size %ld, signed %ld",
			 text, value.bits, value.size, value.kind, answer->value, answer->size,
			 answer->is_signed);
}

static void test_values_and_types_are_those_of_c(void **state)
{
	static struct answer answers[COMPILED];
	struct call call = model_call("model_inspect");
	struct sample *s = model_allocate(sizeof(*s));
	AUTO_BUFFER texts = { 0 };

	for (size_t i = 0; i < COMPILED; i++) {
		buffer_puts(&texts, "+(");
		write_number(&texts, 1 + i % 4);
		buffer_append(&texts, ")", 2);
	}

	oracle *ask = compile(&texts);

	call.words[0] = (uintptr_t)s;
	for (int round = 0; round < 10; round++) {
		const char *text = texts.data;

		randomise(s);
		ask(s, answers);
		for (size_t i = 0; i < COMPILED; i++, text += strlen(text) + 1)
			compare(text, &call, &answers[i]);
	}
}

/* What a condition's comparisons may be about. Each list ends with NULL. */
static const char *const at_entry[] = { "a", "b", "c", "d", "e", "pid", "tid", "cpu", NULL };
static const char *const at_return[] = { "ret", "err", "duration", NULL };
static const char *const anything[] = { "a",
					"d",
					"e",
					"pid",
					"ret",
					"err",
					"duration",
					"(c + e)",
					"(duration & 3)",
					"(1 / b)",
					"(comm == \"x\")",
					NULL };

static const char *const in_memory[] = {
	"s->tiny",	 "s->unsigned_half",	"s->wide",	"s->three",
	"s->seven",	 "s->thirty",		"s->forty",	"s->top",
	"s->next->word", "s->next->next->byte", "current->pid", NULL
};

static const char *const names[] = {
	"", "w", "work", "worker", "workers", "worker/0", "worker/0:1H"
};

static void write_string_comparison(struct buffer *out)
{
	static const char *const strings[] = { "comm", "current->comm", "s->label", "s->next->text",
					       "str(s->text, 6)" };
	static const char *const relations[] = { "==", "!=", "~" };
	static const char *const ends[] = { "", "", "*", "?", "*H" };

	buffer_printf(out, "%s %s \"%s%s\"", RANDOM_ITEM(strings), RANDOM_ITEM(relations),
		      RANDOM_ITEM(names), RANDOM_ITEM(ends));
}

static void write_comparison(struct buffer *out, const char *const *operands)
{
	size_t count = 1;

	while (operands[count])
		count++;

	const char *operand = operands[random_next() % count], *constant = RANDOM_ITEM(constants);
	const char *relation = RANDOM_ITEM(comparisons);
	bool plain = operands == at_return && strcmp(operand, "ret") != 0;

	switch (random_next() % (plain ? 3 : 6)) {
	case 0:
		buffer_puts(out, operand);
		break;
	case 1:
		buffer_printf(out, "%s %s %s", operand, relation, constant);
		break;
	case 2:
		buffer_printf(out, "%s %s %s", constant, relation, operand);
		break;
	case 3:
		/* Not to _Bool, which is no simple operand. */
		buffer_printf(out, "(%s)%s %s %s", casts[random_next() % (ARRAY_SIZE(casts) - 1)],
			      operand, relation, constant);
		break;
	case 4:
		buffer_printf(out, "(%s & %s) %s %s", operand, RANDOM_ITEM(constants), relation,
			      constant);
		break;
	default:
		buffer_printf(out, "%s %s %d %s %s", operand, random_next() % 2 ? ">>" : "<<",
			      (int)(random_next() % 32), relation, constant);
	}
}

static void write_condition(struct buffer *out, const char *const *operands, unsigned int depth)
{
	buffer_puts(out, random_next() % 4 ? "(" : "!(");
	if (depth) {
		write_condition(out, operands, depth - 1);
		buffer_puts(out, random_next() % 2 ? " && " : " || ");
		write_condition(out, operands, random_next() % depth);
	} else if (operands == in_memory && random_next() % 2) {
		write_string_comparison(out);
	} else {
		write_comparison(out, operands);
	}
	buffer_putc(out, ')');
}

/* False behind a NULL. Bytes that were not asked for are junk. */
static bool follow_chain(const struct check *check, const struct call *call, uint64_t *word)
{
	uint64_t found[CHECK_LONGEST_CHAIN];

	for (size_t i = 0; i < check->length; i++) {
		const struct fetch *fetch = &check->chain[i];
		uint64_t base = fetch->from >= EXO_FROM_FETCH ?
					found[fetch->from - EXO_FROM_FETCH] :
				fetch->from == EXO_FROM_TASK ? (uintptr_t)model_task() :
							       call->words[fetch->from];

		if (!base)
			return false;
		*word = random_word();
		memcpy(word, (const char *)base + fetch->offset, fetch->size);
		found[i] = *word;
	}
	return true;
}

static bool read_source(const struct check *check, const struct call *call, uint64_t *word)
{
	const uint64_t in_call[] = {
		[CHECK_PID] = (uint32_t)call->pid, [CHECK_TID] = (uint32_t)call->tid,
		[CHECK_CPU] = call->cpu,	   [CHECK_RET] = call->ret,
		[CHECK_DURATION] = call->duration,
	};

	if (check->source == CHECK_MEMORY)
		return follow_chain(check, call, word);
	if (check->source == CHECK_COMM)
		memcpy(word, call->comm + check->word * sizeof(*word), sizeof(*word));
	else if (check->source == CHECK_TASK)
		memcpy(word, (const char *)model_task() + check->word, sizeof(*word));
	else
		*word = check->source == CHECK_WORD ? call->words[check->word] :
						      in_call[check->source];
	return true;
}

/* The checks as needs.h defines them. */
static bool checks_accept(const struct check *checks, size_t count, const struct call *call)
{
	int at = count ? 0 : CHECK_ACCEPT;

	while (at >= 0) {
		const struct check *check = &checks[at];
		uint64_t word = 0;
		int next = check->doubt;

		if (read_source(check, call, &word))
			next = ((word - check->low) & check->mask) <= check->span ? check->pass :
										    check->fail;
		assert_true(next < 0 || (next > at && next < (int)count));
		at = next;
	}
	return at == CHECK_ACCEPT;
}

/* What follows a string's end is junk. */
static void randomise_name(char *name, size_t size)
{
	const char *chosen = RANDOM_ITEM(names);

	memset(name, 'k', size);
	memcpy(name, chosen, MIN(strlen(chosen) + 1, size));
}

/* A ring of two, which a NULL may break. */
static struct sample *random_samples(void)
{
	static struct sample *samples;
	static char(*texts)[16];

	samples = samples ?: model_allocate(2 * sizeof(*samples));
	texts = texts ?: model_allocate(2 * sizeof(*texts));
	for (int i = 0; i < 2; i++) {
		randomise(&samples[i]);
		randomise_name(samples[i].label, sizeof(samples[i].label));
		randomise_name(texts[i], sizeof(texts[i]));
		samples[i].text = random_next() % 8 ? texts[i] : NULL;
		samples[i].next = random_next() % 8 ? &samples[!i] : NULL;
	}
	return samples;
}

static void randomise_call(struct call *call)
{
	for (size_t i = 0; i < call->function->prototype->words; i++)
		call->words[i] = random_word();
	call->pid = random_word();
	call->tid = random_word();
	call->cpu = random_word();
	call->ret = random_word();
	call->duration = random_word();
	call->returned = true;
	randomise_name(call->comm, sizeof(call->comm));
	if (call->function == model_function("model_inspect")) {
		call->words[0] = (uintptr_t)random_samples();
		model_task()->pid = random_word();
		randomise_name(model_task()->comm, sizeof(model_task()->comm));
	}
}

/* Returns how many of the inputs the checks rejected. */
static size_t check_condition(const char *text, struct call *call, size_t most, bool exact)
{
	size_t rejected = 0;
	struct expr_program *program = must_bind(text, call, true);
	struct check checks[2][MAX_CHECKS];
	size_t counts[] = { expr_checks(program, false, checks[0], most),
			    expr_checks(program, true, checks[1], most) };

	assert_true(counts[0] <= most && counts[1] <= most);
	for (int i = 0; i < INPUTS; i++) {
		randomise_call(call);

		bool accepted = checks_accept(checks[0], counts[0], call) &&
				checks_accept(checks[1], counts[1], call);
		struct expr_result result = expr_decide(program, call, NULL);
		int truth = result.failure ? -1 : result.holds;

		if (accepted ? exact && !truth : truth != 0)
			fail_msg("%s is %d, but its checks give %d", text, truth, accepted);
		rejected += !accepted;
	}
	expr_program_free(program);
	return rejected;
}

static void check_conditions(const char *function, const char *const *operands, bool exact)
{
	struct call call = model_call(function);
	AUTO_BUFFER text = { 0 };

	for (size_t i = 0; i < CONDITIONS; i++) {
		text.size = 0;
		write_condition(&text, operands, i % 4);
		check_condition(buffer_text(&text), &call, exact ? MAX_CHECKS : 1 + i % 5, exact);
	}
}

static void test_simple_conditions_are_checked_exactly(void **state)
{
	check_conditions("model_numbers", at_entry, true);
	check_conditions("model_numbers", at_return, true);
	check_conditions("model_read", at_return, true);
	check_conditions("model_leaf", at_return, true);
}

static void test_checks_reject_only_what_the_condition_rejects(void **state)
{
	check_conditions("model_numbers", anything, false);
}

static void test_checks_of_memory_reject_only_what_the_condition_rejects(void **state)
{
	static const char *const rare[] = { "comm == \"worker/0\"", "s->next->text ~ \"workers*\"",
					    "current->pid == 4321", "s->next->next->byte == 99" };
	struct call call = model_call("model_inspect");

	check_conditions("model_inspect", in_memory, false);
	for (size_t i = 0; i < ARRAY_SIZE(rare); i++)
		assert_true(check_condition(rare[i], &call, MAX_CHECKS, false) > INPUTS / 3);
}

static void test_a_raw_result_has_an_error_in_either_width(void **state)
{
	static const struct {
		uint64_t raw;
		int64_t ret;
		int err;
	} cases[] = {
		{ -22, -22, 22 },
		{ 0xffffffea, -22, 22 },
		{ 0xfffff001, -4095, 4095 },
		{ 0xfffff000, 0xfffff000, 0 },
		{ 0x100000000, 0x100000000, 0 },
		{ 0xffff8880ffffffc0, (int64_t)0xffff8880ffffffc0, 0 },
	};
	static const char *const conditions[] = { "err", "!err", "err == 22", "err != 22",
						  "err > 30" };
	struct call call = model_call("model_untyped");
	struct check checks[MAX_CHECKS];

	call.returned = true;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		call.ret = cases[i].raw;
		assert_int_equal(must_evaluate("ret", &call).bits, cases[i].ret);
		assert_int_equal(must_evaluate("err", &call).bits, cases[i].err);
		for (size_t j = 0; j < ARRAY_SIZE(conditions); j++) {
			struct expr_program *program = must_bind(conditions[j], &call, true);
			size_t count = expr_checks(program, true, checks, MAX_CHECKS);

			assert_true(checks_accept(checks, count, &call) ||
				    !expr_decide(program, &call, NULL).holds);
			if (!j && cases[i].raw == 0x100000000)
				assert_false(checks_accept(checks, count, &call));
			expr_program_free(program);
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_values_and_types_are_those_of_c),
		cmocka_unit_test(test_simple_conditions_are_checked_exactly),
		cmocka_unit_test(test_checks_reject_only_what_the_condition_rejects),
		cmocka_unit_test(test_checks_of_memory_reject_only_what_the_condition_rejects),
		cmocka_unit_test(test_a_raw_result_has_an_error_in_either_width),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
