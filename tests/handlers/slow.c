/* Holds its vCPU for a twentieth of a second at each call. */
#include <unistd.h>

#include <exotrace.h>

static void entry(struct exotrace_call *call, void *state)
{
	usleep(50000);
}

EXOTRACE_HANDLER(.entry = entry);
