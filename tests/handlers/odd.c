/* Tells of each call whose second argument is odd. It makes a 2 there a 4, and fails a 3. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include <exotrace.h>

static void entry(struct exotrace_call *call, void *state)
{
	uint64_t value = exotrace_argument(call, 1);
	char first[32];

	snprintf(first, sizeof(first), "%" PRIu64, exotrace_argument(call, 0));
	if (value % 2)
		exotrace_emit(call, "odd", first);
	if (value == 2)
		exotrace_set_argument(call, 1, 4);
	if (value == 3)
		exotrace_return_at_once(call, -EIO);
}

EXOTRACE_HANDLER(.entry = entry);
