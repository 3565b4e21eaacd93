/*
 * What instructions and watchpoints share: both are traps that the guest's own kernel sets and
 * takes. Their sites are made from patterns, which are kept and read again as modules come and go.
 */
#pragma once

#include "vmm/linux/symbols.h"
#include "vmm/probe/source.h"

/* Takes each place that a pattern means. `subject` tells apart traps of one name. */
struct trap_sink {
	int (*take)(void *context, gva_t address, uint64_t subject);
	void *context;
};

/* Fails, saying why, if the pattern means no place just now. */
typedef int (*trap_resolver)(const struct table *table, const struct pattern *pattern,
			     const struct trap_sink *sink);

/* These serve a source's functions of the same names. */
int traps_load(struct table *table, enum source_kind source, trap_resolver resolve,
	       const struct pattern *pattern);
int traps_refresh(struct table *table, enum source_kind source, trap_resolver resolve,
		  bool watched);
size_t traps_match(const struct site_list *sites, const struct pattern *pattern, uint8_t *marks,
		   uint8_t bit);
int traps_explain(const struct table *table, trap_resolver resolve, const struct pattern *pattern);
int traps_apply(struct patching *patching, struct site *site);
struct site *traps_find(struct table *table, const struct exo_ops *journal);

/* The one symbol that has the pattern's name in its module, and is code or is not. */
int traps_find_symbol(const struct table *table, const struct pattern *pattern, bool is_code,
		      struct symbol *out);

/* Gives the site a prototype with `regs`, and before it a `value` of that type unless NULL. */
int traps_describe(struct table *table, struct site *site, const char *value_type);

/* Can the trap be set now, and does it have to be? If not, `provide` has nothing more to do. */
bool traps_are_due(struct setup *setup, struct site *site);

/* Has the guest set it by this journal. May wait. `refusal` gets the guest's errno, or 0. */
int traps_set(struct setup *setup, struct site *site, const struct exo_ops *journal, int *refusal);

/* Makes the present error a notice for a site that tracers have already, or that has `peers`. */
int traps_give_up(struct setup *setup, struct site *site, bool peers);

/*
 * A kernel can set no trap before its early initcalls. Has it got past them since a site had to
 * wait? Then this marks the sites. `is_announced`: the guest waits in HOOK_BOOTED.
 */
bool traps_follow_boot(struct setup *setup, bool is_announced);
