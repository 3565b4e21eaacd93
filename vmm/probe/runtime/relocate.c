#include "vmm/probe/runtime/relocate.h"

#include "arch/callsite.h"
#include "vmm/base/error.h"
#include "vmm/linux/settings.h"
#include "vmm/linux/types.h"
#include "vmm/linux/unwind.h"
#include "vmm/probe/runtime/memory.h"

/* The functions with which the guest restores our sites when we are gone. */
static int find_pokers(const struct runtime *runtime, struct exo_runtime *header)
{
	switch (runtime->machine->arch->id) {
	case ARCH_ARM64:
		header->poke_text = runtime_needs(runtime, "aarch64_insn_patch_text_nosync", NULL);
		header->poke_literal =
			runtime->literals ?
				runtime_needs(runtime, "aarch64_insn_write_literal_u64", NULL) :
				header->poke_text;
		return header->poke_text && header->poke_literal ? 0 : -1;
	case ARCH_RISCV64:
		header->poke_text = runtime_needs(runtime, "patch_insn_write", "patch_text_nosync");
		header->poke_literal = header->poke_text;
		return header->poke_text ? 0 : -1;
	default:
		header->poke_text =
			runtime_needs(runtime, "text_poke_queue", "smp_text_poke_batch_add");
		header->poke_finish =
			runtime_needs(runtime, "text_poke_finish", "smp_text_poke_batch_finish");
		return header->poke_text && header->poke_finish ? 0 : -1;
	}
}

static int find_functions(struct runtime *runtime, struct exo_runtime *header)
{
	if (detour_find(runtime, EXO_DETOUR_UPDATE) || detour_find(runtime, EXO_DETOUR_TICK))
		return -1;
	header->update = runtime_needs(runtime, "ftrace_modify_all_code", NULL);
	header->clock = runtime_needs(runtime, "ktime_get_mono_fast_ns", NULL);
	header->msleep = runtime_needs(runtime, "msleep", NULL);
	header->ftrace_location = runtime_needs(runtime, "ftrace_location", NULL);
	if (!header->update || !header->clock || !header->msleep || !header->ftrace_location)
		return -1;
	return find_pokers(runtime, header);
}

static void find_fields(const struct task_layout *layout, uint64_t *fields)
{
	fields[EXO_FIELD_CURRENT] = layout->current;
	fields[EXO_FIELD_CPU] = layout->cpu;
	fields[EXO_FIELD_PREEMPT] = layout->preempt_count;
	fields[EXO_FIELD_TID] = layout->tid;
	fields[EXO_FIELD_PID] = layout->pid;
	fields[EXO_FIELD_COMM] = layout->comm;
	fields[EXO_FIELD_STACK] = layout->stack;
}

static int fix(const struct runtime *runtime, const struct exo_fixup *fixup, uint8_t *image)
{
	const uint64_t *fields = ((const struct exo_runtime *)image)->fields;

	/* Until the image has its place, there is nothing to relocate a branch against. */
	if (fixup_is_branch(fixup))
		return runtime->image ?
			       branch_relocate(&runtime->guards, fixup, image, runtime->image) :
			       0;
	if (runtime->machine->arch->callsites->fix(image + fixup->offset,
						   fields[fixup->field] + fixup->addend))
		return 0;
	return error_of(
		ERROR_UNSUPPORTED,
		"this kernel keeps the running task's context out of the trampolines' reach");
}

struct exo_runtime *runtime_relocate_image(struct runtime *runtime)
{
	const struct guest_image *built = &runtime->code.runtime;
	uint8_t *image = allocate(1, built->size);
	struct exo_runtime *header = (struct exo_runtime *)image;
	int result;

	if (!image)
		return NULL;
	memcpy(image, built->bytes, built->size);
	find_fields(&runtime->layout, header->fields);
	unwind_describe_orc(runtime->kernel, &header->orc);
	result = find_functions(runtime, header);
	for (size_t at = header->fixups; !result && at < header->fixups_end;
	     at += sizeof(struct exo_fixup))
		result = fix(runtime, (const struct exo_fixup *)(image + at), image);
	if (result)
		free(image);
	return result ? NULL : header;
}

static int check_build(const struct runtime *runtime)
{
	if (runtime_function(runtime, "report_cfi_failure", "__cfi_check", NULL))
		return error_of(ERROR_UNSUPPORTED,
				"this kernel checks its indirect calls (CONFIG_CFI), "
				"so it would stop at the tracer's code");
	if (runtime->machine->arch->id == ARCH_RISCV64 && settings_built_by_clang(runtime->kernel))
		return error_of(ERROR_UNSUPPORTED,
				"clang passes arguments of riscv64 kernel functions in registers "
				"that the trampolines use; build the kernel with GCC");
	if (runtime->machine->arch->id == ARCH_ARM64 && runtime_function(runtime, "_mcount", NULL))
		return error_of(
			ERROR_UNSUPPORTED,
			"this kernel's functions call _mcount; tracing needs patchable function "
			"entries (CONFIG_DYNAMIC_FTRACE_WITH_ARGS or _WITH_REGS)");
	return 0;
}

static int check_literals(struct runtime *runtime)
{
	struct member direct;

	runtime->ops_stride = sizeof(struct exo_ops);
	runtime->literals = runtime_function(runtime, "ftrace_ops_nop_func", NULL);
	if (!runtime->literals ||
	    struct_member(runtime->kernel, "ftrace_ops", "direct_call", &direct))
		return 0;
	if (direct.offset < sizeof(struct exo_ops) || direct.offset % sizeof(gva_t) ||
	    direct.offset >= RUNTIME_MAX_STRIDE)
		return error_of(ERROR_UNSUPPORTED,
				"this kernel's struct ftrace_ops is not as expected");
	runtime->direct_call = direct.offset;
	while (runtime->ops_stride <= direct.offset)
		runtime->ops_stride *= 2;
	return 0;
}

int runtime_check(struct runtime *runtime, gva_t sample_site, gva_t sample_function)
{
	const struct task_layout *layout = &runtime->layout;
	const struct arch *arch = runtime->machine->arch;
	int cpus = cpus_possible(runtime->kernel);
	struct callsite site;

	if (cpus < 0 || check_build(runtime) || check_literals(runtime) ||
	    branch_guards_find(runtime->kernel, &runtime->guards) || memory_check_kernel(runtime))
		return -1;
	if (cpus < 1 || cpus > EXO_MAX_CPUS)
		return error_of(ERROR_UNSUPPORTED, "the guest may have %d CPUs; the limit is %d",
				cpus, EXO_MAX_CPUS);
	if (!arch->callsites->locate(sample_function, sample_site, runtime->literals, &site) ||
	    (site.only_reaches_ftrace && !runtime->direct_call))
		return error_of(ERROR_UNSUPPORTED,
				"this kernel's ftrace callsites are in no known form");
	runtime->cpus = cpus;
	runtime->knows_frames = unwind_knows_frames(runtime->kernel);
	runtime->skip_landing_pads = arch->id == ARCH_ARM64 && sample_site - sample_function == 4;
	runtime->fused_records = layout->pid == layout->tid + sizeof(int32_t) &&
				 (arch->id != ARCH_RISCV64 || layout->comm % sizeof(uint64_t) == 0);

	AUTO_FREE struct exo_runtime *image = runtime_relocate_image(runtime);

	return image ? 0 : -1;
}
