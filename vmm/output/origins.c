#include "vmm/output/origins.h"

#include "vmm/base/hash.h"
#include "vmm/linux/debuginfo.h"
#include "vmm/output/record.h"

int call_errno(const struct call *call)
{
	struct value value;

	return value_of_result(call, &value) ? value_errno_of_result(call, &value) : 0;
}

const struct source_lines *origins_follow(struct origins *origins, const struct event *event)
{
	const struct call *call = event->call;
	struct failed_call now = { call_task_key(call), call->ts, call_errno(call), event->depth };

	if (!now.number || !errno_name(now.number) || !event->kernel)
		return NULL;

	struct failed_call *last =
		&origins->failures[hash_to_bits(now.task << 12 ^ now.number, ORIGIN_BITS)];
	bool is_handed_up = last->task == now.task && last->number == now.number &&
			    last->depth > now.depth && last->ts + call->duration >= now.ts;

	*last = now;
	if (is_handed_up || call->function->source != SOURCE_FUNCTION)
		return NULL;
	return debuginfo_error_lines(event->kernel, call->function->address,
				     errno_name(now.number));
}
