#include "vmm/target/watch.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "vmm/base/error.h"

#define LEVEL_EMERGENCY 0
#define LONGEST_RECORD 4096

/* regcomp() takes Perl's \d for a plain d, and the expression would then never match. */
static int check_escapes(const char *flag, const char *text)
{
	for (const char *at = text; (at = strchr(at, '\\')) && at[1]; at += 2)
		if (isalpha((unsigned char)at[1]) && !strchr("bBsSwW", at[1]))
			return error_of(
				ERROR_USAGE,
				"%s '%s': an expression of grep -E has no \\%c; a digit is [0-9]",
				flag, text, at[1]);
	return 0;
}

int watch_patterns_compile(struct watch_patterns *patterns, const char *flag,
			   const char *const *texts, size_t count)
{
	patterns->items = allocate(count + 1, sizeof(*patterns->items));
	if (!patterns->items)
		return -1;
	for (size_t i = 0; i < count; i++) {
		char reason[128];

		if (check_escapes(flag, texts[i]))
			return -1;

		int failure = regcomp(&patterns->items[i], texts[i],
				      REG_EXTENDED | REG_NOSUB | REG_NEWLINE);

		if (failure) {
			regerror(failure, &patterns->items[i], reason, sizeof(reason));
			return error_of(ERROR_USAGE, "%s '%s': %s", flag, texts[i], reason);
		}
		patterns->count++;
	}
	return 0;
}

void watch_patterns_free(struct watch_patterns *patterns)
{
	for (size_t i = 0; i < patterns->count; i++)
		regfree(&patterns->items[i]);
	free(patterns->items);
	*patterns = (struct watch_patterns){ 0 };
}

static bool matches(const struct watch_patterns *patterns, const char *text)
{
	for (size_t i = 0; i < patterns->count; i++)
		if (!regexec(&patterns->items[i], text, 0, NULL, 0))
			return true;
	return false;
}

static bool begins(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

/*
 * Is it a later headline of a report that is being ignored? A WARN() prints its message first. SLUB
 * may name the damage, then the cache, then WARN(), and ends with what it has fixed.
 */
static bool continues_ignored(const struct watch *watch, const char *text)
{
	if (trouble_is_warn(text))
		return watch->ignores_warn || (watch->ignores_slab && strstr(text, " mm/slub.c:"));
	return watch->ignores_slab && trouble_is_slab(text) && strstr(text, "): Object corrupt");
}

static void follow_reports(struct watch *watch, const char *text, bool ignored)
{
	bool is_cut = begins(text, "------------[ cut here ]");

	if (is_cut || watch->after_cut || trouble_is_warn(text))
		watch->ignores_warn = ignored && watch->after_cut && !trouble_is_warn(text);
	if (trouble_is_slab(text))
		watch->ignores_slab = ignored;
	else if (begins(text, "FIX "))
		watch->ignores_slab = false;
	watch->after_cut = is_cut;
	watch->after_rule = begins(text, "========");
	/* The sanitizers put their reports between two rules. */
	if (watch->found &&
	    (begins(text, "---[ end ") || (watch->after_rule && begins(watch->line, "BUG: K"))))
		watch->finished = true;
}

void watch_record(struct watch *watch, const struct printk_record *record)
{
	char text[LONGEST_RECORD + 1];
	enum trouble trouble = TROUBLE_NONE;

	snprintf(text, sizeof(text), "%.*s", (int)MIN(record->length, sizeof(text)), record->text);

	bool ignored = matches(&watch->ignored, text);

	if (record->sequence > watch->expected)
		watch->missed += record->sequence - watch->expected;
	watch->expected = record->sequence + 1;
	if (!record->facility) {
		trouble = trouble_of(text, record->level, watch->after_rule);
		ignored |= continues_ignored(watch, text);
		follow_reports(watch, text, ignored);
		if (record->level == LEVEL_EMERGENCY && begins(text, "reboot: ")) {
			watch->shutting_down = true;
			watch->halted_at = begins(text, "reboot: Restarting") ? 0 : now_ns();
		}
	}
	if (watch->found || (ignored && trouble != TROUBLE_PANIC))
		return;
	if (trouble >= watch->threshold)
		watch->found = trouble;
	else if (matches(&watch->wanted, text))
		watch->found = TROUBLE_MATCH;
	if (watch->found)
		snprintf(watch->line, sizeof(watch->line), "%.255s", text);
}

static void take_record(void *watch, const struct printk_record *record)
{
	watch_record(watch, record);
}

int watch_poll(struct watch *watch, const struct kernel *kernel)
{
	return printk_read(kernel, &watch->sequence, take_record, watch);
}
