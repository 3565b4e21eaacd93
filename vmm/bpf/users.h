/*
 * The tool's /etc/passwd. The guest's names are in files that we cannot read, so a user is named
 * by its number, as ls does it. Each is entered before a program can tell the tool of it.
 */
#pragma once

#include "vmm/base/map.h"

struct users {
	int file; /* open for appending, or -1 */
	struct map entered;
};

int users_enter(struct users *users, uint32_t uid);
void users_free(struct users *users);
