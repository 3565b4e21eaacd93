#include "vmm/probe/runtime/service.h"

#include <sched.h>
#include <string.h>

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/linux/runqueues.h"
#include "vmm/probe/runtime/runtime.h"

#define PATIENCE_NS (30 * NS_PER_SECOND)
/* An idle guest does not tick until a timer is due, and its rarest come every two minutes. */
#define IDLE_PATIENCE_NS (150 * NS_PER_SECOND)
#define IDLE_LOOK_NS (10 * NS_PER_SECOND)
/* A service that is polling answers most calls within this. */
#define SPIN_NS (300 * NS_PER_US)

static bool is_answered(const struct runtime *runtime)
{
	return region_load(&runtime->anchor, MEMBER(exo_anchor, reply)) ==
	       region_load(&runtime->anchor, MEMBER(exo_anchor, request));
}

static bool is_serving(const struct runtime *runtime)
{
	return region_load(&runtime->anchor, MEMBER(exo_anchor, serving));
}

const struct service_call *service_pending(const struct runtime *runtime)
{
	return runtime->service.state >= SERVICE_ASKED ? &runtime->service.asked : NULL;
}

bool service_awaits(const struct runtime *runtime, const struct service_call *call)
{
	const struct service_call *asked = service_pending(runtime);

	return asked && asked->function == call->function && asked->keep_at == call->keep_at &&
	       !memcmp(asked->arguments, call->arguments, sizeof(call->arguments));
}

static int give_up(struct runtime *runtime)
{
	runtime->stuck = true;
	if (runtime->service.idle_ns >= IDLE_PATIENCE_NS)
		return error_of(
			ERROR_STUCK,
			"the guest has been idle for %llu s without a timer tick, which vmm "
			"needs: give it something to do, or see --stacks and --dmesg",
			IDLE_PATIENCE_NS / NS_PER_SECOND);
	return error_of(ERROR_STUCK,
			"the guest's kernel has run no work item for %llu s: it seems to be "
			"hung, which --stacks and --dmesg can explain",
			PATIENCE_NS / NS_PER_SECOND);
}

/* Nothing can wake an idle guest from outside without its programs taking notice. */
static void allow_for_idleness(struct runtime *runtime)
{
	struct service *service = &runtime->service;

	if (!is_due(&service->idle_look_at, IDLE_LOOK_NS) || is_serving(runtime) ||
	    !runqueues_are_idle(runtime->kernel))
		return;
	if (!service->idle_ns)
		log_line("waiting for the idle guest's next timer tick: any work there brings one");
	service->idle_ns += IDLE_LOOK_NS;
	service->deadline = service->idle_ns < IDLE_PATIENCE_NS ? now_ns() + PATIENCE_NS : 0;
}

/* Says whether there is any sense in waiting on. */
static int look_around(struct runtime *runtime)
{
	struct service *service = &runtime->service;
	struct machine_status status;

	machine_status(runtime->machine, &status);
	if (status.state != MACHINE_ALIVE || !runtime_is_ours(runtime))
		return error_of(ERROR_GUEST_GONE, "the guest ended while we were waiting for it");
	if (status.held)
		service->deadline = now_ns() + PATIENCE_NS;
	if (status.held && !is_serving(runtime))
		return PROGRESS_HELD;
	if (service->gate)
		return PROGRESS_WAITING;
	allow_for_idleness(runtime);
	return now_ns() > service->deadline ? give_up(runtime) : PROGRESS_WAITING;
}

static int begin_turns(struct runtime *runtime)
{
	if (machine_pause(runtime->machine))
		return -1;
	runtime->service.state = SERVICE_ASKED_IN_TURNS;
	return 0;
}

static int end_turns(struct runtime *runtime)
{
	if (runtime->service.state != SERVICE_ASKED_IN_TURNS)
		return 0;
	runtime->service.state = SERVICE_ASKED;
	return machine_resume(runtime->machine);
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

static int end_call(struct runtime *runtime)
{
	int result = end_turns(runtime);

	if (runtime->service.state == SERVICE_ASKED)
		runtime->service.state = SERVICE_OPEN;
	return result;
}

/* The guest answers a request without a function, and calls nothing. */
static void withdraw(struct runtime *runtime)
{
	if (service_pending(runtime) && runtime_is_ours(runtime))
		region_store(&runtime->anchor, MEMBER(exo_anchor, function), 0);
}

static int await_answer(struct runtime *runtime)
{
	int result = 0;

	if (runtime->service.state == SERVICE_ASKED_IN_TURNS && !is_answered(runtime))
		result = take_turns(runtime);
	if (!result && !is_answered(runtime))
		result = look_around(runtime);
	if (result == PROGRESS_WAITING)
		return result;
	if (result > 0 || (result && error_kind() != ERROR_GUEST_GONE))
		withdraw(runtime);
	return end_call(runtime) ?: result;
}

/* Sees to it that the guest will come and look for a request. */
static int summon(struct runtime *runtime)
{
	struct service *service = &runtime->service;
	struct machine_status status;
	int result = 0;

	machine_status(runtime->machine, &status);
	if (status.held)
		return PROGRESS_HELD;
	if (runtime->stuck && !is_answered(runtime))
		return give_up(runtime);
	if (!service->gate)
		result =
			detours_change(runtime, runtime->detours.planted | DETOUR(EXO_DETOUR_TICK));
	else if (service->state == SERVICE_CLOSED)
		result = machine_resume(runtime->machine);
	if (!result)
		service->state = SERVICE_OPEN;
	return result;
}

static void expect(struct service *service, const struct service_call *call)
{
	service->state = SERVICE_ASKED;
	service->asked = *call;
	service->idle_ns = 0;
	service->idle_look_at = now_ns() + IDLE_LOOK_NS;
	service->deadline = now_ns() + PATIENCE_NS;
}

int service_settle(struct runtime *runtime)
{
	if (service_pending(runtime))
		return await_answer(runtime);
	if (is_answered(runtime))
		return 0;

	int result = summon(runtime);

	if (result)
		return result;
	expect(&runtime->service, &(struct service_call){ 0 });
	return await_answer(runtime);
}

int service_open(struct runtime *runtime)
{
	return service_settle(runtime) ?: summon(runtime);
}

static int write_request(const struct region *anchor, const struct service_call *call)
{
	uint32_t request = region_load(anchor, MEMBER(exo_anchor, reply)) + 1;

	if (region_write(anchor, offsetof(struct exo_anchor, arguments), call->arguments,
			 sizeof(call->arguments)) ||
	    region_store(anchor, MEMBER(exo_anchor, keep_at), call->keep_at) ||
	    region_store(anchor, MEMBER(exo_anchor, function), call->function) ||
	    region_store(anchor, MEMBER(exo_anchor, open), 1))
		return -1;
	return region_store(anchor, MEMBER(exo_anchor, request), request);
}

static int ask(struct runtime *runtime, const struct service_call *call)
{
	bool in_turns = call->patches_text && runtime->machine->misses_code_writes;
	int result = service_open(runtime);

	if (result)
		return result;
	expect(&runtime->service, call);
	if ((in_turns && begin_turns(runtime)) || write_request(&runtime->anchor, call)) {
		end_call(runtime);
		return -1;
	}
	for (uint64_t began = now_ns();
	     !in_turns && !is_answered(runtime) && now_ns() - began < SPIN_NS;)
		sched_yield();
	return 0;
}

int service_call(struct runtime *runtime, struct service_call *call)
{
	int result = service_awaits(runtime, call) ? 0 : ask(runtime, call);

	result = result ?: await_answer(runtime);
	if (!result)
		call->result = region_load(&runtime->anchor, MEMBER(exo_anchor, result));
	return result;
}

void service_abandon(struct runtime *runtime)
{
	struct service *service = &runtime->service;

	end_call(runtime);
	if (service->gate >= GATE_REACHED && service->state == SERVICE_OPEN)
		machine_pause(runtime->machine);
	service->state = SERVICE_CLOSED;
}

void service_close(struct runtime *runtime)
{
	withdraw(runtime);
	service_abandon(runtime);
	if (runtime_is_claimed(runtime) && !runtime->service.gate && !runtime->service.lingers &&
	    runtime_is_ours(runtime))
		region_store(&runtime->anchor, MEMBER(exo_anchor, open), 0);
}

static int head_for_gate(struct runtime *runtime)
{
	int result = detour_find(runtime, EXO_DETOUR_GATE) ?:
			     detours_change(runtime, DETOUR(EXO_DETOUR_GATE));

	result = result ?: region_store(&runtime->anchor, MEMBER(exo_anchor, open), 1);
	result = result ?: machine_resume(runtime->machine);
	if (!result)
		runtime->service.gate = GATE_AHEAD;
	return result;
}

static int reach_gate(struct runtime *runtime)
{
	if (!is_serving(runtime))
		return look_around(runtime);
	if (machine_pause(runtime->machine))
		return -1;
	runtime->service.gate = GATE_REACHED;
	return kernel_settle(runtime->kernel);
}

int service_run_to_gate(struct runtime *runtime)
{
	int result = runtime->service.gate == GATE_NONE ? head_for_gate(runtime) : 0;

	if (!result && runtime->service.gate == GATE_AHEAD)
		result = reach_gate(runtime);
	/* The guest is past the call, and its text is about to be changed in other ways too. */
	return result ?: detours_change(runtime, 0);
}

void service_open_gate(struct runtime *runtime)
{
	runtime->service.lingers = false;
	service_close(runtime);
	runtime->service.gate = GATE_NONE;
	service_close(runtime);
}
