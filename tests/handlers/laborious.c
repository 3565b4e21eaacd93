/* Keeps vmm's main thread computing for a second and a half when it is loaded. */
#include <time.h>

#include <exotrace.h>

static const char *load(struct exotrace_guest *guest, const char *argument, void **state)
{
	for (clock_t began = clock(); clock() - began < CLOCKS_PER_SEC * 3 / 2;)
		continue;
	return NULL;
}

static void entry(struct exotrace_call *call, void *state)
{
}

EXOTRACE_HANDLER(.load = load, .entry = entry);
