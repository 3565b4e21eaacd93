#include "vmm/control/methods_view.h"

#include "vmm/base/error.h"
#include "vmm/output/listing.h"
#include "vmm/output/overview.h"

#define STEP_NS (2 * NS_PER_MS)
#define LONGEST_INTERVAL_SECONDS 3600

static int read_count(const struct invocation *call, const char *key, uint64_t *out)
{
	struct json_object *value;

	if (invocation_param(call, key, json_type_int, false, &value))
		return -1;
	if (value && json_object_get_int64(value) < 1)
		return error_of(ERROR_USAGE, "%s takes a number from 1 on", key);
	*out = json_object_get_uint64(value);
	return 0;
}

static int read_interval(const struct invocation *call, uint64_t *out)
{
	struct json_object *value = json_object_object_get(call->params, "interval");
	double seconds = json_object_get_double(value);

	if (!value)
		return 0;
	if ((!json_object_is_type(value, json_type_int) &&
	     !json_object_is_type(value, json_type_double)) ||
	    !(seconds >= 0 && seconds <= LONGEST_INTERVAL_SECONDS))
		return error_of(ERROR_USAGE, "interval takes from 0 to %d seconds, not %.60s",
				LONGEST_INTERVAL_SECONDS, json_object_to_json_string(value));
	*out = (uint64_t)(seconds * NS_PER_SECOND);
	return 0;
}

/* Leaves `interval` as it is unless the call has one. */
static int read_view(const struct invocation *call, struct view *view)
{
	struct json_object *states, *order;

	if (invocation_param(call, "state", json_type_string, false, &states) ||
	    invocation_param(call, "sort", json_type_string, false, &order) ||
	    (states && view_add_states(view, "state", json_object_get_string(states))) ||
	    (order && view_set_order(view, "sort", json_object_get_string(order))))
		return -1;
	return read_count(call, "rows", &view->rows)		   ?:
		       read_count(call, "columns", &view->columns) ?:
		       read_count(call, "lines", &view->lines)	   ?:
		       read_interval(call, &view->interval);
}

static int check_same_kernel(const struct invocation *call)
{
	const struct target *target = call->served->target;

	if (!target->kernel || target->found_at != call->kernel_found_at)
		return error_of(ERROR_GUEST_GONE, "the guest has restarted or ended meanwhile");
	return 0;
}

/* A client that has hung up must not keep its place for the rest of a long interval. */
static int heed_client(const struct invocation *call, int progress)
{
	if (progress == PROGRESS_WAITING && call->client->gone)
		return error_of(ERROR_INTERRUPTED, "the client has gone");
	return progress;
}

static int begin_listing(struct invocation *call, enum listing_kind kind)
{
	struct view view = { 0 };
	struct kernel *kernel = read_view(call, &view) ? NULL : invocation_kernel(call);

	call->listing = kernel ? listing_open(kernel, kind, call->style, &call->result) : NULL;
	if (!call->listing)
		return -1;
	listing_set_view(call->listing, &view);
	call->kernel_found_at = call->served->target->found_at;
	return 0;
}

static int list(struct invocation *call, enum listing_kind kind)
{
	if (call->listing ? check_same_kernel(call) : begin_listing(call, kind))
		return -1;
	return heed_client(call, listing_step(call->listing));
}

int method_guest_ps(struct invocation *call)
{
	return list(call, LISTING_TASKS);
}

int method_guest_triage(struct invocation *call)
{
	return list(call, LISTING_TRIAGE);
}

int method_guest_lsmod(struct invocation *call)
{
	return list(call, LISTING_MODULES);
}

int method_guest_dmesg(struct invocation *call)
{
	return list(call, LISTING_LOG);
}

int method_guest_stacks(struct invocation *call)
{
	return list(call, LISTING_STACKS);
}

static int begin_top(struct invocation *call)
{
	const struct kernel *kernel = invocation_kernel(call);
	struct client *client = call->client;

	if (!kernel)
		return -1;
	call->kernel_found_at = call->served->target->found_at;
	if (client->sampler && client->sampled_kernel == call->kernel_found_at)
		return 0;
	sampler_close(client->sampler);
	call->is_sampling = false;
	client->sampler = sampler_open(kernel);
	client->sampled_kernel = call->kernel_found_at;
	return client->sampler ? 0 : -1;
}

static int take_sample(struct invocation *call)
{
	uint64_t deadline = now_ns() + STEP_NS;
	enum progress progress;

	do
		progress = sampler_step(call->client->sampler);
	while (progress == PROGRESS_MORE && now_ns() < deadline);
	call->is_sampling = progress == PROGRESS_MORE;
	return progress;
}

int method_guest_top(struct invocation *call)
{
	struct view view = { .interval = NS_PER_SECOND };

	/* After a restart in the middle of it, it begins again with the new kernel. */
	if (read_view(call, &view) || (check_same_kernel(call) && begin_top(call)))
		return -1;

	const struct sample *sample = sampler_latest(call->client->sampler);

	if (sample && !call->is_sampling && now_ns() - sample->vitals.read_at < view.interval)
		return heed_client(call, PROGRESS_WAITING);
	if (view.interval || !sample || !sample->interval) {
		int progress = take_sample(call);

		if (progress)
			return progress;
		sample = sampler_latest(call->client->sampler);
	}
	return sample->interval ? overview_write_frame(&call->result, call->style, sample, &view) :
				  PROGRESS_MORE;
}
