#include "vmm/machine/qemu/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/machine/child.h"
#include "vmm/machine/file.h"
#include "vmm/machine/qemu/target.h"
#include "vmm/machine/qemu/wire.h"

enum {
	KERNEL,
	INITRD,
	MONITOR,
	STUB,
	CONSOLE,
	MESSAGES,
	INHERITED_COUNT
};

/* QEMU is not to find one of its descriptors in the place of a standard one that we lack. */
static int above_standard(int fd)
{
	AUTO_CLOSE original = fd;
	int moved = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

	return fd >= 0 && moved < 0 ? error_errno("cannot prepare QEMU's files") : moved;
}

static int open_inherited(int *inherited, struct spawned *spawned, const struct boot_files *files)
{
	int *ours[] = {
		[MONITOR] = &spawned->monitor, &spawned->stub, &spawned->console, &spawned->messages
	};

	for (int i = MONITOR, pair[2]; i < INHERITED_COUNT; i++) {
		if (wire_pair(pair))
			return -1;
		*ours[i] = pair[0];
		if ((inherited[i] = above_standard(pair[1])) < 0)
			return -1;
	}
	fcntl(spawned->console, F_SETFL, O_NONBLOCK);
	inherited[KERNEL] =
		above_standard(file_in_memory("kernel", files->kernel, files->kernel_size));
	if (inherited[KERNEL] < 0 || !files->initrd)
		return inherited[KERNEL] < 0 ? -1 : 0;
	inherited[INITRD] =
		above_standard(file_in_memory("initrd", files->initrd, files->initrd_size));
	return inherited[INITRD] < 0 ? -1 : 0;
}

static void become_qemu(char *const *arguments, const int *inherited, pid_t parent,
			const char *package)
{
	int nothing = open("/dev/null", O_RDONLY);
	sigset_t none;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent || nothing < 0)
		_exit(1);
	dup2(nothing, STDIN_FILENO);
	dup2(inherited[MESSAGES], STDOUT_FILENO);
	dup2(inherited[MESSAGES], STDERR_FILENO);
	for (int i = 0; i < MESSAGES; i++)
		fcntl(inherited[i], F_SETFD, 0);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	execvp(arguments[0], arguments);
	if (errno == ENOENT)
		dprintf(STDERR_FILENO, "%s is not installed, or not in PATH (Debian has it in %s)",
			arguments[0], package);
	else
		dprintf(STDERR_FILENO, "cannot run %s: %m", arguments[0]);
	_exit(1);
}

static int start(struct spawned *spawned, const struct machine_config *config,
		 const struct arch *arch, const int *inherited, enum accelerator accelerator)
{
	struct command_files files = { inherited[KERNEL], inherited[INITRD], inherited[MONITOR],
				       inherited[STUB], inherited[CONSOLE] };
	struct command command = { 0 };
	pid_t parent = getpid(), child = -1;

	if (!command_build(&command, config, arch, &files, accelerator))
		child = child_fork("qemu", inherited, INHERITED_COUNT);
	if (!child)
		become_qemu(command.items, inherited, parent, target_of(arch)->package);
	command_free(&command);
	spawned->pid = MAX(child, 0);
	return child < 0 ? -1 : 0;
}

int spawn_qemu(struct spawned *spawned, const struct machine_config *config,
	       const struct boot_files *files, enum accelerator accelerator)
{
	int inherited[INHERITED_COUNT] = { -1, -1, -1, -1, -1, -1 };

	*spawned = (struct spawned){ .monitor = -1, .stub = -1, .console = -1, .messages = -1 };

	int result = open_inherited(inherited, spawned, files);

	if (!result)
		result = start(spawned, config, files->arch, inherited, accelerator);
	for (int i = 0; i < INHERITED_COUNT; i++)
		file_close(&inherited[i]);
	return result;
}
