/* The ops table: every site of one kernel, with its needs. The guest holds a compiled copy. */
#pragma once

#include "arch/callsite.h"
#include "proto/abi.h"
#include "vmm/linux/modules.h"
#include "vmm/linux/sites.h"
#include "vmm/linux/syscalls.h"
#include "vmm/probe/call.h"
#include "vmm/probe/needs.h"

enum site_hook {
	HOOK_NONE,
	HOOK_MODULE,
	HOOK_LEAVING,
	HOOK_FORMATTED,
	HOOK_BOOTED,
	HOOK_STEPPED,
};

enum site_state {
	SITE_OFF,
	SITE_ON,
	SITE_ASIDE, /* while the guest's ftrace changes it */
	SITE_YIELDED,
};

enum site_path {
	PATH_NONE,
	PATH_COUNT,
	PATH_RING,
	PATH_COPIES, /* to the ring, or else as a hypercall */
	PATH_HYPERCALL,
	PATH_DIRECT,
	PATH_REDIRECT,
	PATH_TOTAL,
};

/* For --max-overhead. */
struct site_load {
	uint64_t *spent; /* per CPU, picoseconds in the present window; NULL for none */
	uint64_t muted_until;
	uint64_t rest; /* how long it was last muted for */
};

/* Of an instruction or a watchpoint. */
struct site_trap {
	uint32_t index; /* among the guest's of its kind, while it is registered */
	uint64_t seen; /* what the guest had noted of its losses at the last look */
	bool is_refused;
	bool is_passed_over; /* it was muted when it could have been set */
};

struct site {
	struct needs needs;
	struct site_load load;
	struct site_trap trap;
	struct function function;
	struct callsite callsite;
	const char *own_name; /* what patterns match, unless it is a function */
	const char *system; /* of a trace event, or of the one that a tracepoint has; or NULL */
	uint64_t subject; /* for its source: an event's call, a system call's index, a period */
	struct site *rider, *carrier; /* see struct exo_ops */
	uint32_t slot; /* 0: none yet */
	gva_t copy_step; /* its EXO_ACTION_COPY, or 0 */
	uint32_t hazard_waits;
	enum site_hook hook;
	enum site_state state;
	enum site_path path;
	bool present; /* the guest has its text */
	bool fresh; /* it has appeared, and `needs` are those of an earlier life, if any */
	bool transient; /* the guest may free its text */
	bool unseen; /* so far, while its module's sites are read again */
	bool in_use; /* by the guest's ftrace, as of the last refresh */
	bool shared;
	bool wraps;
	bool ridden;
	bool registered; /* its source has made it known to the kernel */
	bool muted;
	bool dirty; /* the guest's copy may be out of date */
	bool interrupt_edge; /* what it calls belongs to an interrupt */
	struct exo_ops ops;
	char name[]; /* if the kernel does not spell it as we do */
};

struct site_list {
	struct site **items;
	size_t count;
	size_t capacity;
};

struct module_list {
	struct module *items;
	size_t count;
	size_t capacity;
};

struct pattern_list {
	char **items;
	size_t count;
	size_t capacity;
	uint64_t modules; /* the table's, when they were last read */
};

struct table {
	struct kernel *kernel;
	bool literals;
	struct site_list all; /* by function.index */
	struct site_list functions; /* those that are present, by address */
	/* The other sources' sites are read when a pattern first asks for them: */
	struct site_list others[SOURCE_COUNT]; /* present or not */
	bool loaded[SOURCE_COUNT];
	struct module_list followed[SOURCE_COUNT]; /* the modules whose sites have been read */
	struct pattern_list kept[SOURCE_COUNT]; /* where only patterns tell what sites there are */
	struct map identities; /* of sites in modules, so that they can come back */
	struct spellings spellings;
	struct syscall_list syscalls;
	struct site_list by_slot;
	struct site_list dirty;
	struct ftrace_sites records;
	uint64_t modules; /* a hash of their list, as of the last refresh */
	uint64_t generation; /* rises whenever sites may have been turned on or off */
};

/* Reads the modules and the ftrace records again. A module that comes back gets its old sites. */
int table_refresh(struct table *table);

/* Far cheaper than that: false if it might find a new site, or if any is still `fresh`. */
bool table_is_current(struct table *table);
bool table_has_fresh_sites(const struct table *table);

/*
 * A site that ftrace has no record of. It is named by `prefix` and a copy of the function's name,
 * and frees the prototype that it is given now or later.
 */
struct site *table_add(struct table *table, const char *prefix, const struct function *function);
void table_free(struct table *table);

struct site *table_find(const struct table *table, gva_t function);

/* By the address in an ops' journal. */
struct site *table_find_callsite(const struct table *table, gva_t address);

/* Of a function. */
int table_need_prototype(struct table *table, struct site *site);

/* Also its carrier. Cannot fail: there is room for every site. */
void table_mark(struct table *table, struct site *site);

/* Takes over `needs`, and marks the site. Hold the target's lock. */
void table_set_needs(struct table *table, struct site *site, struct needs needs);

static inline bool site_is_wanted(const struct site *site)
{
	return site->present && (site->needs.wanted || site->hook);
}

// NOLINTBEGIN(bugprone-macro-parentheses): the first argument is a name to declare

/* It skips NULL, and the list may grow meanwhile. `break` only ends one round. */
#define for_each_site(site, list)                                          \
	for (size_t site##_at = 0; site##_at < (list)->count; site##_at++) \
		for (struct site *site = (list)->items[site##_at]; site; site = NULL)

// NOLINTEND(bugprone-macro-parentheses)
