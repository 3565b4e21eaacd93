#include "vmm/bpf/shortfall.h"

#include <inttypes.h>

#define PERIOD_NS (100 * NS_PER_MS)
#define PERIOD_AFTER_NEWS_NS NS_PER_SECOND

struct survey {
	struct tracer_counters sums;
	const char *losing, *muted; /* the name of a point that has that trouble */
};

static struct survey take_survey(const struct placements *placements)
{
	struct survey survey = { .sums = placements->former, .losing = "a probe that has ended" };

	for (size_t i = 0; i < placements->all.count; i++) {
		const struct placement *placement = placements->all.items[i];
		const struct tracer_info *tracer = placement->tracer;

		if (!tracer || placement->state == PLACEMENT_COMING)
			continue;
		engine_count(placements->engine, tracer);
		survey.sums.lost += tracer->counters.lost;
		survey.sums.damaged += tracer->counters.damaged;
		survey.sums.muted_ns = MAX(survey.sums.muted_ns, tracer->counters.muted_ns);
		if (tracer->counters.lost)
			survey.losing = placement->wish.point.name;
		if (tracer->muted && placement->state == PLACEMENT_ON)
			survey.muted = placement->wish.point.name;
	}
	return survey;
}

#define add_line(out, ...) (buffer_printf(out, __VA_ARGS__), buffer_putc(out, '\0'))

static void tell_muting(struct shortfall *told, const struct survey *survey, struct buffer *out)
{
	bool has_grown = survey->sums.muted_ns > told->muted_ns;

	if (survey->muted && has_grown && !told->muted)
		add_line(out, "%s is muted, so the tool is missing hits; see --max-overhead",
			 survey->muted);
	else if (!survey->muted && told->muted)
		add_line(out, "the tool's probes are on again");
	else if (!survey->muted && has_grown)
		add_line(out,
			 "the tool's probes were off for a moment, so it may have missed hits");
	told->muted = survey->muted && (has_grown || told->muted);
	told->muted_ns = survey->sums.muted_ns;
}

void shortfall_news(struct shortfall *told, struct estate *estate, struct buffer *out)
{
	if (now_ns() < told->due_at)
		return;

	struct survey survey = take_survey(&estate->placements);
	uint64_t records = objects_lost_records(&estate->objects);
	size_t before = out->size;

	if (survey.sums.lost > told->lost)
		add_line(out, "the tool has missed %" PRIu64 " hits, as of %s",
			 survey.sums.lost - told->lost, survey.losing);
	if (records > told->records)
		add_line(out, "%" PRIu64 " records did not fit the tool's buffers",
			 records - told->records);
	if (survey.sums.damaged && !told->damaged)
		add_line(out,
			 "the guest has overwritten our probes, so the tool may be missing hits");
	if (estate->runner.user_stacks && !told->user_stacks)
		add_line(out, "user stacks are not supported: the tool gets only the kernel's");
	tell_muting(told, &survey, out);
	told->lost = survey.sums.lost;
	told->records = records;
	told->damaged = survey.sums.damaged;
	told->user_stacks = estate->runner.user_stacks;
	told->due_at = now_ns() + (out->size > before ? PERIOD_AFTER_NEWS_NS : PERIOD_NS);
}

void shortfall_total(const struct estate *estate, struct buffer *out)
{
	const struct tracer_counters *sums = &estate->placements.former;
	uint64_t records = objects_lost_records(&estate->objects);
	AUTO_BUFFER gaps = { 0 };

	if (sums->lost)
		buffer_printf(&gaps, ", %" PRIu64 " hits were missed", sums->lost);
	if (records)
		buffer_printf(&gaps, ", %" PRIu64 " records did not fit its buffers", records);
	if (sums->muted_ns)
		buffer_printf(&gaps, ", probes were off for %.3g s",
			      (double)sums->muted_ns / NS_PER_SECOND);
	if (sums->damaged)
		buffer_puts(&gaps, ", the guest overwrote our probes");
	if (sums->unfit)
		buffer_puts(&gaps, ", a module came back and could not be traced");
	if (estate->runner.user_stacks)
		buffer_printf(&gaps, ", %" PRIu64 " user stacks were left out",
			      estate->runner.user_stacks);
	if (gaps.size)
		add_line(out, "the tool's results are incomplete:%s", buffer_text(&gaps) + 1);
}
