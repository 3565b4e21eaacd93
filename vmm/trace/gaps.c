#include "vmm/trace/gaps.h"

#define COUNTER(member) #member, offsetof(struct tracer_counters, member)

const struct gap_kind gap_kinds[] = {
	{ COUNTER(lost), "lost", "[lost]", "exotrace_lost_total",
	  "Calls that could not be recorded or decided.", false },
	{ COUNTER(missed_returns), "without their return", "[missed_returns]",
	  "exotrace_missed_returns_total", "Calls whose return was not traced.", false },
	{ COUNTER(muted_ns), "muted for", "[muted]", "exotrace_muted_seconds_total",
	  "Time for which some of a tracer's sites were off.", true },
	{ COUNTER(absent_ns), "without a guest for", "[absent]", "exotrace_absent_seconds_total",
	  "Time for which the guest was stopped, or had not booted yet.", true },
	{ COUNTER(unmatched), "unmatched among its patterns", "[unmatched]",
	  "exotrace_unmatched_total", "Patterns that have matched nothing.", false },
	{ COUNTER(unfit), "unfit among its functions", "[unfit]", "exotrace_unfit_total",
	  "Functions of a later module or kernel that a tracer had to leave out.", false },
	{ COUNTER(damaged), "damaged among our rings, counters or patches", "[damaged]",
	  "exotrace_damaged_total", "Times that the guest was seen to have overwritten the tracer.",
	  false },
	{ 0 },
};

bool gaps_exist(const struct tracer_counters *counters)
{
	for_each_gap_kind(kind)
		if (gap_size(kind, counters))
			return true;
	return false;
}
