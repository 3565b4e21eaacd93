#include "vmm/base/util.h"

#include <poll.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "vmm/base/error.h"

uint64_t clock_ns(clockid_t clock)
{
	struct timespec now = { 0 };

	clock_gettime(clock, &now);
	return now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

uint64_t now_ns(void)
{
	return clock_ns(CLOCK_MONOTONIC);
}

void sleep_ns(uint64_t duration)
{
	struct timespec time = { (time_t)(duration / NS_PER_SECOND),
				 (long)(duration % NS_PER_SECOND) };

	nanosleep(&time, NULL);
}

void *allocate(size_t count, size_t size)
{
	void *memory = calloc(count ? count : 1, size ? size : 1);

	if (!memory)
		error_set("out of memory");
	return memory;
}

char *duplicate(const char *text)
{
	char *copy = strdup(text);

	if (!copy)
		error_set("out of memory");
	return copy;
}

int array_reserve_bytes(void *items_pointer, size_t *capacity, size_t wanted, size_t item_size)
{
	if (wanted <= *capacity)
		return 0;

	size_t grown = MAX(wanted, MAX(*capacity * 2, 4));
	char *items = reallocarray(*(void **)items_pointer, grown, item_size);

	if (!items)
		return error_set("out of memory");
	memset(items + *capacity * item_size, 0, (grown - *capacity) * item_size);
	*(void **)items_pointer = items;
	*capacity = grown;
	return 0;
}

int poll_ns(struct pollfd *entries, size_t count, uint64_t timeout)
{
	struct timespec wait = { (time_t)(timeout / NS_PER_SECOND),
				 (long)(timeout % NS_PER_SECOND) };

	return ppoll(entries, count, &wait, NULL);
}

uint64_t retry_period_ns(uint64_t since)
{
	return MIN(MAX((now_ns() - since) / 32, 50 * NS_PER_MS), 5 * NS_PER_SECOND);
}

bool output_wants_color(int descriptor)
{
	const char *refusal = getenv("NO_COLOR"), *terminal = getenv("TERM");

	return isatty(descriptor) && !(refusal && *refusal) &&
	       !(terminal && !strcmp(terminal, "dumb"));
}

bool is_due(uint64_t *next, uint64_t period)
{
	uint64_t now = now_ns();

	if (now < *next)
		return false;
	*next = now - *next < period ? *next + period : now + period;
	return true;
}
