/* Notices panics, other reports and the user's own patterns in the guest's kernel log. */
#pragma once

#include <regex.h>

#include "vmm/base/util.h"
#include "vmm/linux/printk.h"
#include "vmm/target/trouble.h"

/* The expressions of --fail-on-log or --ignore-log. Zeroed, it matches nothing. */
struct watch_patterns {
	regex_t *items;
	size_t count;
};

/* The caller frees them in any case. `flag` is for errors. */
int watch_patterns_compile(struct watch_patterns *patterns, const char *flag,
			   const char *const *texts, size_t count);
void watch_patterns_free(struct watch_patterns *patterns);

/* Start with only the first three members set, and again for each kernel. */
struct watch {
	enum trouble threshold; /* the mildest report that counts */
	struct watch_patterns wanted; /* both borrowed */
	struct watch_patterns ignored;

	uint64_t sequence;
	uint64_t expected; /* the kernel's own number for its next record */
	uint64_t missed; /* records that were overwritten unread */
	bool after_rule; /* the last record was a line of '=', as lockdep begins its reports */
	bool after_cut; /* it was "cut here", after which a WARN() prints its message */
	bool ignores_warn; /* a report is under way of which an earlier line was ignored */
	bool ignores_slab;

	enum trouble found; /* the first that counted */
	char line[256]; /* raw guest bytes */
	bool finished; /* the kernel has printed that report's last line */
	bool shutting_down; /* the kernel has said that it restarts, halts or powers off */
	uint64_t halted_at; /* when we read one of the last two, or 0 */
};

/* Reads the records that are new. */
int watch_poll(struct watch *watch, const struct kernel *kernel);
void watch_record(struct watch *watch, const struct printk_record *record);
