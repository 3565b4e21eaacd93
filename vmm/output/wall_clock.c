#include "vmm/output/wall_clock.h"

#define LOOK_EVERY_NS NS_PER_MS

static const struct clock_setting *setting_at(const struct wall_clock *clock, size_t index)
{
	return &clock->settings[index % WALL_CLOCK_SETTINGS];
}

static void look(struct wall_clock *clock, const struct event *event)
{
	int64_t offset;

	if ((!clock->timekeeper.address && timekeeper_find(event->kernel, &clock->timekeeper)) ||
	    timekeeper_real_offset(event->kernel, &clock->timekeeper, &offset))
		return;
	if (!clock->count || setting_at(clock, clock->count - 1)->offset != offset)
		clock->settings[clock->count++ % WALL_CLOCK_SETTINGS] =
			(struct clock_setting){ event->ts, offset };
}

void wall_clock_follow(struct wall_clock *clock, const struct event *event)
{
	bool is_timed = event->call || event->type == EVENT_AGGREGATE;

	/* A stream may begin between two kernels, or be spared the news of the next. */
	if (clock->is_retired && (is_timed || event->type == EVENT_KERNEL) && event->kernel)
		*clock = (struct wall_clock){ 0 };
	clock->is_retired |= event->type == EVENT_RETIRE;
	if (!is_timed || !event->kernel || event->ts < clock->next_look)
		return;
	clock->next_look = event->ts + LOOK_EVERY_NS;
	look(clock, event);
}

bool wall_clock_at(const struct wall_clock *clock, uint64_t ts, struct tm *out,
		   unsigned int *microseconds)
{
	if (!clock->count)
		return false;

	size_t oldest = clock->count - MIN(clock->count, WALL_CLOCK_SETTINGS);
	size_t index = clock->count - 1;

	while (index > oldest && setting_at(clock, index)->since > ts)
		index--;
	if (oldest && setting_at(clock, index)->since > ts)
		return false;

	uint64_t nanoseconds = ts + setting_at(clock, index)->offset;
	time_t seconds = (time_t)(nanoseconds / NS_PER_SECOND);

	*microseconds = nanoseconds % NS_PER_SECOND / NS_PER_US;
	return gmtime_r(&seconds, out);
}
