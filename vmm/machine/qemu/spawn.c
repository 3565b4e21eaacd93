#include "vmm/machine/qemu/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/machine/child.h"
#include "vmm/machine/qemu/confine.h"
#include "vmm/machine/qemu/target.h"
#include "vmm/machine/qemu/wire.h"

/* RHEL and its kin have QEMU only here, and only for the host's own CPU. */
#define RHEL_QEMU "/usr/libexec/qemu-kvm"
#define VARIABLES_LIMIT (256U << 20)

enum {
	KERNEL,
	INITRD,
	VARIABLES,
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

static int open_sockets(int *inherited, struct spawned *spawned)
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
	return 0;
}

/* Leaves the descriptor as it is where there are no bytes. */
static int open_copy(int *inherited, const char *label, const void *bytes, size_t size)
{
	if (!bytes)
		return 0;
	*inherited = above_standard(file_in_memory(label, bytes, size));
	return *inherited < 0 ? -1 : 0;
}

/* What the guest writes to its UEFI variables reaches no file, and lasts as long as QEMU. */
static int open_uefi(int *inherited, const struct arch *arch, struct uefi *uefi)
{
	AUTO_BUFFER variables = { 0 };

	if (uefi_find(arch, uefi) ||
	    file_append(&variables, uefi->variables.path, "the UEFI variables", VARIABLES_LIMIT))
		return -1;
	return open_copy(&inherited[VARIABLES], "variables", variables.data, variables.size);
}

/* Returns only if it fails, and has then said why. */
static void run_program(char **arguments, const struct machine_config *config,
			const struct arch *arch)
{
	int failure = config->share_count ? confine_for_shares() : 0;

	if (failure) {
		dprintf(STDERR_FILENO, "--share needs the host's seccomp: %s", strerror(-failure));
		return;
	}
	execvp(arguments[0], arguments);
	if (errno != ENOENT || config->qemu_program) {
		dprintf(STDERR_FILENO, "cannot run %s: %m", arguments[0]);
		return;
	}
	if (arch == target_native_arch()) {
		arguments[0] = RHEL_QEMU;
		execv(arguments[0], arguments);
	}
	if (errno != ENOENT)
		dprintf(STDERR_FILENO, "cannot run %s: %m", arguments[0]);
	else
		dprintf(STDERR_FILENO,
			"%s is not installed, or not in PATH (Debian has it in %s); "
			"--qemu PROGRAM names another",
			target_of(arch)->program, target_of(arch)->package);
}

static void prepare_child(const int *inherited, pid_t parent)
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
}

static int start(struct spawned *spawned, const struct machine_config *config,
		 const struct boot_files *boot, int *inherited, enum accelerator accelerator)
{
	bool needs_uefi = boot->firmware == FIRMWARE_UEFI;
	struct uefi uefi;

	if (open_sockets(inherited, spawned) ||
	    open_copy(&inherited[KERNEL], "kernel", boot->kernel, boot->kernel_size) ||
	    open_copy(&inherited[INITRD], "initrd", boot->initrd, boot->initrd_size) ||
	    (needs_uefi && open_uefi(inherited, boot->arch, &uefi)))
		return -1;

	const struct command_files files = {
		.kernel = inherited[KERNEL],
		.initrd = inherited[INITRD],
		.monitor = inherited[MONITOR],
		.stub = inherited[STUB],
		.console = inherited[CONSOLE],
		.uefi = needs_uefi ? &uefi : NULL,
		.variables = inherited[VARIABLES],
	};
	struct command command = { 0 };
	pid_t parent = getpid(), child = -1;

	if (!command_build(&command, config, boot->arch, &files, accelerator))
		child = child_fork("qemu", inherited, INHERITED_COUNT);
	if (!child) {
		prepare_child(inherited, parent);
		run_program(command.items, config, boot->arch);
		_exit(1);
	}
	command_free(&command);
	spawned->pid = MAX(child, 0);
	return child < 0 ? -1 : 0;
}

int spawn_qemu(struct spawned *spawned, const struct machine_config *config,
	       const struct boot_files *files, enum accelerator accelerator)
{
	int inherited[INHERITED_COUNT] = { [0 ... INHERITED_COUNT - 1] = -1 };

	*spawned = (struct spawned){ .monitor = -1, .stub = -1, .console = -1, .messages = -1 };

	int result = start(spawned, config, files, inherited, accelerator);

	spawned->serial = inherited[CONSOLE];
	inherited[CONSOLE] = -1;
	for (int i = 0; i < INHERITED_COUNT; i++)
		file_close(&inherited[i]);
	return result;
}

/*
 * QEMU's 16550 sends each character by itself, so a few hundred fill the socket. It then reports
 * itself busy, and Linux soon writes over the character that waits. A send that blocks loses none.
 */
void spawn_make_serial_wait(struct spawned *spawned)
{
	fcntl(spawned->serial, F_SETFL, 0);
	file_close(&spawned->serial);
}
