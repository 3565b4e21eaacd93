/* Looks through the modules' symbols and types on each call, on the thread that serves it. */
#include <exotrace.h>

static void entry(struct exotrace_call *call, void *state)
{
	struct exotrace_guest *guest = call->guest;
	uint64_t function = exotrace_symbol(guest, "lo_ioctl");
	size_t offset;

	exotrace_symbol(guest, "no_such_symbol");
	exotrace_member(guest, "struct brd_device", "brd_number", &offset, NULL);
	exotrace_emit(call, "name", exotrace_symbol_name(guest, function));
}

EXOTRACE_HANDLER(.entry = entry);
