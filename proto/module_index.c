#include "proto/module_index.h"

static bool same_letter(char first, char second)
{
	return first == second || (first == '-' && second == '_') ||
	       (first == '_' && second == '-');
}

bool module_names_equal(const char *first, const char *second)
{
	for (; same_letter(*first, *second); first++, second++)
		if (!*first)
			return true;
	return false;
}

/* What follows the glob's first item if that takes the letter; else NULL. */
static const char *take_letter(const char *glob, char letter)
{
	bool found = false;

	if (*glob != '[')
		return *glob == '?' || same_letter(*glob, letter) ? glob + 1 : NULL;
	for (glob++; *glob && *glob != ']'; glob++) {
		char low = *glob;

		if (glob[1] == '-' && glob[2] && glob[2] != ']')
			glob += 2;
		found |= low <= letter && letter <= *glob;
	}
	return found && *glob ? glob + 1 : NULL;
}

static bool glob_matches(const char *glob, const char *name)
{
	const char *after_star = NULL, *retry = NULL;

	while (*name) {
		if (*glob == '*') {
			after_star = ++glob;
			retry = name;
		} else if ((glob = take_letter(glob, *name))) {
			name++;
		} else if (after_star) {
			glob = after_star;
			name = ++retry;
		} else {
			return false;
		}
	}
	while (*glob == '*')
		glob++;
	return !*glob;
}

static bool fits(enum module_record kind, const char *key, const char *name)
{
	if (!name)
		return true;
	return kind == MODULE_ALIAS ? glob_matches(key, name) : module_names_equal(key, name);
}

bool module_index_next(struct module_cursor *cursor, enum module_record kind, const char *name)
{
	while (cursor->end - cursor->next > MODULE_RECORD_HEAD) {
		const unsigned char *head = (const unsigned char *)cursor->next;
		const char *key = cursor->next + MODULE_RECORD_HEAD;
		ptrdiff_t size = head[0] | head[1] << 8;

		if (size <= MODULE_RECORD_HEAD || size > cursor->end - cursor->next)
			return false;
		cursor->next += size;
		if (head[2] == MODULE_FOLDER) {
			cursor->folders++;
			cursor->folder = key;
		}
		if (head[2] != kind || !fits(kind, key, name))
			continue;
		cursor->key = key;
		while (*key)
			key++;
		cursor->value = key + 1;
		return true;
	}
	return false;
}

bool module_list_next(const char **list, char name[MODULE_NAME_SIZE])
{
	size_t length = 0;

	while (**list == ' ')
		++*list;
	for (; **list && **list != ' '; ++*list)
		if (length < MODULE_NAME_SIZE - 1)
			name[length++] = **list;
	name[length] = '\0';
	return length;
}
