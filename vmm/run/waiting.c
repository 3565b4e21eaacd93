#include "vmm/run/waiting.h"

#include <stdio.h>
#include <string.h>

#include "vmm/base/error.h"
#include "vmm/base/log.h"

static int bear_with_error(struct waiting *waiting)
{
	enum error_kind kind = error_kind();

	if (kind == ERROR_USAGE)
		return -1;
	if (kind != ERROR_NOT_FOUND && kind != ERROR_BUSY && kind != ERROR_GUEST_GONE) {
		if (!waiting->failing_since)
			waiting->failing_since = now_ns();
		return now_ns() - waiting->failing_since > WAITING_DOUBT_NS ? -1 : 0;
	}
	waiting->failing_since = 0;
	if (strncmp(waiting->reason, error_text(), sizeof(waiting->reason) - 1) != 0) {
		snprintf(waiting->reason, sizeof(waiting->reason), "%s", error_text());
		log_line("waiting: %s", error_text());
	}
	return 0;
}

static void change_machine(struct served *served, struct machine *machine)
{
	struct machine *old = served->target->machine;

	if (served->engine)
		engine_leave_machine(served->engine);
	target_forget(served->target);
	served->target->machine = machine;
	served->holding = false;
	machine_close(old);
}

int waiting_reopen(struct waiting *waiting)
{
	if (!waiting->since)
		waiting->since = now_ns();
	if (now_ns() - waiting->tried_at < retry_period_ns(waiting->since))
		return 0;

	struct machine *machine = machine_open(waiting->config);
	struct holder *holder = waiting->config->held_by;

	waiting->tried_at = now_ns();
	if (!machine && holder->socket[0] && waiting->can_use_holder)
		return -1;
	*holder = (struct holder){ 0 };
	if (!machine)
		return bear_with_error(waiting);
	waiting->can_use_holder = false;
	waiting->failing_since = 0;
	change_machine(waiting->served, machine);
	return 0;
}

int waiting_look_for_kernel(struct waiting *waiting)
{
	struct target *target = waiting->served->target;
	struct machine_status status;

	machine_status(target->machine, &status);
	if (status.state == MACHINE_ABSENT)
		return waiting_reopen(waiting);
	if (status.state != MACHINE_ALIVE || status.migrating)
		waiting_let_go(waiting);
	else if (target_look_is_due(target) && target_look(target))
		return bear_with_error(waiting);
	return 0;
}

void waiting_let_go(struct waiting *waiting)
{
	change_machine(waiting->served, machine_absent());
	waiting->since = waiting->tried_at = now_ns();
}
