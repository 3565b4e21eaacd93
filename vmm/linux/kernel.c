/* Finds a kernel, and puts its parts together, each on those before it. */
#include "vmm/linux/kernel.h"

#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/linux/btf.h"
#include "vmm/linux/btf_check.h"
#include "vmm/linux/context.h"
#include "vmm/linux/core_types.h"
#include "vmm/linux/debug_parts.h"
#include "vmm/linux/exports.h"
#include "vmm/linux/generated.h"
#include "vmm/linux/kconfig.h"
#include "vmm/linux/locate.h"
#include "vmm/linux/modules.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/printk.h"
#include "vmm/linux/recover.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/task_fields.h"
#include "vmm/linux/types.h"
#include "vmm/linux/unwind_orc.h"
#include "vmm/linux/unwinder.h"
#include "vmm/linux/vcpu.h"

#define STACK_END_MAGIC 0x57ac6e9d
#define MOST_GLANCES 5
#define UTS_FIELD_SIZE 65UL
#define UTS_MAX_OFFSET 128

const char *kernel_release(const struct kernel *kernel)
{
	return kernel->release;
}

bool kernel_has_types(const struct kernel *kernel)
{
	return kernel->types.core && !kernel->types.is_empty;
}

void kernel_set_lock(struct kernel *kernel, struct lock *lock)
{
	kernel->lock = lock;
}

/* Without types, so that a message about wrong ones can name the release. */
static void release_read(struct kernel *kernel)
{
	char bytes[UTS_MAX_OFFSET + 3 * UTS_FIELD_SIZE] = { 0 };
	const char *system = NULL;

	if (!kernel_read(kernel, core_symbol(kernel, "init_uts_ns"), bytes, sizeof(bytes) - 1))
		system = memmem(bytes, UTS_MAX_OFFSET, "Linux", sizeof("Linux"));
	snprintf(kernel->release, sizeof(kernel->release), "%.64s",
		 system ? system + 2 * UTS_FIELD_SIZE : "unknown");
}

int kernel_settle(struct kernel *kernel)
{
	struct page_tables tables;

	if (kernel->space.state == SPACE_SETTLED)
		return 0;
	if (space_own_tables(&kernel->space, &tables))
		return -1;
	if (!tables_map_image(&kernel->space, &tables, kernel->space.text.start))
		return error_of(ERROR_BUSY, "the guest kernel has not set up its page tables yet");
	kernel_change_begin(kernel);
	kernel->space.tables = tables;
	kernel->space.state = SPACE_SETTLED;
	identity_remember(kernel);
	kernel_change_end(kernel);
	return kernel->types_file ? types_file_check_settled(kernel->types_file, kernel) : 0;
}

/*
 * start_kernel() begins by marking the end of its stack. Before that, an older arm64 kernel may
 * still move to other addresses, and x86 has not cleared its variables.
 */
static bool has_started(const struct kernel *kernel)
{
	gva_t stack = kernel_has_types(kernel) ?
			      field_read(kernel, kernel->task->init_task, kernel->task->stack) :
			      core_symbol(kernel, "init_stack");

	return kernel_number(kernel, stack, 8) == STACK_END_MAGIC;
}

/* Without a symbol for the top table, init_mm leads to it, once the task's fields are known. */
static void name_own_tables(struct kernel *kernel)
{
	struct space *space = &kernel->space;
	gva_t init_mm = core_symbol(kernel, "init_mm");

	space->own_root =
		core_symbol(kernel, "init_top_pgt") ?: core_symbol(kernel, "swapper_pg_dir");
	if (init_mm && kernel->task)
		space->own_root_pointer = init_mm + kernel->task->pgd.offset;
}

static int load_symbols_and_types(struct kernel *kernel)
{
	bool lists_data = kernel->symbols.lists_data;

	if (!lists_data && exports_read(&kernel->space, &kernel->symbols))
		return -1;
	name_own_tables(kernel);
	release_read(kernel);
	if (core_types_load(kernel))
		return -1;
	if (!kernel_has_types(kernel))
		return (kernel->task = allocate(1, sizeof(*kernel->task))) ? 0 : -1;
	if (!(kernel->task = task_fields_find(kernel)) || (!lists_data && recover_init_mm(kernel)))
		return -1;
	name_own_tables(kernel);
	return lists_data ? 0 : recover_variables(kernel);
}

static int kernel_load(struct kernel *kernel)
{
	struct page_tables tables;

	if (load_symbols_and_types(kernel) || !(kernel->modules = modules_create()) ||
	    !(kernel->generated = generated_create()))
		return -1;
	if (kernel_has_types(kernel) &&
	    (!(kernel->frames = frame_layout_find(kernel)) || orc_find(kernel, &kernel->orc)))
		return -1;
	kernel->task->stack_size = task_stack_size(kernel);
	if (identity_is_readable(kernel))
		return kernel_settle(kernel);
	if (!has_started(kernel))
		return error_of(ERROR_NOT_FOUND, "the guest kernel has only begun to boot");
	return space_own_tables(&kernel->space, &tables);
}

static int registers_read(struct machine *machine, unsigned int count, struct vcpu_registers *out)
{
	int result = 0;

	if (machine_pause(machine))
		return -1;
	for (unsigned int cpu = 0; cpu < MIN(count, machine->cpus) && !result; cpu++)
		result = machine_registers(machine, cpu, &out[cpu]);
	return machine_resume(machine) ? -1 : result;
}

/* Tables that no vCPU uses may be those of a kernel that is long gone. */
static int check_alive(const struct kernel *kernel, const struct vcpu_registers *leads,
		       size_t count)
{
	bool nested = false;

	for (size_t i = 0; i < count; i++) {
		if (vcpu_maps_image(kernel, &leads[i]))
			return 0;
		nested |= leads[i].nesting != NESTING_NONE;
	}
	if (!nested || kernel_runs_a_guest(kernel))
		return 0;
	return error_of(ERROR_NOT_FOUND,
			"the only Linux kernel in the guest's memory no longer runs");
}

static int take_aids(struct kernel *kernel, const struct kernel_aids *aids)
{
	if (aids)
		kernel->aids = *aids;
	if (kernel->aids.debuginfo && !(kernel->debug = debug_parts_create(kernel->aids.debuginfo)))
		return -1;
	return 0;
}

static int find_symbols(struct kernel *kernel, const struct vcpu_registers *leads, size_t count)
{
	int result = locate_kernel(&kernel->space, &kernel->symbols, leads, count);

	return result == LOCATE_NO_SYMBOLS ? kconfig_fail_unseen(kernel, kernel->aids.needs) :
					     result;
}

/*
 * Now, what may be refused or may take long, and what may miss pages of a dump. Other debuginfo is
 * looked for when it is of use.
 */
static int seek_debuginfo(const struct kernel *kernel)
{
	const struct kernel_aids *aids = &kernel->aids;

	if (!aids->debuginfo || (!aids->wants_lines && !debug_search_is_guided(aids->debuginfo) &&
				 !kernel_machine(kernel)->dump))
		return 0;
	if (debug_parts_seek(kernel, aids->wants_lines))
		return -1;
	if (aids->wants_lines)
		debug_parts_core(kernel);
	return 0;
}

/* Looks for the kernel through the first `count` of `leads`. */
static struct kernel *open_through(struct machine *machine, const struct vcpu_registers *all,
				   const struct vcpu_registers *leads, size_t count,
				   const struct kernel_aids *aids)
{
	struct kernel *kernel = allocate(1, sizeof(*kernel));

	if (!kernel)
		return NULL;
	kernel->space.machine = machine;
	if (take_aids(kernel, aids) || find_symbols(kernel, leads, count) ||
	    !(kernel->identity = identity_create()) || kernel_load(kernel) ||
	    check_alive(kernel, leads, count) || seek_debuginfo(kernel)) {
		kernel_close(kernel);
		return NULL;
	}
	identity_note_vcpus(kernel, all);
	return kernel;
}

/* After a crash or kexec, one vCPU may run the next kernel while the others stay in the last. */
static struct kernel *successor_open(const struct kernel *kernel,
				     const struct vcpu_registers *registers,
				     const struct kernel_aids *aids)
{
	struct machine *machine = kernel->space.machine;
	AUTO_FREE struct vcpu_registers *leads = allocate(EXO_MAX_CPUS, sizeof(*leads));
	size_t count = 0;

	for (unsigned int cpu = 0; leads && cpu < machine->cpus; cpu++) {
		if (!vcpu_maps_image(kernel, &registers[cpu]))
			leads[count++] = registers[cpu];
	}
	if (!count || !kernel_has_ended(kernel))
		return NULL;
	return open_through(machine, registers, leads, count, aids);
}

static struct kernel *newest_of(struct kernel *kernel, const struct vcpu_registers *registers,
				const struct kernel_aids *aids)
{
	struct kernel *successor = kernel ? successor_open(kernel, registers, aids) : NULL;

	if (!successor)
		return kernel;
	kernel_close(kernel);
	return successor;
}

static struct kernel *open_newest(struct machine *machine, const struct vcpu_registers *registers,
				  const struct kernel_aids *aids)
{
	return newest_of(open_through(machine, registers, registers, machine->cpus, aids),
			 registers, aids);
}

/* A glance may have missed the vCPU that runs the next kernel. */
static bool may_have_successor(const struct kernel *kernel, const struct vcpu_registers *registers)
{
	for (unsigned int cpu = 0; cpu < kernel->space.machine->cpus; cpu++) {
		if (!vcpu_maps_image(kernel, &registers[cpu]))
			return kernel_has_ended(kernel);
	}
	return false;
}

static struct kernel *open_through_all(struct machine *machine, struct vcpu_registers *registers,
				       const struct kernel_aids *aids)
{
	return registers_read(machine, EXO_MAX_CPUS, registers) ?
		       NULL :
		       open_newest(machine, registers, aids);
}

static int online_registers_read(const struct kernel *kernel, struct vcpu_registers *out)
{
	struct machine *machine = kernel->space.machine;
	bool failed = false;

	if (machine_pause(machine))
		return -1;
	for (unsigned int cpu = 0; cpu < machine->cpus && !failed; cpu++)
		failed = vcpu_ask(kernel, cpu, &out[cpu]) == VCPU_FAILED;
	return machine_resume(machine) || failed ? -1 : 0;
}

/* The first vCPU leads to the kernel, which knows whether the others may be asked. */
static struct kernel *open_through_first(struct machine *machine, struct vcpu_registers *registers,
					 const struct kernel_aids *aids)
{
	if (registers_read(machine, 1, registers))
		return NULL;

	struct kernel *kernel = open_through(machine, registers, registers, 1, aids);

	if (!kernel && registers->nesting != NESTING_NONE)
		return open_through_all(machine, registers, aids);
	if (!kernel || online_registers_read(kernel, registers)) {
		kernel_close(kernel);
		return NULL;
	}
	identity_note_vcpus(kernel, registers);
	return newest_of(kernel, registers, aids);
}

struct kernel *kernel_open(struct machine *machine, const struct kernel_aids *aids)
{
	AUTO_FREE struct vcpu_registers *registers = allocate(EXO_MAX_CPUS, sizeof(*registers));
	unsigned int count = machine->loses_inits ? 1 : EXO_MAX_CPUS;

	if (!registers)
		return NULL;
	/* A vCPU may be seen in a module, or with the page tables of a process that then ends. */
	for (int i = 0; i < MOST_GLANCES && !machine_glance(machine, count, registers); i++) {
		struct kernel *kernel = open_newest(machine, registers, aids);

		if (kernel ? !may_have_successor(kernel, registers) :
			     error_kind() != ERROR_NOT_FOUND)
			return kernel;
		/* The kernel has ended, or a nested guest hides it from the first vCPU. */
		if (kernel || registers->nesting != NESTING_NONE)
			count = EXO_MAX_CPUS;
		kernel_close(kernel);
	}
	return machine->loses_inits ? open_through_first(machine, registers, aids) :
				      open_through_all(machine, registers, aids);
}

struct kernel *kernel_open_through(struct machine *machine, const struct vcpu_registers *lead,
				   const struct kernel_aids *aids)
{
	AUTO_FREE struct vcpu_registers *registers = allocate(EXO_MAX_CPUS, sizeof(*registers));

	if (!registers || registers_read(machine, EXO_MAX_CPUS, registers))
		return NULL;
	return open_through(machine, registers, lead, 1, aids);
}

struct kernel *printk_lean_kernel(const struct kernel *kernel)
{
	struct kernel *copy = allocate(1, sizeof(*copy));

	if (!copy || !(copy->log = printk_layout_find(kernel))) {
		free(copy);
		return NULL;
	}
	copy->space = kernel->space;
	memcpy(copy->release, kernel->release, sizeof(copy->release));
	return copy;
}

void kernel_close(struct kernel *kernel)
{
	if (!kernel)
		return;
	free(kernel->log);
	orc_free(kernel->orc);
	frame_layout_free(kernel->frames);
	generated_destroy(kernel->generated);
	for (size_t i = 0; i < kernel->unknown_prototypes.count; i++)
		free(kernel->unknown_prototypes.items[i]);
	free((void *)kernel->unknown_prototypes.items);
	modules_destroy(kernel->modules);
	debug_parts_destroy(kernel->debug);
	identity_destroy(kernel->identity);
	free(kernel->task);
	types_file_close(kernel->types_file);
	types_free(kernel->types.core);
	symbol_set_free(&kernel->symbols);
	free(kernel);
}
