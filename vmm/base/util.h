/* Small helpers that every module uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h> /* MIN, MAX */
#include <time.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))
#define PRINTF_LIKE(format_at, first) __attribute__((format(printf, format_at, first)))

#define PS_PER_NS 1000ULL
#define NS_PER_US 1000ULL
#define NS_PER_MS 1000000ULL
#define NS_PER_SECOND 1000000000ULL

/* What follows `start` in a text that begins with it; else NULL. */
static inline const char *text_behind(const char *text, const char *start)
{
	return strncmp(text, start, strlen(start)) ? NULL : text + strlen(start);
}

/* Alignments are powers of two. */
static inline uint64_t align_down(uint64_t value, uint64_t alignment)
{
	return value & ~(alignment - 1);
}

static inline uint64_t align_up(uint64_t value, uint64_t alignment)
{
	return align_down(value + alignment - 1, alignment);
}

static inline void free_pointer_at(void *variable)
{
	free(*(void **)variable);
}

/* Frees a local pointer when it leaves its scope. */
#define AUTO_FREE __attribute__((cleanup(free_pointer_at)))

uint64_t clock_ns(clockid_t clock);
/* The host's monotonic clock. */
uint64_t now_ns(void);
/* Says whether a periodic job is due, and if so sets its next time. */
bool is_due(uint64_t *next, uint64_t period);
void sleep_ns(uint64_t duration);

struct pollfd;
int poll_ns(struct pollfd *entries, size_t count, uint64_t timeout);

/* How long to leave between two looks for what has been awaited since then: 50 ms, rising to 5 s.
 */
uint64_t retry_period_ns(uint64_t since);

/* Should text for this descriptor have colour? */
bool output_wants_color(int descriptor);

/* calloc and strdup that set the error when they return NULL. */
void *allocate(size_t count, size_t size);
char *duplicate(const char *text);

/* Grows a malloc'ed array to hold `wanted` items. New items are zero. */
int array_reserve_bytes(void *items_pointer, size_t *capacity, size_t wanted, size_t item_size);

#define VECTOR(type)             \
	struct {                 \
		type *items;     \
		size_t count;    \
		size_t capacity; \
	}

#define vector_reserve(vector, wanted) \
	array_reserve_bytes(&(vector)->items, &(vector)->capacity, wanted, sizeof(*(vector)->items))

/* Appends an item. Returns 0, or -1 with the error set. */
#define vector_push(vector, ...)                       \
	(vector_reserve(vector, (vector)->count + 1) ? \
		 -1 :                                  \
		 ((vector)->items[(vector)->count] = (__VA_ARGS__), (vector)->count += 1, 0))

/* For a small constant `count`. On riscv64, memcpy() would stay a call, and take far longer. */
static inline void copy_words(void *to, const void *from, size_t count)
{
#ifdef __riscv
	typedef uint64_t __attribute__((may_alias)) word;

#pragma GCC unroll 32
	for (size_t i = 0; i < count; i++)
		((word *)to)[i] = ((const word *)from)[i];
#else
	__builtin_memcpy(to, from, count * sizeof(uint64_t));
#endif
}

#define WORDS_IN(object) (sizeof(object) / sizeof(uint64_t))
