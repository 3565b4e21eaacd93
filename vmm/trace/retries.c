#include "vmm/trace/retries.h"

#include <pthread.h>
#include <string.h>

#define MOST_RETRIES 4096

struct retries {
	pthread_mutex_t lock;
	VECTOR(struct retry) waiting; /* the oldest first */
};

struct retries *retries_create(void)
{
	struct retries *retries = allocate(1, sizeof(*retries));

	if (retries)
		pthread_mutex_init(&retries->lock, NULL);
	return retries;
}

void retries_destroy(struct retries *retries)
{
	if (!retries)
		return;
	for (size_t i = 0; i < retries->waiting.count; i++)
		buffer_free(&retries->waiting.items[i].memo);
	free(retries->waiting.items);
	pthread_mutex_destroy(&retries->lock);
	free(retries);
}

static void remove_at(struct retries *retries, size_t index)
{
	struct retry *place = &retries->waiting.items[index];

	memmove(place, place + 1, (--retries->waiting.count - index) * sizeof(*place));
}

void retries_add(struct retries *retries, struct retry retry)
{
	pthread_mutex_lock(&retries->lock);
	if (retries->waiting.count == MOST_RETRIES) {
		buffer_free(&retries->waiting.items[0].memo);
		remove_at(retries, 0);
	}
	if (retry.memo.failed || vector_push(&retries->waiting, retry))
		buffer_free(&retry.memo);
	pthread_mutex_unlock(&retries->lock);
}

bool retries_take(struct retries *retries, const struct call *call, struct retry *out)
{
	bool found = false;

	pthread_mutex_lock(&retries->lock);
	for (size_t i = retries->waiting.count; !found && i--;) {
		const struct retry *retry = &retries->waiting.items[i];

		found = retry->entry.sp == call->sp && retry->entry.function == call->function;
		if (found) {
			*out = *retry;
			remove_at(retries, i);
		}
	}
	pthread_mutex_unlock(&retries->lock);
	return found;
}
