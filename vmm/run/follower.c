#include "vmm/run/follower.h"

#include "vmm/base/error.h"
#include "vmm/linux/symbols.h"
#include "vmm/run/waiting.h"

#define SHORTEST_LOOK_PERIOD_NS (250 * NS_PER_MS)
/* No kernel that lives sleeps for longer. */
#define LONGEST_SLEEP_NS (10 * NS_PER_SECOND)

static bool look_is_due(struct follower *follower, uint64_t since)
{
	if (now_ns() < follower->look_at)
		return false;
	follower->look_at = now_ns() + MAX(retry_period_ns(since), SHORTEST_LOOK_PERIOD_NS);
	return true;
}

/* A launched guest shows its registers in no other way. */
static void refuse_pauses(struct machine *machine, bool refuse)
{
	machine->refuses_pauses = refuse && !machine->launched;
}

static int find_started_kernel(struct target *target)
{
	refuse_pauses(target->machine, true);

	int progress = target_find(target);

	refuse_pauses(target->machine, false);
	if (progress || (target_has_started_init(target) && !kernel_settle(target->kernel)))
		return progress;
	target_forget(target);
	return PROGRESS_WAITING;
}

int follower_search(struct follower *follower)
{
	struct target *target = follower->target;

	target->machine->needs_no_news = false;
	if (!target->machine->arch || !look_is_due(follower, target->search_began_at))
		return PROGRESS_WAITING;

	int progress = find_started_kernel(target);

	if (!progress)
		*follower = (struct follower){ .target = target };
	if (progress >= 0 || target_may_come_later() || error_kind() == ERROR_GUEST_GONE) {
		follower->failing_since = 0;
		return progress ? PROGRESS_WAITING : 0;
	}
	/* A kernel that changes as we read it can cause any error. */
	follower->failing_since = follower->failing_since ?: now_ns();
	return now_ns() - follower->failing_since > WAITING_DOUBT_NS ? -1 : PROGRESS_WAITING;
}

bool follower_sees_reset(const struct follower *follower)
{
	struct machine_status status;

	machine_status(follower->target->machine, &status);
	return status.resets != follower->target->resets;
}

static bool is_successor(const struct kernel *found, const struct kernel *known)
{
	return !kernel_has_ended(found) &&
	       (core_symbol(found, "init_task") != core_symbol(known, "init_task") ||
		strcmp(kernel_release(found), kernel_release(known)) != 0 ||
		kernel_has_ended(known));
}

static bool finds_successor(const struct target *target)
{
	refuse_pauses(target->machine, true);

	struct kernel *found = kernel_open(target->machine, target->aids);
	bool has_one = found && is_successor(found, target->kernel);

	refuse_pauses(target->machine, false);
	kernel_close(found);
	return has_one;
}

bool follower_sees_successor(struct follower *follower, const struct sample *sample)
{
	const struct vitals *vitals = &sample->vitals;

	/* A guest whose clock goes on has been neither stopped nor reset. */
	follower->target->machine->needs_no_news =
		vitals->monotonic > follower->clock && !sample->held;
	if (vitals_have(vitals, VITAL_CLOCK) && vitals->monotonic + NS_PER_SECOND < follower->clock)
		return true;
	if (vitals->monotonic != follower->clock || sample->held || !follower->clock_moved_at)
		follower->clock_moved_at = now_ns();
	follower->clock = vitals->monotonic;
	if (sample->held || (!sample->tasks_problem[0] && !kernel_has_ended(sample->kernel) &&
			     now_ns() - follower->clock_moved_at < LONGEST_SLEEP_NS)) {
		follower->doubting_since = 0;
		return false;
	}
	follower->doubting_since = follower->doubting_since ?: now_ns();
	return look_is_due(follower, follower->doubting_since) && finds_successor(follower->target);
}
