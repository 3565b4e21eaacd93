#include "vmm/linux/tracepoints.h"

#include <bpf/btf.h>
#include <inttypes.h>
#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/linux/btf.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/symbols.h"

#define MAX_TRACEPOINTS 65536
#define MAX_NAME 128

size_t tracepoint_entry_size(const struct kernel *kernel)
{
	struct type type;

	return type_find(kernel, "tracepoint_ptr_t", &type) && type_size(type) == 4 ? 4 : 8;
}

gva_t tracepoint_of_entry(const struct kernel *kernel, gva_t entry)
{
	if (tracepoint_entry_size(kernel) == 4)
		return entry + (int32_t)kernel_number(kernel, entry, 4);
	return kernel_number(kernel, entry, 8);
}

static struct type named_target(const struct types *types, const char *prefix, const char *name,
				unsigned int kind)
{
	char full[MAX_NAME + 32];
	struct type type = { types->btf, 0 };

	snprintf(full, sizeof(full), "%s%s", prefix, name);
	type.id = types_lookup(types, full, kind, 0);
	type.id = type_record(type)->type;
	return type;
}

/* The type of a probe. Functions that are generated for the tracepoint also name its parameters. */
static struct type probe_type(const struct types *types, const char *name)
{
	static const char *const prefixes[] = { "__traceiter_", "__probestub_", "__bpf_trace_" };
	struct type type;

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
		type = named_target(types, prefixes[i], name, BTF_KIND_FUNC);
		if (type.id)
			return type;
	}
	type = named_target(types, "btf_trace_", name, BTF_KIND_TYPEDEF);
	type.id = btf_is_ptr(type_record(type)) ? type_record(type)->type : 0;
	return type;
}

struct prototype *tracepoint_prototype(const struct kernel *kernel,
				       const struct tracepoint *tracepoint)
{
	const struct types *types = types_of_module(kernel, tracepoint->module);
	struct prototype *prototype = prototype_build(
		kernel, types ? probe_type(types, tracepoint->name) : (struct type){ 0 }, 1);

	/* The iterator returns a number, but probes return nothing. */
	if (prototype)
		prototype->result =
			(struct parameter){ .name = "ret", .type.btf = prototype->type.btf };
	return prototype;
}

static int find_table(const struct kernel *kernel, const struct module *module, gva_t *start,
		      uint64_t *count)
{
	if (module) {
		*start = member_read(kernel, module->address, "module", "tracepoints_ptrs");
		*count = member_read(kernel, module->address, "module", "num_tracepoints");
	} else {
		*start = core_symbol(kernel, "__start___tracepoints_ptrs");
		*count = (core_symbol(kernel, "__stop___tracepoints_ptrs") - *start) /
			 tracepoint_entry_size(kernel);
	}
	if ((*start || module) && *count <= MAX_TRACEPOINTS)
		return 0;
	return error_of(
		ERROR_UNSUPPORTED,
		"cannot find the guest kernel's tracepoints: build it with CONFIG_TRACEPOINTS=y and CONFIG_KALLSYMS_ALL=y");
}

int tracepoints_each(struct kernel *kernel, const struct module *module,
		     int (*each)(void *context, const struct tracepoint *tracepoint), void *context)
{
	struct field name = field_find(kernel, "tracepoint", "name");
	size_t step = tracepoint_entry_size(kernel);
	uint64_t count;
	gva_t start;
	int result = find_table(kernel, module, &start, &count);

	for (size_t i = 0; !result && i < count; i++) {
		struct tracepoint tracepoint = { .module = module ? module->name : NULL,
						 .address = tracepoint_of_entry(kernel,
										start + i * step) };

		tracepoint.name =
			kernel_read_name(kernel, field_read(kernel, tracepoint.address, name));
		/* It need be no identifier, as 9p_client_req shows. */
		if (!tracepoint.name)
			return error_set("the guest's tracepoint at 0x%" PRIx64
					 " has no valid name",
					 tracepoint.address);
		result = each(context, &tracepoint);
	}
	return result;
}
