/* Tracepoints: our door is registered as a probe, with the site's ops as its data. */
#include <errno.h>

#include "vmm/probe/runtime/memory.h"
#include "vmm/trace/core.h"

#define MOST_PROBES 4096

/* The kernel warns of an attempt to add a probe twice, or to remove one that is not there. */
static bool is_registered(const struct kernel *kernel, const struct exo_ops *ops, gva_t ops_address)
{
	struct member list, function, data;
	struct type probe;
	gva_t at, words[2];

	if (struct_member(kernel, "tracepoint", "funcs", &list) ||
	    !type_find(kernel, "struct tracepoint_func", &probe) ||
	    !type_member(probe, "func", &function) || !type_member(probe, "data", &data) ||
	    kernel_read(kernel, ops->address + list.offset, &at, sizeof(at)))
		return false;
	for (size_t i = 0; at && i < MOST_PROBES; i++, at += type_size(probe)) {
		if (kernel_read(kernel, at + function.offset, &words[0], sizeof(gva_t)) ||
		    !words[0] || kernel_read(kernel, at + data.offset, &words[1], sizeof(gva_t)))
			break;
		if (words[0] == ops->resume && words[1] == ops_address)
			return true;
	}
	return false;
}

int probe_register(struct engine *engine, struct site *site)
{
	struct guest *guest = &engine->guest;
	struct exo_ops *ops = &site->ops;
	struct service_call call = {
		.function = runtime_needs(&guest->runtime, "tracepoint_probe_register", NULL),
		.arguments = { site->function.address,
			       runtime_door(&guest->runtime, EXO_DOOR_TRACEPOINT),
			       slot_address(&guest->slots, site->slot) },
		.patches_text = true,
	};

	/* A call that we gave up on may have left the probe there. */
	if (!site->registered && ops->is_probe) {
		int settled = service_settle(&guest->runtime);

		if (settled)
			return settled;
		site->registered = is_registered(guest->kernel, ops, call.arguments[2]);
	}
	if (site->registered)
		return 0;
	*ops = (struct exo_ops){
		.address = call.arguments[0],
		.resume = call.arguments[1],
		.step = steps_get(&guest->steps, (struct exo_step){ .code = EXO_CODE_RESUME }),
		.is_probe = true,
	};
	if (!call.function || slot_write(&guest->slots, site->slot, ops))
		return -1;

	/* The kernel allocates its list of probes with GFP_KERNEL. */
	int result = memory_check_room(&guest->runtime, 0) ?: service_call(&guest->runtime, &call);

	site->registered = !result && (!(int)call.result || (int)call.result == -EEXIST);
	if (!result && !site->registered)
		engine_notice(
			engine, "yielded", "%s is not traced: the guest refused a probe with %s",
			site->function.name, errno_name(-(int)call.result) ?: "an unknown error");
	return result;
}

int probe_unregister(struct runtime *runtime, gva_t ops_address, const struct exo_ops *ops)
{
	struct service_call call = {
		.function = runtime_needs(runtime, "tracepoint_probe_unregister", NULL),
		.arguments = { ops->address, ops->resume, ops_address },
		.patches_text = true,
	};
	int result = call.function ? service_settle(runtime) : -1;

	if (result || !is_registered(runtime->kernel, ops, ops_address))
		return result;
	return service_call(runtime, &call);
}
