/* Any text is refused, or gives a value that prints and checks that are well formed. */
#include "tests/support/evaluate.h"
#include "tests/support/printing.h"

#define MAX_CHECKS 4

static struct call make_call(void)
{
	struct call call = model_call("model_inspect");
	struct sample *s = model_allocate(sizeof(*s));

	*s = (struct sample){ .word = -1, .text = model_string("text"), .next = s, .opaque = s };
	call.words[0] = call.words[1] = (uintptr_t)s;
	call.cpu = 1;
	call.returned = true;
	return call;
}

static void exercise(struct expr_program *program, const struct call *call)
{
	static char bytes[VALUE_MAX_OBJECT];
	struct check checks[MAX_CHECKS];
	struct value value;

	if (!program)
		return;
	expr_evaluate(program, call, &(struct expr_scratch){ bytes, sizeof(bytes), 0 }, &value);
	check_printing(&value);
	expr_decide(program, call, NULL);
	for (int at_return = 0; at_return < 2; at_return++) {
		int count = (int)expr_checks(program, at_return, checks, MAX_CHECKS);

		for (int i = 0; i < count; i++)
			if (MAX(checks[i].pass, checks[i].fail) >= count)
				abort();
	}
	expr_program_free(program);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct call call;
	char *text = strndup((const char *)data, size);

	if (!call.function)
		call = make_call();
	exercise(try_to_bind(text, &call, false), &call);
	exercise(try_to_bind(text, &call, true), &call);
	exercise(try_to_bind(text, NULL, false), NULL);
	free(text);
	return 0;
}
