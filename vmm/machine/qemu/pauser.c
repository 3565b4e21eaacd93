#include "vmm/machine/qemu/pauser.h"

#include "vmm/base/error.h"
#include "vmm/base/log.h"

#define EXIT_GRACE NS_PER_SECOND

static int note_turns(struct pauser *pauser, const struct keeper_turns *turns)
{
	pauser->lifecycle->own_stops_due += turns->taken;
	if (!turns->cut_short)
		return 0;
	/* The answer comes after the events of our turns, which would undo the next line. */
	lifecycle_refresh(pauser->lifecycle, pauser->monitor);
	pauser->lifecycle->owner_stopped = true;
	return error_of(ERROR_BUSY, "someone else has stopped the guest");
}

/* A migration that has finished meanwhile has taken the disks: the guest must not run here. */
static void check_for_handover(struct pauser *pauser)
{
	struct lifecycle *lifecycle = pauser->lifecycle;
	bool was_to_run = lifecycle->stopped_by_us && !lifecycle->owner_stopped;

	if (lifecycle_refresh(lifecycle, pauser->monitor) && error_kind() == ERROR_BUSY &&
	    was_to_run)
		log_line("the migration has ended while vmm had the guest paused: "
			 "resume it at its destination, unless its manager does");
}

static int let_go(struct pauser *pauser)
{
	struct lifecycle *lifecycle = pauser->lifecycle;
	struct keeper_turns turns = { 0 };

	monitor_drain(pauser->monitor, 0);
	if (lifecycle->migrating && !pauser->machine->launched)
		check_for_handover(pauser);

	int result = keeper_ask(pauser->keeper,
				(struct keeper_request){ .action = KEEPER_GO,
							 .resume = !lifecycle->owner_stopped,
							 .turns = &turns });

	note_turns(pauser, &turns);
	lifecycle->stopped_by_us = lifecycle->overridden = false;
	return (pauser->hooks ? pauser->hooks->finish(pauser) : 0) ?: result;
}

static int try_stop(struct pauser *pauser, bool unlimited)
{
	struct lifecycle *lifecycle = pauser->lifecycle;

	if (vcpus_follow(pauser->vcpus) || (pauser->hooks && pauser->hooks->prepare(pauser)))
		return -1;
	monitor_drain(pauser->monitor, 0);

	struct keeper_request request = { .action = KEEPER_STOP,
					  .resume = !lifecycle->owner_stopped,
					  .unlimited = unlimited };

	lifecycle->stopped_by_us = true;
	lifecycle->own_stops_due += request.resume;
	if ((pauser->hooks && pauser->hooks->begin(pauser)) ||
	    keeper_ask(pauser->keeper, request)) {
		lifecycle->own_stops_due = 0;
		return error_context("cannot pause the guest");
	}
	return 0;
}

static int stop(struct pauser *pauser, bool unlimited)
{
	if (!try_stop(pauser, unlimited))
		return 0;

	AUTO_FREE char *reason = duplicate(error_text());
	enum error_kind kind = error_kind();

	let_go(pauser);
	return error_of(kind, "%s", reason ?: "out of memory");
}

void pauser_yield_hold(struct pauser *pauser)
{
	struct lifecycle *lifecycle = pauser->lifecycle;

	if (!pauser->held || pauser->machine->pauses || !lifecycle->overridden)
		return;
	pauser->held = lifecycle->stopped_by_us = false;
	lifecycle_refresh(lifecycle, pauser->monitor);
	/* The farewell stops a guest that runs, before it resumes it. */
	lifecycle->own_stops_due += !lifecycle->owner_stopped;
	let_go(pauser);
}

/* A launched guest whose QEMU has ended stands still, and its RAM lives on in our mapping. */
static int unless_ended(struct pauser *pauser, int result)
{
	bool ended = result && error_kind() == ERROR_GUEST_GONE && pauser->machine->launched;

	for (uint64_t deadline = now_ns() + EXIT_GRACE;
	     ended && !pauser->monitor->closed && now_ns() < deadline;)
		monitor_drain(pauser->monitor, deadline);
	return ended && pauser->monitor->closed ? 0 : result;
}

int pauser_pause(struct pauser *pauser)
{
	return pauser->held ? 0 : unless_ended(pauser, stop(pauser, false));
}

int pauser_resume(struct pauser *pauser)
{
	return pauser->held ? 0 : unless_ended(pauser, let_go(pauser));
}

int pauser_hold(struct pauser *pauser, bool held)
{
	int result;

	monitor_drain(pauser->monitor, 0);
	if (held == pauser->held && !held && pauser->lifecycle->owner_stopped)
		return error_of(ERROR_BUSY, "the guest was stopped through QEMU: resume it there");
	if (held == pauser->held)
		return 0;
	if (pauser->machine->pauses)
		result = keeper_ask(pauser->keeper, (struct keeper_request){ .action = KEEPER_LIMIT,
									     .unlimited = held });
	else
		result = held ? stop(pauser, true) : let_go(pauser);
	pauser->held = held && !result;
	return result;
}

int pauser_run_in_turns(struct pauser *pauser)
{
	struct lifecycle *lifecycle = pauser->lifecycle;
	struct keeper_turns turns = { 0 };

	if (pauser->leased)
		return error_of(
			ERROR_UNSUPPORTED,
			"this QEMU can crash a guest that patches itself, unless vmm runs its vCPUs in turns, which would be without its disk leases: use KVM, one vCPU or QEMU 8.1");
	monitor_drain(pauser->monitor, 0);
	if (pauser->held || lifecycle->owner_stopped || lifecycle->migrating ||
	    lifecycle->shutdown_time)
		return error_of(ERROR_BUSY, "the guest is paused, migrating or shutting down");

	int result = keeper_ask(pauser->keeper,
				(struct keeper_request){ .action = KEEPER_TURNS, .turns = &turns });

	return note_turns(pauser, &turns) ?: result;
}
