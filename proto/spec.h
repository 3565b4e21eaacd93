/*
 * A tracer as the user asked for it. The flags of vmm, the flags of `vmmctl trace` and the JSON
 * object of tracer.attach all fill this one structure. It owns its strings.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Some editors put this before a text, such as a list of functions or a request. */
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct spec_list {
	char **items;
	size_t count;
};

enum spec_via {
	SPEC_VIA_AUTO,
	SPEC_VIA_RING,
	SPEC_VIA_HYPERCALL,
};

/* Absent strings are NULL and absent numbers 0. */
struct spec {
	struct spec_list functions;
	struct spec_list exclude;
	struct spec_list graph;
	struct spec_list show;
	struct spec_list by;
	char *name;
	char *condition;
	char *hist;
	char *override;
	char *redirect;
	char *handler; /* FILE.so[:ARG] */
	uint64_t limit;
	uint64_t depth;
	enum spec_via via;
	bool ret;
	bool stack;
	bool count;
	bool keep;
	bool is_private; /* its events are for the socket alone, and not for the outputs */
};

/* Makes a deep copy. Returns false, with nothing to free, when memory runs out. */
bool spec_copy(struct spec *to, const struct spec *from);
void spec_free(struct spec *spec);

enum spec_kind {
	SPEC_LIST, /* struct spec_list */
	SPEC_TEXT, /* char * */
	SPEC_NUMBER, /* uint64_t, above 0 */
	SPEC_SWITCH, /* bool */
	SPEC_VIA, /* enum spec_via */
};

struct spec_field {
	const char *flag; /* NULL for a field that only the socket knows */
	const char *key;
	enum spec_kind kind;
	size_t offset;
};

/* Every field, `functions` first. The table ends with a row whose key is NULL. */
extern const struct spec_field spec_fields[];

/* Where a field lies in a spec. Its kind gives the type. */
static inline void *spec_member(const struct spec *spec, const struct spec_field *field)
{
	return (char *)spec + field->offset;
}

bool spec_has(const struct spec *spec, const struct spec_field *field);

/* "ring" or "hypercall"; NULL for SPEC_VIA_AUTO. */
const char *spec_via_name(enum spec_via via);

/* The functions below return false after they have said what is wrong here. */
struct spec_problem {
	bool keys; /* set by the caller: name fields by their JSON keys, not by their flags */
	char text[512];
};

/*
 * Sets a field from text, which a switch ignores. A list is split at the commas that stand outside
 * brackets and quotes, and grows with each call; any other field can be set only once.
 */
bool spec_set(struct spec *spec, const struct spec_field *field, const char *text,
	      struct spec_problem *problem);

/* Refuses fields that contradict each other, and turns on `count` for a lone `by`. */
bool spec_finish(struct spec *spec, struct spec_problem *problem);
