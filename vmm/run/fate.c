#include "vmm/run/fate.h"

#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/run/spool.h"

/* The program's own verdict counts. Without one, the kernel must at least have left in order. */
static int exec_verdict(struct vigil *vigil)
{
	if (!vigil->options->machine.exec)
		return STATUS_DONE;

	int status = machine_exec_status(vigil->served->target->machine);

	if (status > STATUS_SIGNAL)
		log_line("the --exec program ended with status %d (signal %d)", status,
			 status - STATUS_SIGNAL);
	else if (status > 0)
		log_line("the --exec program ended with status %d", status);
	else if (status < 0)
		log_line("the guest stopped before the --exec program ended");
	return !status || (status < 0 && vigil->watch.shutting_down) ? STATUS_DONE : STATUS_EXEC;
}

void fate_rebooted(struct vigil *vigil)
{
	log_line("the guest rebooted; --on-reboot continue would have followed it");
	ending_set(vigil->ending, "reboot", exec_verdict(vigil));
}

static void follow_reboot(struct vigil *vigil)
{
	if (!options_follow_reboots(vigil->options)) {
		fate_rebooted(vigil);
		return;
	}
	served_flush(vigil->served);
	if (machine_restart(vigil->served->target->machine) ||
	    (!vigil->served->engine && machine_resume(vigil->served->target->machine)))
		ending_fail(vigil->ending);
}

/* A guest that runs on out of our reach keeps our patches, which the exit status has to tell. */
static bool outlast(struct vigil *vigil, struct waiting *waiting,
		    const struct machine_status *status)
{
	bool powered_off = status->state == MACHINE_POWERED_OFF;
	char message[256];

	if (!options_follow_stops(vigil->options) ||
	    (status->out_of_reach && vigil->served->kernel) ||
	    (!powered_off && status->state != MACHINE_LOST))
		return false;
	served_flush(vigil->served);
	snprintf(message, sizeof(message), "%s; waiting for its next start",
		 powered_off ? "the guest has powered off" : status->reason);
	feed_notice(vigil->feed, powered_off ? "poweroff" : "lost", message);
	waiting_let_go(waiting);
	return true;
}

bool fate_check(struct vigil *vigil, struct waiting *waiting)
{
	struct machine_status status;

	machine_status(vigil->served->target->machine, &status);
	if (status.state == MACHINE_ABSENT && !vigil->ending->reason && waiting_reopen(waiting))
		ending_fail(vigil->ending);
	/* --top has nothing in the guest that a migration could take along. */
	if (status.state == MACHINE_ABSENT ||
	    (status.state == MACHINE_ALIVE && (!status.migrating || vigil->options->top)))
		return vigil->ending->reason;
	if (status.state != MACHINE_LOST && status.state != MACHINE_ALIVE)
		vigil_settle(vigil);
	if (vigil->ending->reason || outlast(vigil, waiting, &status))
		return vigil->ending->reason;
	if (status.state == MACHINE_POWERED_OFF) {
		ending_set(vigil->ending, "poweroff", exec_verdict(vigil));
	} else if (status.state == MACHINE_REBOOTING) {
		follow_reboot(vigil);
	} else if (status.state == MACHINE_QUIT) {
		ending_set(vigil->ending, "quit", STATUS_DONE);
	} else if (status.state == MACHINE_LOST) {
		log_line("lost the guest: %s", status.reason);
		ending_set(vigil->ending, "lost", STATUS_FAILED);
	} else {
		spool_start_after(0);
		feed_notice(
			vigil->feed, "migration",
			"a migration or snapshot has started: unpatching the guest and leaving");
		ending_set(vigil->ending, "migration", STATUS_DONE);
	}
	return vigil->ending->reason;
}
