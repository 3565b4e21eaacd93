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

struct tracepoints {
	VECTOR(struct tracepoint) list; /* empty until it is asked for */
	VECTOR(struct prototype *) prototypes;
};

struct tracepoints *tracepoints_create(void)
{
	return allocate(1, sizeof(struct tracepoints));
}

static void forget(struct tracepoints *tracepoints)
{
	tracepoints->list.count = 0;
	while (tracepoints->prototypes.count)
		free(tracepoints->prototypes.items[--tracepoints->prototypes.count]);
}

void tracepoints_destroy(struct tracepoints *tracepoints)
{
	if (!tracepoints)
		return;
	forget(tracepoints);
	free((void *)tracepoints->prototypes.items);
	free(tracepoints->list.items);
	free(tracepoints);
}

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

static struct type named_target(const struct kernel *kernel, const char *prefix, const char *name,
				unsigned int kind)
{
	char full[MAX_NAME + 32];
	struct type type = { kernel->types.core->btf, 0 };

	snprintf(full, sizeof(full), "%s%s", prefix, name);
	type.id = types_lookup(kernel->types.core, full, kind, 0);
	type.id = type_record(type)->type;
	return type;
}

/* The type of a probe. Functions that are generated for the tracepoint also name its parameters. */
static struct type probe_type(const struct kernel *kernel, const char *name)
{
	static const char *const prefixes[] = { "__traceiter_", "__probestub_", "__bpf_trace_" };
	struct type type;

	for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++) {
		type = named_target(kernel, prefixes[i], name, BTF_KIND_FUNC);
		if (type.id)
			return type;
	}
	type = named_target(kernel, "btf_trace_", name, BTF_KIND_TYPEDEF);
	type.id = btf_is_ptr(type_record(type)) ? type_record(type)->type : 0;
	return type;
}

static const struct prototype *probe_prototype(struct kernel *kernel, const char *name)
{
	struct prototype *prototype = prototype_build(kernel, probe_type(kernel, name), 1);

	if (!prototype || vector_push(&kernel->tracepoints->prototypes, prototype)) {
		free(prototype);
		return NULL;
	}
	/* The iterator returns a number, but probes return nothing. */
	prototype->result = (struct parameter){ .name = "ret", .type.btf = prototype->type.btf };
	return prototype;
}

static int tracepoint_add(struct kernel *kernel, gva_t address, struct field name_field)
{
	char name[MAX_NAME];

	if (kernel_read_string(kernel, 0, field_read(kernel, address, name_field), name,
			       sizeof(name)) < 0 ||
	    !name_is_identifier(name))
		return error_set("the guest's tracepoint at 0x%" PRIx64 " has no valid name",
				 address);

	struct tracepoint tracepoint = {
		.name = name_pool_intern(&kernel->symbols.names, name),
		.address = address,
		.prototype = probe_prototype(kernel, name),
	};

	return tracepoint.name && tracepoint.prototype ?
		       vector_push(&kernel->tracepoints->list, tracepoint) :
		       -1;
}

static int tracepoints_load(struct kernel *kernel)
{
	gva_t start = core_symbol(kernel, "__start___tracepoints_ptrs");
	gva_t end = core_symbol(kernel, "__stop___tracepoints_ptrs");
	struct field name = field_find(kernel, "tracepoint", "name");
	size_t step = tracepoint_entry_size(kernel);

	if (!start || !name.size || (end - start) / step > MAX_TRACEPOINTS)
		return error_of(
			ERROR_UNSUPPORTED,
			"cannot find the guest kernel's tracepoints: build it with CONFIG_TRACEPOINTS=y and CONFIG_KALLSYMS_ALL=y");
	for (size_t i = 0; i < (end - start) / step; i++) {
		if (tracepoint_add(kernel, tracepoint_of_entry(kernel, start + i * step), name))
			return -1;
	}
	return 0;
}

int tracepoints_read(struct kernel *kernel, const struct tracepoint **out, size_t *count)
{
	if (!kernel->tracepoints->list.count && tracepoints_load(kernel)) {
		forget(kernel->tracepoints);
		return -1;
	}
	*out = kernel->tracepoints->list.items;
	*count = kernel->tracepoints->list.count;
	return 0;
}

static void name_system(struct kernel *kernel, gva_t address, gva_t system)
{
	char name[MAX_NAME];

	for (size_t i = 0; i < kernel->tracepoints->list.count; i++) {
		struct tracepoint *tracepoint = &kernel->tracepoints->list.items[i];

		if (tracepoint->address == address &&
		    kernel_read_string(kernel, 0, system, name, sizeof(name)) > 0 &&
		    name_is_identifier(name))
			tracepoint->system = name_pool_intern(&kernel->symbols.names, name);
	}
}

/* New events join the list at its head, so from its tail the core kernel's never change. */
void tracepoints_find_systems(struct kernel *kernel)
{
	gva_t head = core_symbol(kernel, "ftrace_events");
	struct field previous = field_find(kernel, "list_head", "prev");
	struct field link = field_find(kernel, "trace_event_call", "list");
	struct field class = field_find(kernel, "trace_event_call", "class");
	struct field tracepoint = field_find(kernel, "trace_event_call", "tp");
	struct field system = field_find(kernel, "trace_event_class", "system");

	for (size_t i = 0; i < kernel->tracepoints->list.count; i++)
		if (kernel->tracepoints->list.items[i].system)
			return;
	if (!head || !link.size || !class.size || !tracepoint.size || !system.size)
		return;

	gva_t node = field_read(kernel, head, previous);

	for (size_t i = 0; node && node != head && i < MAX_TRACEPOINTS; i++) {
		gva_t event = node - link.offset;

		name_system(kernel, field_read(kernel, event, tracepoint),
			    field_read(kernel, field_read(kernel, event, class), system));
		node = field_read(kernel, node, previous);
	}
}
