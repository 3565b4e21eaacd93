#include "vmm/bpf/users.h"

#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"

#define MOST_USERS (1 << 20)

int users_enter(struct users *users, uint32_t uid)
{
	if (!uid || users->file < 0 || map_find(&users->entered, &uid, sizeof(uid)))
		return 0;
	if (users->entered.entries.count == MOST_USERS)
		return error_set("it has met more than %d users", MOST_USERS);
	if (!map_get(&users->entered, &uid, sizeof(uid)))
		return -1;
	if (dprintf(users->file, "%u:x:%u:%u::/:/bin/sh\n", uid, uid, uid) < 0)
		return error_errno("cannot name user %u for the tool", uid);
	return 0;
}

void users_free(struct users *users)
{
	file_close(&users->file);
	map_free(&users->entered);
}
