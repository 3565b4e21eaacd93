/* The kernel's perf events, for those of our probes that need one. */
#include "guest/common/runtime.h"

void *memset(void *to, int byte, size_t size)
{
	for (size_t i = 0; i < size; i++)
		((uint8_t *)to)[i] = byte;
	return to;
}

uint64_t counter_create(const struct counter_attributes *attributes, uint64_t cpu, uint64_t handler,
			uint64_t context)
{
	const uint64_t words[LONG_CALL_WORDS] = { (uint64_t)attributes, cpu, 0, handler, context };

	return exo_call_long(words, shared()->create_counter);
}

void counter_release(uint64_t *counter)
{
	uint64_t event = *counter;

	WRITE(*counter, 0);
	if (event)
		exo_call(event, 0, 0, 0, shared()->release_counter);
}
