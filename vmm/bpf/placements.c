#include "vmm/bpf/placements.h"

#include "vmm/base/error.h"

#define SHORTEST_INTERVAL_NS NS_PER_MS

static void see(struct observer *observer, const struct observation *seen)
{
	const struct placement *placement = container_of(observer, struct placement, observer);
	const struct wish *wish = &placement->wish;
	struct runner *runner = placement->runner;
	struct firing firing = { runner, wish->loaded, &wish->point, wish->cookie, .seen = seen };

	if (wish->point.kind == POINT_SAMPLES && seen->call->cpu != wish->point.cpu)
		return;
	if (seen->call->cpu >= likeness_cpus(runner->likeness))
		return;
	pthread_mutex_lock(&runner->lock);
	if (wish->enabled)
		runner_fire(&firing);
	pthread_mutex_unlock(&runner->lock);
}

static int observe(struct placements *placements, struct placement *placement)
{
	const struct wish *wish = &placement->wish;
	struct spec_problem problem = { 0 };
	struct probe probe;

	if (!probe_parse(&probe, wish->point.pattern, &problem))
		return error_of(ERROR_UNSUPPORTED, "%s", problem.text);
	placement->observer = (struct observer){
		.see = see,
		.only = wish->point.address,
		.of_returns = point_is_return(&wish->point),
		.takes_stack = wish->loaded->stack_calls,
		.changes_calls = wish->loaded->overrides && placements->runner->allow_writes,
	};
	placement->tracer =
		engine_observe(placements->engine, wish->point.pattern, &placement->observer);
	return placement->tracer ? 0 : -1;
}

static struct placement *find_timer(const struct placements *placements,
				    const struct loaded *loaded)
{
	for (size_t i = 0; i < placements->all.count; i++) {
		struct placement *other = placements->all.items[i];

		if (other->wish.loaded == loaded && other->wish.point.period &&
		    other->state != PLACEMENT_GOING)
			return other;
	}
	return NULL;
}

/*
 * Tools make an interval as they make a profile, but on one CPU. The host's timer suits it better:
 * it begins now, is never muted, and ends the tool even if the guest hangs. The guest's few timers
 * are shared, and so in any phase. A second CPU shows that it was a profile after all.
 */
static int choose_timer(struct placements *placements, struct placement *placement)
{
	struct point *point = &placement->wish.point;
	struct placement *first = find_timer(placements, placement->wish.loaded);

	if (first && first->wish.point.kind == POINT_INTERVAL) {
		first->wish.point.kind = POINT_SAMPLES;
		return observe(placements, first);
	}
	if (!first && !point->by_frequency && !placement->wish.loaded->asks_for_task &&
	    point->period >= SHORTEST_INTERVAL_NS) {
		point->kind = POINT_INTERVAL;
		placement->due_at = now_ns() + point->period;
	}
	return 0;
}

int placements_add(struct placements *placements, const struct wish *wish)
{
	if (placements->retired)
		return error_of(ERROR_GUEST_GONE, "the guest's kernel has gone");
	if (vector_reserve(&placements->all, placements->all.count + 1))
		return -1;

	struct placement *placement = allocate(1, sizeof(*placement));

	if (!placement)
		return -1;
	*placement = (struct placement){ *wish, .runner = placements->runner };

	int result = wish->point.kind == POINT_SAMPLES ? choose_timer(placements, placement) : 0;

	/* Tools attach an empty program to see whether they can. */
	if (!result && placement->wish.point.kind != POINT_INTERVAL && !wish->loaded->is_empty)
		result = observe(placements, placement);
	if (result) {
		free(placement);
		return -1;
	}
	loaded_hold(wish->loaded);
	placements->all.items[placements->all.count++] = placement;
	return 0;
}

static void end(struct placement *placement)
{
	placement->wish.enabled = false;
	placement->state = PLACEMENT_GOING;
}

int placements_await(struct placements *placements, uint32_t owner)
{
	for (size_t i = 0; i < placements->all.count; i++) {
		struct placement *placement = placements->all.items[i];

		if (placement->wish.owner != owner || placement->state != PLACEMENT_COMING)
			continue;

		int result =
			placement->tracer ? engine_await(placements->engine, placement->tracer) : 0;

		if (result < 0) {
			placement->tracer = NULL;
			end(placement);
			return error_context("cannot attach to %s", placement->wish.point.name);
		}
		if (!result)
			placement->state = PLACEMENT_ON;
		return result;
	}
	return error_of(ERROR_GUEST_GONE, "the guest's kernel has gone");
}

void placements_end(struct placements *placements, uint32_t owner)
{
	for (size_t i = 0; i < placements->all.count; i++)
		if (!owner || placements->all.items[i]->wish.owner == owner)
			end(placements->all.items[i]);
}

void placements_enable(struct placements *placements, uint32_t event, bool enabled)
{
	for (size_t i = 0; i < placements->all.count; i++) {
		struct placement *placement = placements->all.items[i];

		if (placement->wish.event == event && placement->state != PLACEMENT_GOING)
			placement->wish.enabled = enabled;
	}
}

bool placements_have(const struct placements *placements, uint32_t event)
{
	for (size_t i = 0; i < placements->all.count; i++)
		if (placements->all.items[i]->wish.event == event &&
		    placements->all.items[i]->state != PLACEMENT_GOING)
			return true;
	return false;
}

static struct call idle_call(const struct placements *placements, uint32_t cpu)
{
	const struct runner *runner = placements->runner;
	uint64_t now = placements->retired ? 0 : engine_now(placements->engine);

	return (struct call){ .ts = now ?: likeness_now(runner->likeness),
			      .cpu = cpu,
			      .comm = "swapper/0",
			      .task = runner->layout.init_task };
}

static const struct kernel *kernel_of(const struct placements *placements)
{
	return placements->retired ? NULL : placements->target->kernel;
}

bool placements_run(struct placements *placements, const struct loaded *loaded, uint32_t cpu,
		    const void *context, size_t size, uint64_t *result)
{
	const struct call call = idle_call(placements, cpu);
	const struct observation seen = { kernel_of(placements), .call = &call };
	struct firing firing = { placements->runner, loaded, &(struct point){ 0 }, .seen = &seen };

	return runner_run(&firing, context, size, result);
}

static void tick(struct placements *placements, struct placement *placement)
{
	const struct wish *wish = &placement->wish;
	const struct call call = idle_call(placements, wish->point.cpu);
	const struct observation seen = { kernel_of(placements), .call = &call };
	uint64_t late = now_ns() - placement->due_at;

	placement->due_at += (late / wish->point.period + 1) * wish->point.period;
	if (wish->enabled)
		runner_fire(&(struct firing){ placements->runner, wish->loaded, &wish->point,
					      wish->cookie, .seen = &seen });
}

static bool is_interval(const struct placement *placement)
{
	return placement->state == PLACEMENT_ON && placement->wish.point.kind == POINT_INTERVAL;
}

static bool has_gone(struct placements *placements, struct placement *placement)
{
	struct tracer_counters last = { 0 }, *former = &placements->former;

	if (placement->state != PLACEMENT_GOING ||
	    (placement->tracer && engine_dismiss(placements->engine, placement->tracer, &last)))
		return false;
	former->lost += last.lost;
	former->damaged += last.damaged;
	former->unfit += last.unfit;
	former->muted_ns = MAX(former->muted_ns, last.muted_ns);
	loaded_release(placement->wish.loaded);
	free(placement);
	return true;
}

void placements_step(struct placements *placements)
{
	uint64_t now = now_ns();
	size_t kept = 0;

	for (size_t i = 0; i < placements->all.count; i++) {
		struct placement *placement = placements->all.items[i];

		if (is_interval(placement) && now >= placement->due_at)
			tick(placements, placement);
		if (!has_gone(placements, placement))
			placements->all.items[kept++] = placement;
	}
	placements->all.count = kept;
}

uint64_t placements_due_at(const struct placements *placements)
{
	uint64_t first = 0;

	for (size_t i = 0; i < placements->all.count; i++) {
		const struct placement *placement = placements->all.items[i];

		if (is_interval(placement) && (!first || placement->due_at < first))
			first = placement->due_at;
	}
	return first;
}
