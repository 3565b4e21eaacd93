/* The machine of a guest that is stopped, or has not been started yet. */
#include "vmm/base/error.h"
#include "vmm/machine/machine.h"

static void *absent_map(struct machine *machine, gpa_t address, size_t size)
{
	return NULL;
}

static int absent_pause(struct machine *machine)
{
	return error_of(ERROR_BUSY, "the guest is not running; try again when it has been started");
}

static int absent_hold(struct machine *machine, bool held)
{
	return absent_pause(machine);
}

static void absent_status(struct machine *machine, struct machine_status *out)
{
	out->state = MACHINE_ABSENT;
}

static void absent_destroy(struct machine *machine)
{
}

struct machine *machine_absent(void)
{
	static const struct machine_ops ops = { .map = absent_map,
						.pause = absent_pause,
						.hold = absent_hold,
						.status = absent_status,
						.destroy = absent_destroy };
	static struct machine absent = { .ops = &ops, .backend = "qemu" };

	return &absent;
}
