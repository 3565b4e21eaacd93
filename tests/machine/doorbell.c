/* Commands in which this program plays the guest's part at a mailbox. */
#include <stdatomic.h>

#include "tests/machine/driver.h"
#include "vmm/base/error.h"

#define LINES 4
#define PATIENCE (60 * NS_PER_SECOND)

static gpa_t words[LINES];
static atomic_uint requests[LINES], answers[LINES];
static atomic_uint blocked; /* a bit for each line whose `ring` does not return */

static void ring(void *context, unsigned int line)
{
	uint32_t request = 0;

	machine_read(context, words[line], &request, sizeof(request));
	answers[line] = request;
	while (blocked & 1U << line)
		sleep_ns(NS_PER_MS);
}

/* ADDRESS: of RAM that the guest does not use. Gives the way to ring. */
static int open_doorbell(struct driver *driver)
{
	gpa_t base = GPA(driver_number(driver));
	struct machine_doorbell doorbell = { .lines = LINES,
					     .spare_page = base,
					     .spare_size = sizeof(requests),
					     .ring = ring,
					     .context = driver->machine };

	for (int line = 0; line < LINES; line++)
		words[line] = gpa_add(base, line * sizeof(uint32_t));

	int way = machine_doorbell_open(driver->machine, &doorbell);

	return way < 0 ? -1 : driver_give(driver, way);
}

/* LINE COUNT: rings, and waits for the answer, so many times. */
static int call(struct driver *driver)
{
	unsigned int line = driver_number(driver) % LINES;

	for (uint64_t count = driver_number(driver); count--;) {
		uint32_t request = ++requests[line];
		uint64_t deadline = now_ns() + PATIENCE;

		if (machine_write(driver->machine, words[line], &request, sizeof(request)))
			return -1;
		while (answers[line] != request) {
			if (now_ns() > deadline)
				return error_set("line %u got no answer", line);
		}
	}
	return 0;
}

static int block(struct driver *driver)
{
	blocked = driver_number(driver);
	return 0;
}

static int expect(struct driver *driver)
{
	machine_doorbell_expect(driver->machine, driver_number(driver));
	return 0;
}

static int close_doorbell(struct driver *driver)
{
	machine_doorbell_close(driver->machine);
	return 0;
}

const struct driver_command doorbell_commands[] = {
	{ "doorbell_open", open_doorbell },   { "doorbell_call", call },
	{ "doorbell_block", block },	      { "doorbell_expect", expect },
	{ "doorbell_close", close_doorbell }, { 0 },
};
