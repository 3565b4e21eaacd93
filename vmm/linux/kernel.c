/* Opening a kernel, and telling whether the guest still runs it. */
#include "vmm/linux/internal.h"

#define STACK_END_MAGIC 0x57ac6e9d
#define MOST_GLANCES 5
#define UTS_FIELD_SIZE 65UL
#define UTS_MAX_OFFSET 128

struct machine *kernel_machine(const struct kernel *kernel)
{
	return kernel->machine;
}

const struct arch *kernel_arch(const struct kernel *kernel)
{
	return kernel->machine->arch;
}

const char *kernel_release(const struct kernel *kernel)
{
	return kernel->release;
}

uint64_t kernel_page_size(const struct kernel *kernel)
{
	return 1ULL << kernel->tables.page_shift;
}

void kernel_set_lock(struct kernel *kernel, struct lock *lock)
{
	kernel->lock = lock;
}

void kernel_change_begin(struct kernel *kernel)
{
	if (kernel->lock)
		lock_write(kernel->lock);
}

void kernel_change_end(struct kernel *kernel)
{
	if (kernel->lock)
		unlock_write(kernel->lock);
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

/* kthreadd is the second task to be made, and never ends. False before it is there. */
static bool identity_read(const struct kernel *kernel, struct boot_identity *out)
{
	gva_t head = kernel->init_task + kernel->task.tasks.offset;
	gva_t second = kernel_number(kernel, kernel_number(kernel, head, 8), 8);

	if (!second || second == head)
		return false;
	out->task = second - kernel->task.tasks.offset;
	out->start_time = field_read(kernel, out->task, kernel->task.start_time);
	out->canary = field_read(kernel, out->task, kernel->task.canary);
	return true;
}

int kernel_settle(struct kernel *kernel)
{
	struct page_tables tables;

	if (kernel->settled)
		return 0;
	if (tables_of_kernel(kernel, &tables))
		return -1;
	if (!tables_map_image(kernel, &tables, kernel->text.start))
		return error_of(ERROR_BUSY, "the guest kernel has not set up its page tables yet");
	kernel_change_begin(kernel);
	kernel->tables = tables;
	kernel->settled = true;
	if (!identity_read(kernel, &kernel->identity))
		kernel->identity = (struct boot_identity){ 0 };
	kernel_change_end(kernel);
	return kernel->types_file ? types_check_running(kernel) : 0;
}

/*
 * start_kernel() begins by marking the end of its stack. Before that, an older arm64 kernel may
 * still move to other addresses, and x86 has not cleared its variables.
 */
static bool has_started(const struct kernel *kernel)
{
	gva_t stack = field_read(kernel, kernel->init_task, kernel->task.stack);

	return kernel_number(kernel, stack, 8) == STACK_END_MAGIC;
}

static int kernel_load(struct kernel *kernel, const char *btf_path)
{
	struct boot_identity identity;
	struct page_tables tables;

	if (!kernel->lists_data && exports_read(kernel))
		return -1;
	kernel->init_task = core_symbol(kernel, "init_task");
	release_read(kernel);
	if (types_load_core(kernel, btf_path) || task_fields_find(kernel))
		return -1;
	if (!kernel->lists_data && variables_recover(kernel))
		return -1;
	kernel->stack_size = task_stack_size(kernel);
	unwind_prepare(kernel);
	if (identity_read(kernel, &identity))
		return kernel_settle(kernel);
	if (!has_started(kernel))
		return error_of(ERROR_NOT_FOUND, "the guest kernel has only begun to boot");
	return tables_of_kernel(kernel, &tables);
}

static int registers_read(struct machine *machine, struct vcpu_registers *out)
{
	int result = 0;

	if (machine_pause(machine))
		return -1;
	for (unsigned int cpu = 0; cpu < machine->cpus && !result; cpu++)
		result = machine_registers(machine, cpu, &out[cpu]);
	return machine_resume(machine) ? -1 : result;
}

static bool vcpu_maps_image(const struct kernel *kernel, const struct vcpu_registers *registers)
{
	struct page_tables candidates[PAGING_MAX_CANDIDATES];
	size_t count = kernel_arch(kernel)->paging->candidates(registers, candidates);

	for (size_t i = 0; i < count; i++) {
		if (tables_map_image(kernel, &candidates[i], kernel->text.start))
			return true;
	}
	return false;
}

/* Looks for the kernel through the first `count` of `leads`. */
static struct kernel *open_through(struct machine *machine, const struct vcpu_registers *all,
				   const struct vcpu_registers *leads, size_t count,
				   const char *btf_path)
{
	struct kernel *kernel = allocate(1, sizeof(*kernel));

	if (!kernel)
		return NULL;
	kernel->machine = machine;
	kernel->first_registers = allocate(EXO_MAX_CPUS, sizeof(*all));
	kernel->generated = generated_create();
	if (!kernel->first_registers || !kernel->generated || locate_kernel(kernel, leads, count) ||
	    kernel_load(kernel, btf_path)) {
		kernel_close(kernel);
		return NULL;
	}
	memcpy(kernel->first_registers, all, machine->cpus * sizeof(*all));
	return kernel;
}

static bool has_ended(const struct kernel *kernel)
{
	int64_t running;

	return kernel_number(kernel, core_symbol(kernel, "oops_in_progress"), 4) ||
	       (enumerator_find(kernel, "SYSTEM_RUNNING", &running, NULL) &&
		(int64_t)kernel_number(kernel, core_symbol(kernel, "system_state"), 4) > running);
}

/* After a crash or kexec, one vCPU may run the next kernel while the others stay in the last. */
static struct kernel *successor_open(const struct kernel *kernel, const char *btf_path)
{
	struct machine *machine = kernel->machine;
	AUTO_FREE struct vcpu_registers *leads = allocate(EXO_MAX_CPUS, sizeof(*leads));
	size_t count = 0;

	for (unsigned int cpu = 0; leads && cpu < machine->cpus; cpu++) {
		if (!vcpu_maps_image(kernel, &kernel->first_registers[cpu]))
			leads[count++] = kernel->first_registers[cpu];
	}
	if (!count || !has_ended(kernel))
		return NULL;
	return open_through(machine, kernel->first_registers, leads, count, btf_path);
}

static struct kernel *open_newest(struct machine *machine, const struct vcpu_registers *registers,
				  const char *btf_path)
{
	struct kernel *kernel =
		open_through(machine, registers, registers, machine->cpus, btf_path);
	struct kernel *successor = kernel ? successor_open(kernel, btf_path) : NULL;

	if (!successor)
		return kernel;
	kernel_close(kernel);
	return successor;
}

/* A glance may have missed the vCPU that runs the next kernel. */
static bool may_have_successor(const struct kernel *kernel)
{
	for (unsigned int cpu = 0; cpu < kernel->machine->cpus; cpu++) {
		if (!vcpu_maps_image(kernel, &kernel->first_registers[cpu]))
			return has_ended(kernel);
	}
	return false;
}

struct kernel *kernel_open(struct machine *machine, const char *btf_path)
{
	AUTO_FREE struct vcpu_registers *registers = allocate(EXO_MAX_CPUS, sizeof(*registers));

	if (!registers)
		return NULL;
	/* A vCPU may be seen in a module, or with the page tables of a process that then ends. */
	for (int i = 0; i < MOST_GLANCES && !machine_glance(machine, registers); i++) {
		struct kernel *kernel = open_newest(machine, registers, btf_path);

		if (kernel ? !may_have_successor(kernel) : error_kind() != ERROR_NOT_FOUND)
			return kernel;
		kernel_close(kernel);
	}
	return registers_read(machine, registers) ? NULL :
						    open_newest(machine, registers, btf_path);
}

void kernel_close(struct kernel *kernel)
{
	if (!kernel)
		return;
	for (size_t i = 0; i < kernel->probe_prototypes.count; i++)
		free(kernel->probe_prototypes.items[i]);
	free((void *)kernel->probe_prototypes.items);
	free(kernel->tracepoints.items);
	free(kernel->orc.core.copy);
	free(kernel->hidden_returns.items);
	module_list_free(&kernel->modules);
	generated_destroy(kernel->generated);
	for (size_t i = 0; i < kernel->module_types.count; i++)
		types_free(kernel->module_types.items[i]);
	free((void *)kernel->module_types.items);
	free(kernel->unknown_prototype);
	types_free(kernel->types);
	free(kernel->types_file);
	name_pool_free(&kernel->names);
	symbol_table_free(&kernel->unlisted);
	symbol_table_free(&kernel->symbols);
	free(kernel->first_registers);
	free(kernel->log);
	free(kernel);
}

enum vote {
	VOTE_NONE, /* off, in firmware, or left where an earlier kernel or this one parked it */
	VOTE_OURS,
	VOTE_OTHER,
	VOTE_FAILED,
};

/* A vCPU that this kernel has taken offline stays in its code while a successor boots. */
static bool vcpu_is_offline(const struct kernel *kernel, const struct vcpu_registers *registers)
{
	gva_t mask = core_symbol(kernel, "__cpu_online_mask");
	uint8_t bits;
	gva_t task;

	if (!kernel->settled || !mask || registers->user || task_of_vcpu(kernel, registers, &task))
		return false;

	uint64_t cpu = field_read(kernel, task, kernel->task.cpu);

	return !kernel_read(kernel, mask + cpu / 8, &bits, 1) && !(bits >> cpu % 8 & 1);
}

static enum vote vcpu_vote(const struct kernel *kernel, unsigned int cpu)
{
	const struct vcpu_registers *first = &kernel->first_registers[cpu];
	struct page_tables candidates[PAGING_MAX_CANDIDATES];
	struct vcpu_registers registers;

	if (machine_registers(kernel->machine, cpu, &registers))
		return VOTE_FAILED;
	if (vcpu_maps_image(kernel, &registers))
		return vcpu_is_offline(kernel, &registers) ? VOTE_NONE : VOTE_OURS;
	if (!kernel_arch(kernel)->paging->candidates(&registers, candidates) ||
	    !address_is_kernel(registers.pc) ||
	    (registers.pc == first->pc && registers.page_root == first->page_root))
		return VOTE_NONE;
	return VOTE_OTHER;
}

int kernel_is_running(const struct kernel *kernel)
{
	struct boot_identity identity;
	bool ours = false;

	for (unsigned int cpu = 0; cpu < kernel->machine->cpus; cpu++) {
		enum vote vote = vcpu_vote(kernel, cpu);

		if (vote == VOTE_OTHER || vote == VOTE_FAILED)
			return vote == VOTE_OTHER ? 0 : -1;
		ours |= vote == VOTE_OURS;
	}
	return ours && (!kernel->identity.task ||
			(identity_read(kernel, &identity) &&
			 !memcmp(&identity, &kernel->identity, sizeof(identity))));
}
