/*
 * What modules a kernel has, as vmm tells its init. Both read it with this code, which needs no C
 * library. Each record is its size in two bytes, low first, its kind, a key and a value. Both texts
 * end with a NUL. In all names, '-' and '_' are the same.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define MODULE_RECORD_HEAD 3
#define MODULE_RECORD_LIMIT 65535
#define MODULE_NAME_SIZE 256 /* also of an alias in a list */

enum module_record {
	MODULE_FOLDER =
		'f', /* begins the records of the next folder; the key is its path on the host */
	MODULE_FILE = 'm', /* a name, and its file within the folder; the first of a name counts */
	MODULE_NEEDS = 'd', /* a name, and a list of the modules that it cannot be loaded without */
	MODULE_WANTS = 's', /* a name, and a list of names and aliases to try before it */
	MODULE_ALIAS = 'a', /* a glob, and a name */
	MODULE_BUILT_IN = 'b', /* a name */
};

/* Start with the first two members. */
struct module_cursor {
	const char *next;
	const char *end;
	unsigned int folders; /* passed so far */
	const char *folder; /* the last of them */
	const char *key;
	const char *value;
};

/* Moves on to a record of this kind whose key fits the name; with NULL, to any. */
bool module_index_next(struct module_cursor *cursor, enum module_record kind, const char *name);

/* Takes a word off a list that spaces divide. False at its end. */
bool module_list_next(const char **list, char name[MODULE_NAME_SIZE]);

bool module_names_equal(const char *first, const char *second);
