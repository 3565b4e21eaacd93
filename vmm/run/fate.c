#include "vmm/run/fate.h"

#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/run/spool.h"

/* A guest that can power off has done so by then. */
#define HALT_PATIENCE_NS (500 * NS_PER_MS)
#define STATUS_NOT_FOUND 127

static int judge_program(const struct machine_config *config, const struct exec_verdict *verdict)
{
	const char *who = config->exec ? "the --exec program" : "the shell";
	int status = (int)verdict->status;

	if (!status)
		return STATUS_DONE;
	if (status == EXEC_NOT_STARTED) {
		log_line("%s was not started: %s", who, verdict->remark);
		return STATUS_FAILED;
	}
	if (status > STATUS_SIGNAL)
		log_line("%s ended with status %d (signal %d)", who, status,
			 status - STATUS_SIGNAL);
	else
		log_line("%s ended with status %d", who, status);
	if (status == STATUS_NOT_FOUND)
		log_line(
			"that status tells of a missing program or library, which the console names: %s",
			config->root ? "install it in --root, or --copy it" :
				       "--copy it, or give --root /");
	if (verdict->remark[0])
		log_line("%s", verdict->remark);
	return STATUS_EXEC;
}

/* Once the program has ended, so has the run, in whatever way our init could stop the guest. */
static bool end_by_verdict(struct vigil *vigil)
{
	struct exec_verdict verdict;

	if (!machine_exec_verdict(vigil->served->target->machine, &verdict))
		return false;
	ending_set(vigil->ending, "poweroff", judge_program(&vigil->options->machine, &verdict));
	return true;
}

/* Without a verdict, the kernel must at least have left in order. */
static void end_without_verdict(struct vigil *vigil, const char *reason)
{
	bool has_program = vigil->options->machine.exec;

	if (has_program)
		log_line("the guest stopped before the --exec program ended");
	ending_set(vigil->ending, reason,
		   !has_program || vigil->watch.shutting_down ? STATUS_DONE : STATUS_EXEC);
}

static void end_by_power_off(struct vigil *vigil)
{
	if (!end_by_verdict(vigil))
		end_without_verdict(vigil, "poweroff");
}

void fate_rebooted(struct vigil *vigil)
{
	if (end_by_verdict(vigil))
		return;
	log_line("the guest rebooted; --on-reboot continue would have followed it");
	end_without_verdict(vigil, "reboot");
}

/* Where our init runs, nobody is left to look at a kernel that could only halt. */
static bool has_halted(const struct vigil *vigil)
{
	return machine_config_runs_init(&vigil->options->machine) && vigil->watch.halted_at &&
	       now_ns() - vigil->watch.halted_at > HALT_PATIENCE_NS;
}

static void follow_reboot(struct vigil *vigil)
{
	if (!options_follow_reboots(vigil->options)) {
		fate_rebooted(vigil);
		return;
	}
	if (end_by_verdict(vigil))
		return;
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
	if (status.state == MACHINE_ALIVE && has_halted(vigil))
		status.state = MACHINE_POWERED_OFF;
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
		end_by_power_off(vigil);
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
