#include "vmm/probe/gate.h"

#include "vmm/base/error.h"

static int go_without(struct setup *setup)
{
	notices_add(&setup->notices, "late", "the kernel's first initcalls cannot be traced: %s",
		    error_text());
	return machine_resume(setup->target->machine);
}

int gate_reach(struct probes *probes)
{
	struct setup *setup = &probes->setup;
	struct runtime *runtime = &setup->runtime;

	if (!runtime_at_gate(runtime) && target_has_started_init(setup->target)) {
		error_set("it was found too late");
		return go_without(setup);
	}

	int result = runtime->anchor.address ? 0 : runtime_open(runtime, setup->target->kernel);

	result = result ?: service_run_to_gate(runtime);
	return result < 0 && error_kind() == ERROR_UNSUPPORTED ? go_without(setup) : result;
}

int gate_let_time_pass(struct probes *probes, bool passes)
{
	struct runtime *runtime = &probes->setup.runtime;

	if (runtime->service.gate != GATE_REACHED)
		return 0;
	if (passes)
		return service_open(runtime) < 0 ? -1 : 0;
	if (runtime->service.state != SERVICE_CLOSED)
		service_close(runtime);
	return 0;
}

void gate_release(struct probes *probes)
{
	struct service *service = &probes->setup.runtime.service;

	if (service->gate == GATE_REACHED)
		service->gate = GATE_RELEASED;
}

int gate_open(struct probes *probes)
{
	struct setup *setup = &probes->setup;

	setup->clock.sampled_at = now_ns();
	service_open_gate(&setup->runtime);
	return machine_resume(setup->target->machine);
}
