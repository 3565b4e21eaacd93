/* What to tell a user whose pattern matches nothing, or not what may have been meant. */
#pragma once

#include "vmm/probe/table.h"

/* Sets the error for a pattern that matches nothing, with the nearest names. May grow the table. */
int pattern_fail(struct table *table, const char *text);

/* For a SCOPE:NAME that matches, and could have been meant otherwise: how it is taken. Or NULL. */
const char *pattern_ambiguity(const struct table *table, const char *text);
