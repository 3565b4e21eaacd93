/* What the engine does when the guest is stopped, by us or by anyone else. */
#include "vmm/trace/core.h"

/* A sample that is asked for during a stop comes before the first record after it. */
static void ask_for_samples(struct engine *engine, bool drained)
{
	if (!engine->machine->counts_in_stops)
		return;
	prepare_nudge(engine);
	clock_note_stop(&engine->guest.clock, drained);
}

/* After a long absence, a pause may be the one that finds another kernel in our memory. */
void stops_before_resume(void *context)
{
	struct engine *engine = context;

	if (engine->machine->counts_in_stops && engine_is_tracing(engine) &&
	    now_ns() - engine->stepped_at < SUSPICIOUS_GAP_NS &&
	    runtime_is_ours(&engine->guest.runtime))
		ask_for_samples(engine, false);
}

/*
 * A stopped guest can be reverted to a snapshot without any sign. So once it has had a last
 * heartbeat and its rings are empty, nothing is written until it runs and is known to be the same.
 */
bool stops_rest(struct engine *engine, const struct machine_status *status, bool deliver)
{
	struct guest *guest = &engine->guest;
	bool is_new = status->stops != guest->stops;

	if (status->unwatched)
		return true;
	guest->stops = status->stops;
	guest->resting &= status->held && !is_new;
	if (is_new)
		ask_for_samples(engine, false);
	if (status->held && !guest->resting && deliver) {
		prepare_beat(engine);
		engine_catch_up(engine);
		ask_for_samples(engine, true);
		guest->resting = true;
	}
	return guest->resting;
}
