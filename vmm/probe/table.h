/* The ops table: every site of one kernel, with its tracers. The guest holds a compiled copy. */
#pragma once

#include "arch/callsite.h"
#include "proto/abi.h"
#include "vmm/linux/sites.h"
#include "vmm/probe/call.h"

/* One tracer at one site. */
struct binding {
	struct tracer *tracer;
	struct expr_program *condition;
	struct expr_program **values; /* one per value of the tracer; NULL where it has no sense */
	uint64_t override;
	uint64_t settling; /* by CPU: a call that began before this binding may yet be recorded */
	bool root; /* it matches --trace */
	bool member; /* it matches --graph */
	bool plain; /* every call is listed, with its return if `returns`, and that is all */
	bool counted; /* the guest's counter serves it */
	bool only_handled; /* its handler sees every entry while the vCPU waits, and that is all */
	bool silent; /* a redirection that nobody watches */
	bool returns;
	bool deferred; /* a call's fate is known only at its return */
	bool tests_outcome;
	bool waits_at_entry; /* it has work to do while the vCPU waits */
	bool waits_at_return;
	bool may_retry; /* at the return, to read user memory that was not there at the entry */
};

enum site_hook {
	HOOK_NONE,
	HOOK_MODULE,
	HOOK_LEAVING,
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

struct site {
	VECTOR(struct binding) bindings;
	struct site_load load;
	struct function function;
	struct callsite callsite;
	uint32_t slot; /* 0: none yet */
	uint32_t hazard_waits;
	enum site_hook hook;
	enum site_state state;
	enum site_path path;
	bool present; /* the guest has its text */
	bool fresh; /* it has appeared, and the tracers have not been matched against it yet */
	bool transient; /* the guest may free its text */
	bool in_use; /* by the guest's ftrace, as of the last refresh */
	bool shared;
	bool wraps;
	bool registered; /* on its tracepoint */
	bool muted;
	bool dirty; /* the guest's copy may be out of date */
	bool interrupt_edge; /* what it calls belongs to an interrupt */
	struct exo_ops ops;
};

struct site_list {
	struct site **items;
	size_t count;
	size_t capacity;
};

struct table {
	struct kernel *kernel;
	bool literals;
	struct site_list all; /* by function.index */
	struct site_list present; /* functions, by address */
	struct site_list tracepoints;
	struct site_list by_slot;
	struct site_list dirty;
	struct ftrace_sites records;
};

/* Reads the modules and the ftrace records again. A module that comes back gets its old sites. */
int table_refresh(struct table *table);
int table_load_tracepoints(struct table *table);
void table_free(struct table *table);

struct site *table_find(const struct table *table, gva_t function);

/* By the address in an ops' journal. */
struct site *table_find_callsite(const struct table *table, gva_t address);
int table_need_prototype(struct table *table, struct site *site);

/* Cannot fail: there is room for every site. */
void table_mark(struct table *table, struct site *site);

// NOLINTBEGIN(bugprone-macro-parentheses): the first arguments are names to declare

/* These skip NULL, and the list may grow meanwhile. `break` only ends one round. */
#define for_each_site(site, list)                                          \
	for (size_t site##_at = 0; site##_at < (list)->count; site##_at++) \
		for (struct site *site = (list)->items[site##_at]; site; site = NULL)

#define for_each_binding(binding, site)                                                        \
	for (size_t binding##_at = 0; binding##_at < (site)->bindings.count; binding##_at++)   \
		for (struct binding *binding = &(site)->bindings.items[binding##_at]; binding; \
		     binding = NULL)

// NOLINTEND(bugprone-macro-parentheses)

static inline struct binding *site_binding(const struct site *site, const struct tracer *tracer)
{
	for_each_binding(binding, site)
		if (binding->tracer == tracer)
			return binding;
	return NULL;
}
