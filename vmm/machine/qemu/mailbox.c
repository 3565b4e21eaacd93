#include "vmm/machine/qemu/mailbox.h"

#include <linux/futex.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/machine/child.h"

#define SHORTEST_SPIN (2 * NS_PER_US)
#define LONGEST_SPIN (100 * NS_PER_US)
#define SHORTEST_NAP (3 * NS_PER_US)
#define LONGEST_NAP (500 * NS_PER_US)
#define RESTING_NAP (40 * NS_PER_MS)
#define OVERSEERS_REST (250 * NS_PER_MS)
/* Every so many naps a long spin is tried again: the vCPU may have moved to another host CPU. */
#define NAPS_PER_TRIAL 16
#define STUCK_AFTER NS_PER_MS
#define CACHE_LINE 64

struct line {
	_Atomic uint32_t seen;
	atomic_bool taken;
	char padding[CACHE_LINE];
};

/*
 * `wanted` pollers watch all lines, and each serves what it finds. When all of them are stuck in
 * `ring`, the overseer adds one, which goes on standby once it is no longer needed. One is enough
 * while nothing rings.
 */
struct mailbox {
	const struct guest_ram *ram;
	struct machine_doorbell doorbell;
	struct line *lines;
	const uint32_t *mapped; /* their words, or NULL */
	unsigned int most_wanted;
	atomic_uint wanted;

	atomic_bool closing;
	atomic_bool expected;
	atomic_uint changes; /* a futex, for those two */
	atomic_uint watching; /* pollers that are neither in `ring` nor on standby */
	atomic_uint rings;
	atomic_uint standing_by;
	atomic_uint calls; /* a futex, for pollers on standby */

	pthread_t overseer;
	pthread_t *pollers;
	unsigned int poller_count;
};

static void futex_wait(atomic_uint *word, unsigned int value, uint64_t duration)
{
	struct timespec limit = { duration / NS_PER_SECOND, duration % NS_PER_SECOND };

	syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, duration ? &limit : NULL);
}

static void futex_signal(atomic_uint *word, int sleepers)
{
	++*word;
	syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, sleepers);
}

/* `duration` if rings are expected or `busy`; else `rest`, which a change cuts short. */
static void nap(struct mailbox *mailbox, uint64_t duration, bool busy, uint64_t rest)
{
	unsigned int changes = mailbox->changes;

	if (!mailbox->closing)
		futex_wait(&mailbox->changes, changes, mailbox->expected || busy ? duration : rest);
}

static bool serve_lines(struct mailbox *mailbox, struct read_ahead *ahead)
{
	const struct machine_doorbell *doorbell = &mailbox->doorbell;
	uint32_t copy[EXO_MAX_CPUS];
	const uint32_t *words = mailbox->mapped ?: copy;
	bool served = false;

	if (!mailbox->mapped &&
	    ram_glance(mailbox->ram, doorbell->spare_page, copy, doorbell->lines * sizeof(*copy)))
		return false;
	for (unsigned int i = 0; i < doorbell->lines; i++) {
		struct line *line = &mailbox->lines[i];
		uint32_t word = __atomic_load_n(&words[i], __ATOMIC_ACQUIRE);

		if (word == line->seen || line->taken || atomic_exchange(&line->taken, true))
			continue;
		line->seen = word;
		mailbox->watching--;
		ram_begin_hit(mailbox->ram, ahead);
		mailbox->doorbell.ring(mailbox->doorbell.context, i);
		ram_end_hit();
		mailbox->watching++;
		mailbox->rings++;
		line->taken = false;
		served = true;
	}
	return served;
}

static void stand_by_if_spare(struct mailbox *mailbox)
{
	unsigned int watching = mailbox->watching;

	if (watching <= mailbox->wanted ||
	    !atomic_compare_exchange_strong(&mailbox->watching, &watching, watching - 1))
		return;

	unsigned int calls = mailbox->calls;

	mailbox->standing_by++;
	if (!mailbox->closing)
		futex_wait(&mailbox->calls, calls, 0);
	mailbox->standing_by--;
	mailbox->watching++;
}

static bool spin(struct mailbox *mailbox, struct read_ahead *ahead, uint64_t duration)
{
	if (serve_lines(mailbox, ahead))
		return true;
	for (uint64_t end = now_ns() + duration; now_ns() < end;) {
		if (serve_lines(mailbox, ahead))
			return true;
	}
	return false;
}

/* Spinning is useless while the vCPU waits for this very host CPU, so each miss shortens it. */
static void *poll_lines(void *argument)
{
	struct mailbox *mailbox = argument;
	uint64_t budget = LONGEST_SPIN, last_call = 0;
	unsigned int naps = 0;
	struct read_ahead ahead = { 0 };

	prctl(PR_SET_TIMERSLACK, 1);
	mailbox->watching++;
	while (!mailbox->closing) {
		stand_by_if_spare(mailbox);
		if (!serve_lines(mailbox, &ahead)) {
			uint64_t quiet = now_ns() - last_call;

			nap(mailbox, MIN(SHORTEST_NAP + quiet / 8, LONGEST_NAP),
			    quiet < RESTING_NAP, RESTING_NAP);
			continue;
		}
		if (++naps % NAPS_PER_TRIAL == 0)
			budget = LONGEST_SPIN;
		while (!mailbox->closing && spin(mailbox, &ahead, budget)) {
			budget = LONGEST_SPIN;
			stand_by_if_spare(mailbox);
		}
		budget = MAX(budget / 4, SHORTEST_SPIN);
		last_call = now_ns();
	}
	return NULL;
}

static int add_poller(struct mailbox *mailbox)
{
	if (mailbox->standing_by) {
		futex_signal(&mailbox->calls, 1);
		return 0;
	}
	if (mailbox->poller_count == mailbox->doorbell.lines)
		return 0;
	if (child_thread(&mailbox->pollers[mailbox->poller_count], "mailbox", poll_lines, mailbox))
		return -1;
	mailbox->poller_count++;
	return 0;
}

static void *oversee(void *argument)
{
	struct mailbox *mailbox = argument;
	unsigned int rings = 0;
	uint64_t last_progress = 0;

	while (!mailbox->closing) {
		bool progressed = rings != mailbox->rings;

		if (progressed)
			last_progress = now_ns();
		mailbox->wanted = now_ns() - last_progress < RESTING_NAP ? mailbox->most_wanted : 1;
		if (progressed ? mailbox->poller_count - mailbox->standing_by < mailbox->wanted :
				 !mailbox->watching)
			add_poller(mailbox);
		rings = mailbox->rings;
		nap(mailbox, progressed || !mailbox->watching ? STUCK_AFTER : 4 * STUCK_AFTER,
		    progressed || !mailbox->watching, OVERSEERS_REST);
	}
	return NULL;
}

/* Only host CPUs that the vCPUs leave free get a poller of their own. */
static unsigned int pollers_wanted(unsigned int vcpus, unsigned int lines)
{
	cpu_set_t allowed;
	int spare = 0;

	if (!sched_getaffinity(0, sizeof(allowed), &allowed))
		spare = CPU_COUNT(&allowed) - (int)vcpus - 1;
	return MIN((unsigned int)MAX(spare, 1), lines);
}

static int mailbox_start(struct mailbox *mailbox)
{
	const struct machine_doorbell *doorbell = &mailbox->doorbell;
	uint32_t words[EXO_MAX_CPUS];
	size_t size = doorbell->lines * sizeof(*words);

	if (doorbell->lines > EXO_MAX_CPUS || size > doorbell->spare_size)
		return error_set("a page has no room for %u doorbell lines", doorbell->lines);
	if (ram_read(mailbox->ram, doorbell->spare_page, words, size))
		return -1;
	mailbox->mapped = ram_map(mailbox->ram, doorbell->spare_page, size);
	for (unsigned int i = 0; i < doorbell->lines; i++)
		mailbox->lines[i].seen = words[i];
	return add_poller(mailbox) ?:
		       child_thread(&mailbox->overseer, "mailbox-watch", oversee, mailbox);
}

struct mailbox *mailbox_open(const struct guest_ram *ram, unsigned int vcpus,
			     const struct machine_doorbell *doorbell)
{
	struct mailbox *mailbox = allocate(1, sizeof(*mailbox));

	if (!mailbox)
		return NULL;
	mailbox->ram = ram;
	mailbox->doorbell = *doorbell;
	mailbox->wanted = 1;
	mailbox->most_wanted = pollers_wanted(vcpus, doorbell->lines);
	mailbox->lines = allocate(doorbell->lines, sizeof(*mailbox->lines));
	mailbox->pollers = allocate(doorbell->lines, sizeof(*mailbox->pollers));
	if (!mailbox->lines || !mailbox->pollers || mailbox_start(mailbox)) {
		mailbox_close(mailbox);
		return NULL;
	}
	return mailbox;
}

void mailbox_expect(struct mailbox *mailbox, bool expected)
{
	if (atomic_exchange(&mailbox->expected, expected) != expected)
		futex_signal(&mailbox->changes, INT_MAX);
}

void mailbox_close(struct mailbox *mailbox)
{
	if (!mailbox)
		return;
	mailbox->closing = true;
	futex_signal(&mailbox->changes, INT_MAX);
	futex_signal(&mailbox->calls, INT_MAX);
	if (mailbox->overseer)
		pthread_join(mailbox->overseer, NULL);
	for (unsigned int i = 0; i < mailbox->poller_count; i++)
		pthread_join(mailbox->pollers[i], NULL);
	free(mailbox->lines);
	free(mailbox->pollers);
	free(mailbox);
}
