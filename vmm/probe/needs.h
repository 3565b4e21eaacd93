/* What is wanted of one site, by all who want anything. The planner compiles it to steps. */
#pragma once

#include "proto/abi.h"
#include "proto/address.h"
#include "vmm/base/util.h"

/* One read that the guest can do by itself: see struct exo_fetch. */
struct fetch {
	uint64_t offset;
	uint32_t size;
	uint16_t from; /* an argument register, or an EXO_FROM_* */
	bool is_string;
	bool may_be_users;
};

/* Start with zeros. */
struct fetches {
	struct fetch *items;
	uint8_t count;
};

/* Returns what a later fetch has as `from` to follow this one, or -1 if there is no room. */
int fetches_add(struct fetches *fetches, struct fetch fetch);

enum check_source {
	CHECK_WORD, /* an argument register, whose bits above the argument's width are junk */
	CHECK_PID,
	CHECK_TID,
	CHECK_CPU,
	CHECK_COMM, /* one of its two words */
	CHECK_TASK, /* the word at offset `word` in the running task, which is aligned */
	CHECK_MEMORY, /* what the last of its chain reads, with junk likewise */
	CHECK_RET, /* the result register, with junk likewise */
	CHECK_DURATION, /* in nanoseconds; `mask` is all ones */
};

#define CHECK_ACCEPT (-1)
#define CHECK_REJECT (-2)
#define CHECK_LONGEST_CHAIN 4

/* Passes if ((source - low) & mask) <= span, in unsigned 64-bit arithmetic. */
struct check {
	enum check_source source;
	unsigned int word;
	uint64_t low;
	uint64_t mask;
	uint64_t span;
	int pass; /* a later check of its condition, CHECK_ACCEPT or CHECK_REJECT */
	int fail;
	int doubt; /* one of those two, for when the source cannot be had */
	unsigned int length;
	struct fetch chain[CHECK_LONGEST_CHAIN];
};

#define FILTER_MOST_CONDITIONS 4
#define FILTER_MOST_CHECKS 8

/* A call passes if any of the conditions accepts it. Start with zeros, which let none pass. */
struct filter {
	struct check *checks; /* of one condition after the other */
	uint8_t sizes[FILTER_MOST_CONDITIONS];
	uint8_t count;
	bool passes_all;
};

/* Without checks, or without room for them, the filter lets everything pass. */
void filter_add(struct filter *filter, const struct check *checks, size_t count);
bool filter_has(const struct filter *filter, enum check_source source);

struct needs {
	struct filter entry; /* which calls make a record */
	struct filter exit; /* and by which outcome */
	struct fetches fetches; /* all that the answer to a hypercall would read, but a stack */
	gva_t redirect; /* where every call goes in place of the function, or 0 */
	bool wanted : 1; /* at all */
	bool counts : 1; /* the calls that make no record are counted */
	bool records : 1;
	bool stack : 1; /* records come with one */
	bool hypercall : 1; /* the vCPU waits for an answer at each record, or makes copies */
	bool takes_no_copies : 1; /* in place of that */
	bool returns : 1;
	bool return_hypercall : 1;
	bool all_returns : 1; /* each is a hypercall of its own, whatever becomes of the entry */
	bool retries : 1; /* an answer may ask for a hypercall at the return, call by call */
	bool tree_root : 1; /* while a call lasts, its task's calls of members pass their filters */
	bool tree_member : 1;
	bool changes_calls : 1; /* so it must not be muted */
};

void needs_free(struct needs *needs);
