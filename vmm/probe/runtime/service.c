/* The host's side of the service that calls kernel functions: see guest/common/service.c. */
#include <sched.h>

#include "vmm/base/error.h"
#include "vmm/probe/runtime/runtime.h"

#define ATTACHED_PATIENCE_NS (30 * NS_PER_SECOND)
#define SPIN_NS (300 * NS_PER_US)
#define POLL_NS (100 * NS_PER_US)
#define LOOK_AROUND_NS NS_PER_MS

static bool is_answered(const struct runtime *runtime)
{
	return region_load(&runtime->anchor, MEMBER(exo_anchor, reply)) ==
	       region_load(&runtime->anchor, MEMBER(exo_anchor, request));
}

static bool is_serving(const struct runtime *runtime)
{
	return region_load(&runtime->anchor, MEMBER(exo_anchor, serving));
}

static int give_up(struct runtime *runtime)
{
	runtime->stuck = true;
	return error_of(ERROR_STUCK,
			"the guest's kernel has run no work item for %llu s: it seems to be "
			"hung, which --stacks and --dmesg can explain",
			ATTACHED_PATIENCE_NS / NS_PER_SECOND);
}

static int look_around(struct runtime *runtime, uint64_t *deadline)
{
	struct machine_status status;

	machine_status(runtime->machine, &status);
	if (status.state != MACHINE_ALIVE || !runtime_is_ours(runtime))
		return error_of(ERROR_GUEST_GONE, "the guest ended while we were waiting for it");
	if (status.held)
		*deadline = now_ns() + ATTACHED_PATIENCE_NS;
	if (status.held && !is_serving(runtime))
		return RUNTIME_LATER;
	if (!runtime->at_gate && now_ns() > *deadline)
		return give_up(runtime);
	return runtime->while_waiting(runtime->context);
}

static int begin_turns(struct runtime *runtime)
{
	runtime->in_turns = !machine_pause(runtime->machine);
	return runtime->in_turns ? 0 : -1;
}

static int end_turns(struct runtime *runtime)
{
	bool began = runtime->in_turns;

	runtime->in_turns = false;
	return began ? machine_resume(runtime->machine) : 0;
}

/* A pause that was broken is made anew, unless the guest's owner has other plans. */
static int take_turns(struct runtime *runtime)
{
	struct machine_status status;

	if (!machine_run_in_turns(runtime->machine))
		return 0;
	if (error_kind() != ERROR_BUSY || end_turns(runtime))
		return -1;
	machine_status(runtime->machine, &status);
	return status.held || status.migrating ? 0 : begin_turns(runtime);
}

static int wait_until(struct runtime *runtime, bool (*done)(const struct runtime *))
{
	uint64_t began = now_ns(), looked = began, deadline = began + ATTACHED_PATIENCE_NS;
	int result = 0;

	while (!result && !done(runtime)) {
		uint64_t now = now_ns();

		if (runtime->in_turns)
			result = take_turns(runtime);
		else if (now - began < SPIN_NS)
			sched_yield();
		else
			sleep_ns(POLL_NS);
		if (!result && now - looked >= LOOK_AROUND_NS) {
			looked = now;
			result = look_around(runtime, &deadline);
		}
	}
	return result;
}

static int ask(struct runtime *runtime, const struct service_call *call)
{
	const struct region *anchor = &runtime->anchor;
	uint32_t request = region_load(anchor, MEMBER(exo_anchor, reply)) + 1;

	return region_write(anchor, offsetof(struct exo_anchor, arguments), call->arguments,
			    sizeof(call->arguments)) ||
			       region_store(anchor, MEMBER(exo_anchor, keep_at), call->keep_at) ||
			       region_store(anchor, MEMBER(exo_anchor, function), call->function) ||
			       region_store(anchor, MEMBER(exo_anchor, open), 1) ||
			       region_store(anchor, MEMBER(exo_anchor, request), request) ?
		       -1 :
		       0;
}

/* A request that an earlier vmm left, or that we gave up on, is answered first. */
static int exchange(struct runtime *runtime, struct service_call *call)
{
	int result = wait_until(runtime, is_answered);

	if (!result)
		result = ask(runtime, call) ?: wait_until(runtime, is_answered);
	if (!result)
		call->result = region_load(&runtime->anchor, MEMBER(exo_anchor, result));
	else if (runtime_is_ours(runtime) && (result > 0 || error_kind() != ERROR_GUEST_GONE))
		region_store(&runtime->anchor, MEMBER(exo_anchor, function), 0);
	return result;
}

static int exchange_safely(struct runtime *runtime, struct service_call *call)
{
	if (!call->patches_text || !runtime->machine->misses_code_writes)
		return exchange(runtime, call);

	int result = begin_turns(runtime) ?: exchange(runtime, call);

	return end_turns(runtime) ?: result;
}

int service_call(struct runtime *runtime, struct service_call *call)
{
	struct machine_status status;

	machine_status(runtime->machine, &status);
	if (status.held)
		return RUNTIME_LATER;
	if (runtime->stuck && !is_answered(runtime))
		return give_up(runtime);
	if (!runtime->at_gate)
		return detours_change(runtime, runtime->planted | DETOUR(EXO_DETOUR_TICK)) ?:
			       exchange_safely(runtime, call);
	if (machine_resume(runtime->machine))
		return -1;

	int result = exchange(runtime, call);

	return machine_pause(runtime->machine) ? -1 : result;
}

int service_settle(struct runtime *runtime)
{
	struct service_call nothing = { 0 };

	return is_answered(runtime) ? 0 : service_call(runtime, &nothing);
}

void service_close(struct runtime *runtime)
{
	if (runtime->claimed && !runtime->at_gate && runtime_is_ours(runtime))
		region_store(&runtime->anchor, MEMBER(exo_anchor, open), 0);
}

int service_run_to_gate(struct runtime *runtime)
{
	if (detour_find(runtime, EXO_DETOUR_GATE) ||
	    detours_change(runtime, DETOUR(EXO_DETOUR_GATE)) ||
	    region_store(&runtime->anchor, MEMBER(exo_anchor, open), 1) ||
	    machine_resume(runtime->machine))
		return -1;
	runtime->at_gate = true;

	int result = wait_until(runtime, is_serving);

	if (machine_pause(runtime->machine) || result)
		return -1;
	/* The guest is past the call, and its text is about to be changed in other ways too. */
	return kernel_settle(runtime->kernel) ?: detours_change(runtime, 0);
}

int service_leave_gate(struct runtime *runtime)
{
	if (!runtime->at_gate)
		return 0;
	runtime->at_gate = false;
	service_close(runtime);
	return machine_resume(runtime->machine);
}
