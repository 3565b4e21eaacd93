#include "vmm/machine/qemu/claim.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/machine/qemu/keeper.h"
#include "vmm/machine/qemu/proc.h"

#define PATIENCE (10 * NS_PER_SECOND)
#define RETRY_INTERVAL (2 * NS_PER_MS)
#define SEARCH_INTERVAL (50 * NS_PER_MS)

struct note {
	pid_t vmm;
	pid_t qemu; /* 0 unless this vmm traces */
	char holder[256];
};

/* Anyone can give a process the keeper's name, and we would connect to the socket that it names. */
static bool may_hold(pid_t pid, pid_t qemu)
{
	long user = proc_number(pid, "Uid");

	return !user || user == (long)geteuid() || user == proc_number(qemu, "Uid");
}

/* Replaces the wanted note with the one found. A keeper whose vmm has died is about to leave. */
static bool is_wanted_keeper(void *context, int pid)
{
	struct note *wanted = context, found;
	char name[32];

	if (!proc_status(pid, "Name", name, sizeof(name)) || strcmp(name, KEEPER_NAME) != 0)
		return false;

	AUTO_CLOSE fd = proc_open(pid, O_RDONLY | O_NONBLOCK, "fd/%d", KEEPER_NOTE_FD);

	if (pread(fd, &found, sizeof(found), 0) != sizeof(found) ||
	    proc_number(pid, "PPid") != found.vmm)
		return false;
	if (found.qemu != wanted->qemu || !may_hold(pid, found.qemu))
		return false;
	*wanted = found;
	wanted->holder[sizeof(wanted->holder) - 1] = '\0';
	return true;
}

bool claim_find_holder(pid_t qemu, struct holder *out)
{
	struct note note = { .qemu = qemu };

	if (!proc_find(0, NULL, is_wanted_keeper, &note))
		return false;
	*out = (struct holder){ .vmm = note.vmm };
	if (!strncmp(note.holder, HOLDER_SOCKET, strlen(HOLDER_SOCKET)))
		snprintf(out->socket, sizeof(out->socket), "%s",
			 note.holder + strlen(HOLDER_SOCKET));
	return true;
}

bool claim_is_taken(pid_t qemu)
{
	AUTO_CLOSE fd = proc_open(qemu, O_RDONLY, "environ");

	return fd >= 0 && flock(fd, LOCK_SH | LOCK_NB) && errno == EWOULDBLOCK;
}

static int refuse_if_held(pid_t qemu, struct holder *held_by)
{
	struct holder holder;

	if (!claim_find_holder(qemu, &holder))
		return 0;
	if (held_by)
		*held_by = holder;
	if (!holder.socket[0])
		return error_of(
			ERROR_BUSY,
			"another vmm (process %d, with no socket) holds this guest: end it first",
			holder.vmm);
	return error_of(
		ERROR_BUSY,
		"another vmm (process %d, socket %s) holds this guest: use vmmctl with that socket",
		holder.vmm, holder.socket);
}

static int lock_for_tracing(struct claim *claim, pid_t qemu, struct holder *held_by)
{
	uint64_t deadline = now_ns() + PATIENCE;

	claim->tracing = proc_open(qemu, O_RDONLY, "environ");
	if (claim->tracing < 0)
		return proc_explain(qemu, "look into");
	while (flock(claim->tracing, LOCK_EX | LOCK_NB)) {
		if (errno != EWOULDBLOCK)
			return error_errno("cannot lock the guest");
		if (refuse_if_held(qemu, held_by))
			return -1;
		if (now_ns() > deadline)
			return error_of(ERROR_BUSY,
					"another vmm holds this guest: `lslocks` shows which");
		sleep_ns(SEARCH_INTERVAL);
	}
	return 0;
}

int claim_take(struct claim *claim, pid_t qemu, const struct machine_config *config)
{
	struct note note = { .vmm = getpid(), .qemu = config->read_only ? 0 : qemu };

	claim->stub = proc_open(qemu, O_RDONLY, "auxv");
	if (claim->stub < 0)
		return proc_explain(qemu, "look into");
	if (!config->read_only && lock_for_tracing(claim, qemu, config->held_by))
		return -1;
	snprintf(note.holder, sizeof(note.holder), "%s", config->holder ?: "");
	claim->note = file_in_memory("exotrace-holder", &note, sizeof(note));
	return claim->note < 0 ? -1 : 0;
}

void claim_release(struct claim *claim)
{
	file_close(&claim->tracing);
	file_close(&claim->stub);
	file_close(&claim->note);
}

bool claim_try_stub(struct claim *claim)
{
	return !flock(claim->stub, LOCK_EX | LOCK_NB);
}

int claim_lock_stub(struct claim *claim)
{
	uint64_t deadline = now_ns() + PATIENCE;

	while (!claim_try_stub(claim)) {
		if (now_ns() > deadline)
			return error_of(ERROR_BUSY, "another vmm keeps this guest paused");
		sleep_ns(RETRY_INTERVAL);
	}
	return 0;
}

void claim_unlock_stub(struct claim *claim)
{
	flock(claim->stub, LOCK_UN);
}
