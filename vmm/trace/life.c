#include "vmm/trace/life.h"

#include "vmm/probe/gate.h"
#include "vmm/trace/attach.h"

static struct intake *intake_of(const struct life *life)
{
	return life->change->intake;
}

static struct probes *probes_of(const struct life *life)
{
	return intake_of(life)->probes;
}

static bool is_at_gate(const struct life *life)
{
	return runtime_at_gate(&probes_of(life)->setup.runtime);
}

static void adopt(struct life *life)
{
	probes_open(probes_of(life), life->target, &life->options);
	intake_set_kernel(intake_of(life), life->target->kernel);
	life->change->retry_at = 0;
}

static int reach_gate(struct life *life)
{
	int result = gate_reach(probes_of(life));

	if (!result)
		intake_notices(intake_of(life));
	return result;
}

/* For the next account. */
static void note_traceable(struct life *life)
{
	intake_of(life)->roster->presence =
		is_at_gate(life) ? PRESENCE_AT_GATE : PRESENCE_TRACEABLE;
}

int life_begin(struct life *life)
{
	if (life->phase == LIFE_UNBORN)
		adopt(life);
	life->phase = LIFE_TO_FIRST_GATE;

	int result = life->target->machine->launched ? reach_gate(life) : 0;

	if (result > 0)
		return result;
	life->phase = LIFE_RUNNING;
	note_traceable(life);
	return result;
}

bool life_check(struct life *life, struct machine_status *status)
{
	struct probes *probes = probes_of(life);

	machine_status(life->target->machine, status);
	if (!probes->setup.target || life->target->state != TARGET_RUNNING)
		return false;
	if (life->phase == LIFE_RESTARTING) {
		life->phase = LIFE_RUNNING;
		probes->left_in_order = true;
		requests_allow_restart(&probes->requests);
	} else if (!probes_kernel_has_gone(probes, status)) {
		return true;
	} else if (intake_memory_has_gone(intake_of(life))) {
		return false;
	}
	probes_let_go(probes);
	return false;
}

void life_end(struct life *life)
{
	probes_let_go(probes_of(life));
	attach_unbind_all(intake_of(life));
	probes_close(probes_of(life));
	intake_set_kernel(intake_of(life), NULL);
}

void life_retire(struct life *life, enum presence presence)
{
	struct intake *intake = intake_of(life);
	struct event event = { .type = EVENT_RETIRE, .ts = intake_now(intake), .depth = -1 };

	/* A change that is under way ends here, since it finds no kernel. */
	probes_let_go(intake->probes);
	if (life->change->stage != CHANGE_NONE)
		change_advance(life->change, CHANGE_ONLY_LEAVING);
	if (intake->delivery.kernel)
		deliver_event(&intake->delivery, &event);
	life_end(life);
	target_forget(life->target);
	roster_set_presence(intake->roster, presence);
	life->unreadable_told = false;
	if (life->phase != LIFE_UNBORN)
		life->phase = LIFE_SEARCHING;
}

/* After its last word to us, a kernel may take a while to shut its devices down. */
static void retire_if_gone(struct life *life, const struct machine_status *status)
{
	if (status->resets == life->target->resets && probes_of(life)->left_in_order &&
	    (!target_look_is_due(life->target) || target_still_runs(life->target)))
		return;
	deliver_notice(&intake_of(life)->delivery, NULL, "restarting",
		       "the guest has restarted; looking for its new kernel");
	life_retire(life, PRESENCE_UNTRACEABLE);
}

static void welcome(struct life *life)
{
	deliver_event(&intake_of(life)->delivery, &(struct event){ EVENT_KERNEL, .depth = -1 });
	life->phase = LIFE_REBINDING;
}

/* A launched guest that has been reset is paused, and can be stopped at its gate again. */
static int search(struct life *life)
{
	struct target *target = life->target;

	if (target->machine->launched && target->machine->pauses) {
		int result = target_find(target);

		if (result)
			return result;
		adopt(life);
		life->phase = LIFE_TO_GATE;
	} else if (!target_look_is_due(target)) {
		return 0;
	} else if (!target_look(target)) {
		adopt(life);
		welcome(life);
	} else if (!target_may_come_later() && !life->unreadable_told) {
		life->unreadable_told = true;
		deliver_notice(&intake_of(life)->delivery, NULL, "reboot",
			       "the guest's new kernel cannot be read: %s", error_text());
	}
	return 0;
}

static void finish_rearming(struct life *life, const char *failure)
{
	struct delivery *delivery = &intake_of(life)->delivery;

	if (failure)
		deliver_notice(delivery, NULL, "reboot", "the guest's new kernel is not traced: %s",
			       failure);
	else
		deliver_notice(delivery, NULL, "reboot",
			       "the guest now runs Linux %s, and any tracers are armed again",
			       kernel_release(life->target->kernel));
	life->phase = LIFE_RUNNING;
	roster_account(intake_of(life)->roster);
	gate_release(probes_of(life));
}

static int rebind(struct life *life)
{
	struct intake *intake = intake_of(life);
	bool has_tracers = intake->roster->tracers.count;
	int result = has_tracers ? target_settle(life->target) : 0;

	/* Tracers that are leaving go first, and need no guest for that. */
	if (result > 0 || life->change->stage != CHANGE_NONE)
		return result > 0 ? result : PROGRESS_MORE;
	if (result || (has_tracers && attach_rebind_all(intake))) {
		intake->roster->presence = PRESENCE_UNTRACEABLE;
		finish_rearming(life, error_text());
		return 0;
	}
	note_traceable(life);
	life->phase = LIFE_REARMING;
	change_begin(life->change);
	return PROGRESS_MORE;
}

int life_follow(struct life *life, const struct machine_status *status)
{
	int result = 0;

	if (status->state != MACHINE_ALIVE || life->phase == LIFE_UNBORN)
		return 0;
	if (life->target->state == TARGET_LEFT)
		retire_if_gone(life, status);
	if (life->phase == LIFE_SEARCHING)
		result = search(life);
	if (!result && life->phase == LIFE_TO_GATE && !(result = reach_gate(life)))
		welcome(life);
	if (!result && life->phase == LIFE_REBINDING)
		return rebind(life);
	if (life->phase != LIFE_REARMING || life->change->stage != CHANGE_NONE)
		return result;

	const struct saved_error *failure = &life->change->failure;

	finish_rearming(life, failure->kind == ERROR_STUCK ? NULL : failure->text);
	return PROGRESS_MORE;
}

int life_pass_gate(struct life *life)
{
	struct probes *probes = probes_of(life);

	if (probes->setup.runtime.service.gate != GATE_RELEASED)
		return 0;
	if (gate_open(probes))
		return -1;
	if (intake_of(life)->roster->presence == PRESENCE_AT_GATE)
		roster_set_presence(intake_of(life)->roster, PRESENCE_TRACEABLE);
	return 0;
}
