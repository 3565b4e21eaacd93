#include "guest/init/mounts.h"

#include "guest/init/files.h"
#include "guest/init/modules.h"
#include "guest/init/system.h"
#include "proto/exec.h"

#define MS_BIND 0x1000
#define MS_MOVE 0x2000
#define MS_REC 0x4000

#define LAYERS "/.exotrace-layers"
#define LOWER LAYERS "/host"
#define CHANGES LAYERS "/changes"
#define NEW_ROOT LAYERS "/root"

void mounts_add_usual(void)
{
	static const char *const mounts[][2] = {
		{ "devtmpfs", "/dev" },
		{ "devpts", "/dev/pts" },
		{ "tmpfs", "/dev/shm" },
		{ "proc", "/proc" },
		{ "sysfs", "/sys" },
		{ "debugfs", "/sys/kernel/debug" },
		{ "tracefs", "/sys/kernel/tracing" },
		{ "cgroup2", "/sys/fs/cgroup" },
	};
	static const char *const links[][2] = {
		{ "/dev/fd", "/proc/self/fd" },
		{ "/dev/stdin", "fd/0" },
		{ "/dev/stdout", "fd/1" },
		{ "/dev/stderr", "fd/2" },
	};

	if (!folder_make("/tmp"))
		call(CALL_FCHMODAT, AT_FDCWD, "/tmp", 01777);
	for (size_t i = 0; i < ARRAY_SIZE(mounts); i++) {
		call(CALL_MKDIRAT, AT_FDCWD, mounts[i][1], 0755);
		call(CALL_MOUNT, mounts[i][0], mounts[i][1], mounts[i][0]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(links); i++)
		call(CALL_SYMLINKAT, links[i][1], AT_FDCWD, links[i][0]);
}

/* Without redirect_dir, a folder of the host's could not be renamed. */
static int mount_overlay(void)
{
	if (modules_load("overlay", ""))
		return -1;
	folder_make(CHANGES);
	call(CALL_MOUNT, "tmpfs", CHANGES, "tmpfs");
	folder_make(CHANGES "/files");
	folder_make(CHANGES "/work");
	folder_make(NEW_ROOT);

	long result = call(CALL_MOUNT, "overlay", NEW_ROOT, "overlay", 0,
			   "lowerdir=" LOWER ",upperdir=" CHANGES "/files,workdir=" CHANGES
			   "/work,redirect_dir=on");

	return result ? FAIL("--root cannot keep the guest's changes (", text_of_error(result),
			     "): the kernel needs CONFIG_TMPFS, and CONFIG_OVERLAY_FS built in or "
			     "from --modules DIR") :
			0;
}

/* Most of a module's time is the check of its signature, so another CPU does one meanwhile. */
static int mount_hosts_root(void)
{
	long helper = call(CALL_CLONE, SIGCHLD);

	if (!helper)
		call(CALL_EXIT, modules_load("overlay", ""));

	int result = modules_mount_9p(EXEC_ROOT_TAG, LOWER, false);

	if (helper > 0)
		call(CALL_WAIT4, helper);
	return result;
}

/* After a mere chroot(), no process could make a user namespace. */
int mounts_switch_root(void)
{
	if (mount_hosts_root() || mount_overlay())
		return -1;
	folder_make(NEW_ROOT EXEC_FOLDER);

	long result = call(CALL_MOUNT, EXEC_FOLDER, NEW_ROOT EXEC_FOLDER, 0, MS_BIND | MS_REC);

	result = result ?: call(CALL_CHDIR, NEW_ROOT);
	result = result ?: call(CALL_MOUNT, ".", "/", 0, MS_MOVE);
	result = result ?: call(CALL_CHROOT, ".");
	if (result)
		return FAIL("cannot make --root the root: ", text_of_error(result));
	mounts_add_usual();
	return 0;
}
