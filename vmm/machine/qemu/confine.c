#include "vmm/machine/qemu/confine.h"

#include <errno.h>
#include <fcntl.h>
#include <seccomp.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/util.h"

/* By name, since no CPU has them all. */
static const struct {
	const char *name;
	unsigned int mode; /* which argument that is */
	bool makes_nodes;
} calls[] = {
	{ "chmod", 1, false },	   { "fchmod", 1, false }, { "fchmodat", 2, false },
	{ "fchmodat2", 2, false }, { "creat", 1, false },  { "open", 2, false },
	{ "openat", 3, false },	   { "mknod", 1, true },   { "mknodat", 2, true },
};

static int deny(scmp_filter_ctx filter, size_t index, mode_t mask, mode_t value)
{
	int number = seccomp_syscall_resolve_name(calls[index].name);
	unsigned int mode = calls[index].mode;
	struct scmp_arg_cmp tests[] = { { mode, SCMP_CMP_MASKED_EQ, mask, value },
					{ mode - 1, SCMP_CMP_MASKED_EQ, O_CREAT, O_CREAT } };
	/* Without that flag, the mode of an open() is whatever the register held. */
	bool opens = text_behind(calls[index].name, "open");

	if (number < 0)
		return 0;
	return seccomp_rule_add_array(filter, SCMP_ACT_ERRNO(EPERM), number, 1 + opens, tests);
}

int confine_for_shares(void)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
	int result = filter ? 0 : -ENOMEM;

	for (size_t i = 0; !result && i < ARRAY_SIZE(calls); i++) {
		result = deny(filter, i, S_ISUID, S_ISUID);
		if (calls[i].makes_nodes)
			result = result					  ?:
					 deny(filter, i, S_IFMT, S_IFCHR) ?:
					 deny(filter, i, S_IFMT, S_IFBLK);
	}
	result = result ?: seccomp_load(filter);
	seccomp_release(filter);
	return result;
}
