/*
 * The kinds of site that produce hits. A source is one file, source_NAME.c, with one struct source,
 * and one row in sources.c. It knows what is needed of a site, and nothing of who needs it.
 */
#pragma once

#include "vmm/probe/pattern.h"
#include "vmm/probe/runtime/lookup.h"
#include "vmm/probe/setup.h"

enum patch_mode {
	PATCH_ALL,
	PATCH_STEP_ASIDE, /* from the sites that the guest's ftrace is about to change */
};

/* One batch of changes to sites, in a pause. */
struct patching {
	struct setup *setup;
	struct pause *pause;
	enum patch_mode mode;
	struct lookup lookup;
	struct site_list lifted; /* their journals are cleared once the text has landed */
	bool again; /* a site was lifted, to be planted differently */
	bool blocked; /* a site has to wait for a better moment */
	size_t yielded;
	const struct site *first_yielded;
	const char *reason;
};

/* Those that are optional may be NULL. */
struct source {
	/* Optional. Adds to the table the sites that the pattern may mean. */
	int (*load)(struct table *table, const struct pattern *pattern);
	/* Optional. Follows the modules, after table_refresh(): see module_sites_refresh(). */
	int (*refresh)(struct table *table, bool watched);
	/* Sets `bit` in marks[function.index] for each match, unless NULL. Returns their number. */
	size_t (*match)(const struct table *table, const struct pattern *pattern, uint8_t *marks,
			uint8_t bit);
	/* Optional. Fails, saying why, for a pattern of its own that has no match. */
	int (*explain)(const struct table *table, const struct pattern *pattern);
	/* Gives a prototype to a site that has none. */
	int (*describe)(struct table *table, struct site *site);
	/* Optional. Refuses a kernel in which the site cannot be traced. Writes nothing. */
	int (*check)(struct setup *setup, const struct site *site);

	/* While the guest runs: gets what a site needs besides its slot. May wait. */
	int (*provide)(struct setup *setup, struct site *site);
	/* In a pause: turns the site on or off, as its needs say. The caller writes its ops. */
	int (*apply)(struct patching *patching, struct site *site);
	/* Optional. Hits of a registered site that the kernel has dropped since the last look. */
	uint64_t (*take_losses)(struct setup *setup, struct site *site);
	/*
	 * Optional. While the guest runs: takes out what `provide` has registered with the kernel,
	 * by a journal that has `is_probe`. That may be an earlier vmm's. May wait.
	 */
	int (*withdraw)(struct runtime *runtime, gva_t ops_address, const struct exo_ops *journal);

	/* Is this journal, which an earlier vmm has left, one of this source's? */
	bool (*owns)(const struct runtime *runtime, const struct exo_ops *journal);
	/* The site of such a journal, if it is still there. */
	struct site *(*find)(struct table *table, const struct exo_ops *journal);
	/* Optional. Is the guest's text as `apply` has left it? True when in doubt. */
	bool (*is_intact)(const struct setup *setup, struct text *text, const struct site *site);
};

extern const struct source source_function, source_event, source_tracepoint, source_syscall,
	source_sampler, source_instruction, source_watch;

/* By enum source_kind. A pattern that could mean several takes the first that has a match. */
extern const struct source *const sources[SOURCE_COUNT];

const struct source *source_of_journal(const struct runtime *runtime,
				       const struct exo_ops *journal);

/* Call it before sizing `marks` by the table. */
int sources_load(struct table *table, const char *text);

int sources_refresh(struct table *table, bool watched);
int sources_explain(const struct table *table, const struct pattern *pattern);
int sources_describe(struct table *table, struct site *site);
int sources_check(struct setup *setup, const struct site *site);

/* As a source's `match`, for the text of a pattern. */
size_t sources_match(const struct table *table, const char *text, uint8_t *marks, uint8_t bit);

/* For `match`. `site` may be NULL. */
static inline size_t source_mark(const struct site *site, uint8_t *marks, uint8_t bit)
{
	if (site && marks)
		marks[site->function.index] |= bit;
	return site != NULL;
}

/* For `match`, among sites whose scope is their system or their module. */
static inline size_t source_match_scoped(const struct site_list *sites,
					 const struct pattern *pattern, uint8_t *marks, uint8_t bit)
{
	size_t count = 0;

	for_each_site(site, sites)
		if (site->present && pattern_matches(pattern, site->own_name) &&
		    pattern_in_scope(pattern, site))
			count += source_mark(site, marks, bit);
	return count;
}
