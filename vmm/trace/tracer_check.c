#include "vmm/trace/tracer_check.h"

#include <string.h>

#include "vmm/base/error.h"
#include "vmm/expr/expr.h"

static int check_expression(const char *flag, const char *text)
{
	if (!text)
		return 0;

	struct expr *expr = expr_parse(text);

	if (!expr)
		return error_context("%s", flag);
	expr_free(expr);
	return 0;
}

static int check_list(const char *flag, const struct spec_list *list)
{
	for (size_t i = 0; i < list->count; i++)
		if (check_expression(flag, list->items[i]))
			return -1;
	return 0;
}

int tracer_check(const struct spec *spec, bool allow_writes)
{
	if (check_expression("--if", spec->condition) || check_expression("--hist", spec->hist) ||
	    check_expression("--override", spec->override) || check_list("--show", &spec->show) ||
	    check_list("--by", &spec->by))
		return -1;
	if ((spec->override || spec->redirect) && !allow_writes)
		return error_of(ERROR_DENIED,
				"%s changes what the guest computes: start vmm with --allow-writes",
				spec->override ? "--override" : "--redirect");
	return 0;
}

size_t tracer_handler_length(const char *handler)
{
	const char *ending = strstr(handler, ".so:");

	if (ending)
		return ending + strlen(".so") - handler;
	return strcspn(handler, ":");
}

char *tracer_handler_file(const char *handler)
{
	return strndup(handler, tracer_handler_length(handler));
}
