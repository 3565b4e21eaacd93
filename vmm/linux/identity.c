#include "vmm/linux/identity.h"

#include "vmm/linux/context.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/task_fields.h"
#include "vmm/linux/tasks.h"
#include "vmm/linux/types.h"
#include "vmm/linux/vcpu.h"

/* Of kthreadd. It tells two boots of one image apart, even at the same addresses. */
struct fingerprint {
	gva_t task; /* 0 if unknown */
	uint64_t start_time;
	uint64_t canary;
};

struct identity {
	struct fingerprint fingerprint;
	struct vcpu_registers first_registers[EXO_MAX_CPUS]; /* zero for a vCPU that came later */
};

struct identity *identity_create(void)
{
	return allocate(1, sizeof(struct identity));
}

void identity_destroy(struct identity *identity)
{
	free(identity);
}

void identity_note_vcpus(struct kernel *kernel, const struct vcpu_registers *registers)
{
	memcpy(kernel->identity->first_registers, registers,
	       kernel->space.machine->cpus * sizeof(*registers));
}

/* kthreadd is the second task to be made, and never ends. False before it is there. */
static bool fingerprint_read(const struct kernel *kernel, struct fingerprint *out)
{
	gva_t head = kernel->task->init_task + kernel->task->tasks.offset;
	gva_t second = kernel_number(kernel, kernel_number(kernel, head, 8), 8);

	if (!kernel->task->tasks.size || !second || second == head)
		return false;
	out->task = second - kernel->task->tasks.offset;
	out->start_time = field_read(kernel, out->task, kernel->task->start_time);
	out->canary = field_read(kernel, out->task, kernel->task->canary);
	return true;
}

bool identity_is_readable(const struct kernel *kernel)
{
	return fingerprint_read(kernel, &(struct fingerprint){ 0 });
}

void identity_remember(struct kernel *kernel)
{
	fingerprint_read(kernel, &kernel->identity->fingerprint);
}

bool vcpu_maps_image(const struct kernel *kernel, const struct vcpu_registers *registers)
{
	struct page_tables candidates[PAGING_MAX_CANDIDATES];
	size_t count = kernel_arch(kernel)->paging->candidates(registers, candidates);
	struct machine_dump *dump = kernel_machine(kernel)->dump;
	uint64_t absent = dump ? dump->misses.absent : 0;
	bool maps = false;

	for (size_t i = 0; i < count && !maps; i++)
		maps = tables_map_image(&kernel->space, &candidates[i], kernel->space.text.start);
	/* A nested guest's tables lead anywhere, which is no fault of the dump's. */
	if (dump)
		dump->misses.absent = absent;
	return maps;
}

/* An x86-64 kernel that has booted since has put its own tables where this one's were. */
static bool is_where_guessed(const struct kernel *kernel)
{
	const struct arch_paging *paging = kernel_arch(kernel)->paging;
	struct page_tables tables;

	for (size_t i = 0; paging->guess && paging->guess(i, &tables); i++) {
		if (tables_map_image(&kernel->space, &tables, kernel->space.text.start))
			return true;
	}
	return !paging->guess;
}

/* A thread has a preempt notifier for as long as it has a vCPU loaded. */
bool kernel_runs_a_guest(const struct kernel *kernel)
{
	struct field notifier = field_find(kernel, "task_struct", "preempt_notifiers.first");
	int cpus = notifier.size && !kernel_has_ended(kernel) ? cpus_possible(kernel) : 0;

	for (int cpu = 0; cpu < cpus; cpu++) {
		gva_t task = task_of_cpu(kernel, cpu);

		if (task && field_read(kernel, task, notifier))
			return is_where_guessed(kernel);
	}
	return false;
}

bool vcpu_is_nested(const struct kernel *kernel, const struct vcpu_registers *registers)
{
	return registers->nesting == NESTING_CERTAIN ||
	       (registers->nesting == NESTING_POSSIBLE && !vcpu_maps_image(kernel, registers) &&
		!kernel_has_ended(kernel));
}

enum vote {
	VOTE_NONE, /* off, in firmware, or left where an earlier kernel or this one parked it */
	VOTE_OURS,
	VOTE_NESTED, /* in a guest of this kernel, if this kernel lives */
	VOTE_OTHER,
	VOTE_FAILED,
};

/* A vCPU that this kernel has taken offline stays in its code while a successor boots. */
static bool vcpu_is_offline(const struct kernel *kernel, const struct vcpu_registers *registers)
{
	gva_t task;

	return kernel->space.state != SPACE_EARLY && !registers->user &&
	       !task_of_vcpu(kernel, registers, &task) &&
	       cpu_is_offline(kernel, field_read(kernel, task, kernel->task->cpu));
}

static enum vote vcpu_vote(const struct kernel *kernel, unsigned int cpu)
{
	const struct vcpu_registers *first = &kernel->identity->first_registers[cpu];
	struct page_tables candidates[PAGING_MAX_CANDIDATES];
	struct vcpu_registers registers;

	if (vcpu_ask(kernel, cpu, &registers) == VCPU_FAILED)
		return VOTE_FAILED;
	if (vcpu_maps_image(kernel, &registers))
		return vcpu_is_offline(kernel, &registers) ? VOTE_NONE : VOTE_OURS;
	if (vcpu_is_nested(kernel, &registers))
		return VOTE_NESTED;
	/* The firmware is about to start the other vCPUs, so this vote must settle it. */
	if (registers.booting)
		return VOTE_OTHER;
	if (!kernel_arch(kernel)->paging->candidates(&registers, candidates) ||
	    !address_is_kernel(registers.pc) ||
	    (registers.pc == first->pc && registers.page_root == first->page_root))
		return VOTE_NONE;
	return VOTE_OTHER;
}

int kernel_is_running(const struct kernel *kernel)
{
	const struct fingerprint *known = &kernel->identity->fingerprint;
	struct fingerprint now;
	bool ours = false, nested = false;

	for (unsigned int cpu = 0; cpu < kernel->space.machine->cpus; cpu++) {
		enum vote vote = vcpu_vote(kernel, cpu);

		if (vote == VOTE_OTHER || vote == VOTE_FAILED)
			return vote == VOTE_OTHER ? 0 : -1;
		ours |= vote == VOTE_OURS;
		nested |= vote == VOTE_NESTED;
	}
	ours = ours || (nested && kernel_runs_a_guest(kernel));
	return ours && (!known->task ||
			(fingerprint_read(kernel, &now) && !memcmp(&now, known, sizeof(now))));
}
