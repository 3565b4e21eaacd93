#include "vmm/waiting.h"

#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/base/log.h"

/* A QEMU that is starting or dying can cause any error. One that lasts this long is real. */
#define DOUBT_NS (3 * NS_PER_SECOND)
#define DOUBT_POLL_NS (20 * NS_PER_MS)

static int bear_with_error(struct waiting *waiting)
{
	enum error_kind kind = error_kind();

	if (kind == ERROR_USAGE)
		return -1;
	if (kind != ERROR_NOT_FOUND && kind != ERROR_BUSY && kind != ERROR_GUEST_GONE) {
		if (!waiting->failing_since)
			waiting->failing_since = now_ns();
		return now_ns() - waiting->failing_since > DOUBT_NS ? -1 : 0;
	}
	waiting->failing_since = 0;
	if (strncmp(waiting->reason, error_text(), sizeof(waiting->reason) - 1) != 0) {
		snprintf(waiting->reason, sizeof(waiting->reason), "%s", error_text());
		log_line("waiting: %s", error_text());
	}
	return 0;
}

static void change_machine(struct server_target *target, struct machine *machine)
{
	struct machine *old = target->machine;

	engine_change_machine(target->engine, machine);
	target->machine = machine;
	target->holding = false;
	machine_close(old);
}

int waiting_reopen(struct waiting *waiting)
{
	if (!waiting->since)
		waiting->since = now_ns();
	if (now_ns() - waiting->tried_at < retry_period_ns(waiting->since))
		return 0;

	struct machine *machine = machine_open(waiting->config);

	waiting->tried_at = now_ns();
	if (!machine)
		return bear_with_error(waiting);
	waiting->failing_since = 0;
	change_machine(waiting->target, machine);
	return 0;
}

int waiting_look_for_kernel(struct waiting *waiting)
{
	struct machine_status status;

	machine_status(waiting->target->machine, &status);
	if (status.state == MACHINE_ABSENT)
		return waiting_reopen(waiting);
	if (status.state == MACHINE_ALIVE && !status.migrating)
		return engine_look_for_kernel(waiting->target->engine) ? bear_with_error(waiting) :
									 0;
	waiting_let_go(waiting);
	return 0;
}

void waiting_let_go(struct waiting *waiting)
{
	change_machine(waiting->target, machine_absent());
	waiting->since = waiting->tried_at = now_ns();
}

bool waiting_machine_has_ended(struct waiting *waiting)
{
	AUTO_FREE char *text = duplicate(error_text());
	enum error_kind kind = error_kind();
	bool may_be_its_end = kind == ERROR_FAILED || kind == ERROR_GUEST_GONE;
	uint64_t deadline = may_be_its_end ? now_ns() + DOUBT_NS : 0;
	struct machine_status status;

	for (;; sleep_ns(DOUBT_POLL_NS)) {
		machine_status(waiting->target->machine, &status);
		if (status.state != MACHINE_ALIVE || now_ns() > deadline)
			break;
	}
	error_of(kind, "%s", text ?: "out of memory");
	return status.state != MACHINE_ALIVE && !status.out_of_reach;
}
