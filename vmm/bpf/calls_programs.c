#include <bpf/libbpf.h>
#include <errno.h>
#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/bpf/calls.h"
#include "vmm/bpf/helpers_guest.h"
#include "vmm/linux/per_cpu.h"
#include "vmm/linux/symbols.h"

#define MOST_INSTRUCTIONS 1000000
/* A program this short only asks whether the kernel has some feature. */
#define TRIAL_SIZE 8

struct loading {
	struct estate *estate;
	struct caller *caller;
	const union bpf_attr *attributes;
};

/* The name of a type of that kind, in the kernel's BTF for a descriptor of 0. Else NULL. */
static const char *type_name(const struct loading *job, int descriptor, uint32_t id,
			     unsigned int kind, const char **module)
{
	struct object *object = NULL;

	if (descriptor &&
	    objects_find(&job->estate->objects, job->caller, descriptor, OBJECT_TYPES, &object))
		return NULL;

	const struct btf *btf = likeness_types(job->estate->runner.likeness,
					       object ? object->types - 1 : 0, module);
	const struct btf_type *type = btf && id ? btf__type_by_id(btf, id) : NULL;

	return type && btf_kind(type) == kind ? btf__name_by_offset(btf, type->name_off) : NULL;
}

static struct bpfmap *map_named(void *context, int descriptor)
{
	const struct loading *job = context;
	struct object *object;

	if (objects_find(&job->estate->objects, job->caller, descriptor, OBJECT_MAP, &object))
		return NULL;
	return object->map;
}

static uint32_t kfunc_named(void *context, uint32_t id)
{
	const char *module, *name = type_name(context, 0, id, BTF_KIND_FUNC, &module);

	return name && !strcmp(name, "bpf_map_sum_elem_count") ? HELPER_MAP_SUM_ELEM_COUNT : 0;
}

/* Programs test a kernel function's address to see whether they can call it. */
static uint64_t address_named(void *context, uint32_t id, int descriptor)
{
	const struct loading *job = context;
	const struct kernel *kernel = estate_kernel(job->estate);
	const char *module, *name = type_name(job, descriptor, id, BTF_KIND_VAR, &module);
	struct per_cpu_variable variable;

	if (name && kernel && per_cpu_variable_find(kernel, name, &variable))
		return variable.address;
	name = name ?: type_name(job, descriptor, id, BTF_KIND_FUNC, &module);
	return name && kernel ? symbol_address(kernel, name) : 0;
}

static int find_function(const struct loading *job, enum point_kind kind, struct point *out)
{
	const struct kernel *kernel = estate_kernel(job->estate);
	const char *module,
		*name = type_name(job, (int)job->attributes->attach_btf_obj_fd,
				  job->attributes->attach_btf_id, BTF_KIND_FUNC, &module);
	char both[PROBE_NAME_SIZE];

	if (name)
		snprintf(both, sizeof(both), "%s:%s", module, name);
	if (!name || !kernel || point_of_function(kernel, kind, both, out))
		return error_of(ERROR_NOT_FOUND, "the guest has no such function");
	return 0;
}

static int find_tracepoint(const struct loading *job, struct point *out)
{
	const char *module,
		*name = type_name(job, (int)job->attributes->attach_btf_obj_fd,
				  job->attributes->attach_btf_id, BTF_KIND_TYPEDEF, &module);

	name = name ? text_behind(name, "btf_trace_") : NULL;
	if (!name || point_of_tracepoint(name, out))
		return error_of(ERROR_NOT_FOUND, "the guest has no such tracepoint");
	return 0;
}

static int find_point(const struct loading *job, struct point *out)
{
	const union bpf_attr *attributes = job->attributes;
	uint32_t how = attributes->expected_attach_type;

	switch (attributes->prog_type) {
	case BPF_PROG_TYPE_KPROBE:
	case BPF_PROG_TYPE_TRACEPOINT:
	case BPF_PROG_TYPE_PERF_EVENT:
	case BPF_PROG_TYPE_RAW_TRACEPOINT:
		return 0;
	case BPF_PROG_TYPE_TRACING:
		if (how == BPF_TRACE_FENTRY || how == BPF_TRACE_FEXIT)
			return find_function(
				job, how == BPF_TRACE_FEXIT ? POINT_FEXIT : POINT_FENTRY, out);
		if (how == BPF_TRACE_RAW_TP)
			return find_tracepoint(job, out);
		return error_of(ERROR_UNSUPPORTED, "%s programs are not supported",
				how == BPF_TRACE_ITER		? "iterator" :
				libbpf_bpf_attach_type_str(how) ?:
								  "such");
	default:
		/* libbpf makes its trials with these. */
		if (attributes->prog_type == BPF_PROG_TYPE_SOCKET_FILTER &&
		    attributes->insn_cnt <= TRIAL_SIZE)
			return 0;
		return error_of(ERROR_UNSUPPORTED,
				"%s programs are not supported: only those that trace are",
				libbpf_bpf_prog_type_str(attributes->prog_type) ?: "such");
	}
}

/* False only if the next call follows without a jump, and without a look at this one's result. */
static bool uses_result(const struct bpf_insn *at, const struct bpf_insn *end)
{
	for (at++; at < end; at++) {
		unsigned int class = BPF_CLASS(at->code);
		bool from_register = class == BPF_LDX || class == BPF_STX ||
				     (class != BPF_LD && BPF_SRC(at->code) == BPF_X);

		if (class == BPF_JMP || class == BPF_JMP32)
			return BPF_OP(at->code) != BPF_CALL;
		if ((from_register && !at->src_reg) || (at->code && !at->dst_reg))
			break;
	}
	return true;
}

/* The words of a refusal are those that tools look for in a verifier's log. */
static int survey(const struct bpf_insn *instructions, size_t count, struct loaded *out)
{
	for (const struct bpf_insn *at = instructions; at < instructions + count; at++) {
		if (at->code != (BPF_JMP | BPF_CALL) || at->src_reg)
			continue;
		if (count <= TRIAL_SIZE && !helper_of_guest(at->imm))
			return error_context("invalid func unknown#%d", at->imm);
		out->asks_for_task |= helper_asks_for_task(at->imm);
		out->overrides |= at->imm == BPF_FUNC_override_return;
		if (at->imm != BPF_FUNC_get_stackid && at->imm != BPF_FUNC_get_stack)
			continue;
		out->stack_calls++;
		out->checks_stacks |= uses_result(at, instructions + count);
	}
	out->is_empty = count <= 2 && instructions->code != (BPF_JMP | BPF_CALL);
	return 0;
}

/* Returns 0 or a negative errno, with the error set. */
static int load(struct loading *job, const struct bpf_insn *instructions, struct loaded *out)
{
	const struct program_names names = { job, map_named, address_named, kfunc_named };
	size_t count = job->attributes->insn_cnt;

	out->type = job->attributes->prog_type;
	memcpy(out->name, job->attributes->prog_name, sizeof(out->name) - 1);
	if (find_point(job, &out->point) || survey(instructions, count, out))
		return -EINVAL;
	return program_load(instructions, count, &names, &out->program);
}

static void write_log(const struct loading *job, const char *text)
{
	const union bpf_attr *attributes = job->attributes;
	char log[1024];
	size_t size = MIN(sizeof(log), attributes->log_size);

	if (!attributes->log_buf || !size)
		return;
	snprintf(log, size, "%s%s", text, text[0] ? "\n" : "");
	caller_write(job->caller, attributes->log_buf, log, strlen(log) + 1);
}

int64_t calls_load_program(struct estate *estate, struct caller *caller,
			   const union bpf_attr *attributes)
{
	struct loading job = { estate, caller, attributes };
	size_t count = attributes->insn_cnt;

	if (!count || count > MOST_INSTRUCTIONS)
		return -E2BIG;

	AUTO_FREE struct bpf_insn *instructions = allocate(count, sizeof(*instructions));
	AUTO_FREE struct loaded *loaded = allocate(1, sizeof(*loaded));

	if (!instructions || !loaded)
		return -ENOMEM;

	int result =
		caller_read(caller, attributes->insns, instructions, count * sizeof(*instructions));

	if (result)
		return result;
	result = load(&job, instructions, loaded);
	if (result && count > TRIAL_SIZE && error_kind() != ERROR_NOT_FOUND)
		estate_refuse(estate, "the program '%s': %s", loaded->name, error_text());
	write_log(&job, result ? error_text() : "");
	if (result)
		return result;

	const struct object object = { OBJECT_PROGRAM, .loaded = loaded_hold(loaded) };

	loaded = NULL;
	return objects_give(&estate->objects, object, caller);
}
