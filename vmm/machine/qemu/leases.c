#include "vmm/machine/qemu/leases.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/machine/child.h"
#include "vmm/machine/qemu/proc.h"
#include "vmm/machine/qemu/stub.h"

#define MARK "exotrace-paused"
/* Enough for a brief job, such as a snapshot of the disks. */
#define JOB_PATIENCE (2 * NS_PER_SECOND)
#define JOB_INTERVAL (100 * NS_PER_MS)
/* libvirt gives up waiting for a job after 30 s. */
#define VIRSH_PATIENCE (40 * NS_PER_SECOND)
#define VIRSH_OUTPUT_SIZE 256

struct search {
	pid_t qemu;
	int pidfd;
};

/* A lock manager learns of QEMU's end through a connection that libvirt leaves open in QEMU. */
static bool may_lead_to_lock_manager(void *context, int number)
{
	const struct search *search = context;
	AUTO_CLOSE file = proc_open(search->qemu, O_PATH, "fd/%d", number);
	struct sockaddr_un peer = { 0 };
	socklen_t size = sizeof(peer) - 1;
	struct stat status;

	if (fstat(file, &status) || !S_ISSOCK(status.st_mode))
		return false;

	AUTO_CLOSE copy = (int)syscall(SYS_pidfd_getfd, search->pidfd, number, 0);

	if (copy < 0)
		return search->pidfd < 0 || errno != EBADF;
	return !getpeername(copy, (struct sockaddr *)&peer, &size) && peer.sun_family == AF_UNIX &&
	       (strstr(peer.sun_path, "/virtlockd-sock") || strstr(peer.sun_path, "/sanlock.sock"));
}

bool leases_are_kept(pid_t qemu)
{
	AUTO_CLOSE pidfd = (int)syscall(SYS_pidfd_open, qemu, 0);

	return proc_find(qemu, "fd", may_lead_to_lock_manager, &(struct search){ qemu, pidfd });
}

static bool job_lasts(struct monitor_relay *relay)
{
	for (uint64_t deadline = now_ns() + JOB_PATIENCE; relay->cannot_resume(relay);
	     sleep_ns(JOB_INTERVAL)) {
		if (now_ns() > deadline)
			return true;
	}
	return false;
}

int leases_before_stop(struct monitor *monitor)
{
	if (!monitor->relay)
		return error_of(
			ERROR_UNSUPPORTED,
			"libvirt would give up this domain's disk leases, and not take them again: use --domain in place of --qmp");
	if (job_lasts(monitor->relay))
		return error_of(
			ERROR_UNSUPPORTED,
			"libvirt would give up the domain's disk leases, and cannot take them again during a migration, dump or snapshot: wait for its end (`virsh domjobinfo`)");

	AUTO_REPLY *devices = monitor_query(monitor, "query-chardev", NULL);

	if (!devices)
		return -1;
	if (*stub_find_device(devices, MARK) || monitor->relay->was_stopped_unasked(monitor->relay))
		return 0;
	return monitor_command(monitor, "chardev-add",
			       "{\"id\":\"" MARK "\",\"backend\":{\"type\":\"null\",\"data\":{}}}");
}

/* libvirt reads QEMU's events and answers in order, so after an answer it knows of the stop. */
int leases_after_stop(struct monitor *monitor)
{
	struct monitor_relay *relay = monitor->relay;

	if (!relay)
		return 0;

	AUTO_REPLY *devices = stub_await_farewell(monitor);

	if (!*stub_find_device(devices, MARK))
		return devices ? 0 : -1;
	if (relay->was_stopped_unasked(relay) && job_lasts(relay))
		return error_of(
			ERROR_UNSUPPORTED,
			"a migration, dump or snapshot has begun while vmm had the domain paused: it gets its disk leases back, and runs on, when that ends");
	if (relay->was_stopped_unasked(relay) && relay->resume(relay))
		return error_context("the domain stays paused until `virsh resume` or --cleanup");
	monitor_command(monitor, "chardev-remove", "{\"id\":\"" MARK "\"}");
	return 0;
}

/* Whether virsh succeeds. Its output goes to `said`, unless that is NULL. */
static bool run_virsh(const struct monitor_relay *relay, const char *verb, const char *argument,
		      char said[VIRSH_OUTPUT_SIZE])
{
	const char *words[] = { "env", "LC_ALL=C",  "virsh",  "--connect", relay->uri,
				verb,  relay->uuid, argument, NULL };
	AUTO_CLOSE output = file_in_memory("virsh", "", 0);
	posix_spawn_file_actions_t actions;
	int status = -1;
	pid_t child;

	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
	if (!posix_spawnp(&child, words[0], &actions, NULL, (char *const *)words, environ) &&
	    !child_wait(child, VIRSH_PATIENCE, &status)) {
		kill(child, SIGKILL);
		waitpid(child, NULL, 0);
	}
	posix_spawn_file_actions_destroy(&actions);
	if (said) {
		ssize_t size = pread(output, said, VIRSH_OUTPUT_SIZE - 1, 0);

		said[MAX(size, 0)] = '\0';
	}
	return !status;
}

static bool virsh_shows_job(const struct monitor_relay *relay)
{
	char said[VIRSH_OUTPUT_SIZE];

	return run_virsh(relay, "domjobinfo", NULL, said) && !strstr(said, " None") &&
	       !strstr(said, " Backup");
}

bool leases_resume_by_virsh(const struct monitor_relay *relay)
{
	char state[VIRSH_OUTPUT_SIZE];

	if (!run_virsh(relay, "qemu-monitor-command", "{\"execute\":\"query-status\"}", NULL) ||
	    !run_virsh(relay, "domstate", "--reason", state))
		return !virsh_shows_job(relay);
	if (strstr(state, "paused (unknown)")) {
		if (virsh_shows_job(relay))
			return false;
		if (!run_virsh(relay, "resume", NULL, NULL))
			return !virsh_shows_job(relay);
	}
	run_virsh(relay, "qemu-monitor-command",
		  "{\"execute\":\"chardev-remove\",\"arguments\":{\"id\":\"" MARK "\"}}", NULL);
	return true;
}
