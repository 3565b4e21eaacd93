#include "vmm/linux/dumped.h"

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/linux/context.h"
#include "vmm/linux/dumped_cpus.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/root_search.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/symbols.h"

#define MOST_ROOTS 64

/* How well a kernel fits the vCPUs. */
enum fit {
	FIT_NO_KERNEL,
	FIT_UNUSED,
	FIT_CODE, /* without KASLR, any boot of it would */
	FIT_ENDED, /* some vCPUs are still in it, and others may run its successor */
	FIT_CERTAIN,
};

struct candidate {
	struct kernel *kernel;
	gpa_t image;
	enum fit fit;
	struct dump_misses misses; /* while it was opened */
};

struct choice {
	struct candidate best;
	bool has_rival;
	/* Of the first image that none of its roots has opened. */
	struct saved_error failure;
	gpa_t failed_image;
};

static int fail_as_truncated(void)
{
	return error_set("the dump has lost too much of its kernel to be read");
}

/* A part that is missing would be blamed on the kernel's configuration. */
static struct kernel *explained(const struct machine *machine, struct kernel *kernel)
{
	if (!kernel && machine->dump->truncated && machine->dump->misses.lost)
		fail_as_truncated();
	return kernel;
}

/* The tables that it has booted with lie in its image too, and may have another depth. */
static bool is_own_root(const struct kernel *kernel, const struct root_found *root)
{
	struct page_tables own;

	return !space_own_tables(&kernel->space, &own) && own.root.value == root->tables.root.value;
}

/* The physical addresses that hold its crash kernel; none, unless one is loaded. */
static struct range crash_area(const struct kernel *kernel)
{
	gva_t resource = core_symbol(kernel, "crashk_res");
	uint64_t first = kernel_number(kernel, resource, 8);

	if (!resource || !kernel_number(kernel, core_symbol(kernel, "kexec_crash_image"), 8))
		return (struct range){ 0 };
	return (struct range){ first, kernel_number(kernel, resource + 8, 8) + 1 - first };
}

static enum fit fit_of(const struct kernel *kernel, bool hinted)
{
	struct dumped_votes votes;

	/* The kernel wrote these notes itself, when it crashed. */
	if (hinted && kernel_machine(kernel)->dump->has_tids)
		return FIT_CERTAIN;
	if (dumped_cpus_vote(kernel, &votes))
		return FIT_UNUSED;
	if (!votes.certain)
		return votes.likely ? FIT_CODE : FIT_UNUSED;

	/* Without KASLR, the vCPU of its crash kernel may seem to be its own. */
	bool may_have_successor = votes.likely + votes.foreign || crash_area(kernel).size;

	return may_have_successor && kernel_has_ended(kernel) ? FIT_ENDED : FIT_CERTAIN;
}

static struct candidate candidate_open(struct machine *machine, const struct root_found *root,
				       const struct kernel_aids *aids)
{
	struct vcpu_registers lead = { .pc = root->code };
	struct candidate out = { .image = root->image };

	machine->arch->paging->activate(&root->tables, &lead);
	machine->dump->misses = (struct dump_misses){ 0 };
	out.kernel = explained(machine, kernel_open_through(machine, &lead, aids));
	out.misses = machine->dump->misses;
	if (out.kernel && is_own_root(out.kernel, root))
		out.fit = fit_of(out.kernel, root->hinted);
	return out;
}

static void note_failure(struct choice *choice, gpa_t image)
{
	if (error_kind() == ERROR_NOT_FOUND || choice->failure.text ||
	    image.value == choice->best.image.value)
		return;
	choice->failure = error_save();
	choice->failed_image = image;
}

/* The many vCPUs that a crash has parked must not outvote the one that runs. */
static bool has_taken_over(const struct candidate *next, const struct candidate *last)
{
	return next->fit != FIT_NO_KERNEL && last->fit == FIT_ENDED &&
	       range_has(crash_area(last->kernel), next->image.value);
}

static void consider(struct choice *choice, struct candidate candidate)
{
	if (!candidate.kernel)
		note_failure(choice, candidate.image);
	if (has_taken_over(&candidate, &choice->best))
		choice->best.fit = FIT_NO_KERNEL;
	else if (has_taken_over(&choice->best, &candidate))
		candidate.fit = FIT_NO_KERNEL;
	if (candidate.fit <= choice->best.fit) {
		choice->has_rival |=
			candidate.fit != FIT_NO_KERNEL && candidate.fit == choice->best.fit;
		kernel_close(candidate.kernel);
		return;
	}
	if (candidate.image.value == choice->failed_image.value)
		error_discard(&choice->failure);
	kernel_close(choice->best.kernel);
	choice->best = candidate;
	choice->has_rival = false;
}

static int choice_check(const struct choice *choice, const struct machine_dump *dump)
{
	/* The kernel that could not be read may be the one that ran. */
	if (choice->failure.text && choice->best.fit < FIT_ENDED)
		return error_restore(&choice->failure);
	if (dump->truncated && choice->best.fit < FIT_CODE)
		return fail_as_truncated();
	if (!choice->best.kernel)
		return error_set(
			"the dump has no Linux kernel: its guest was still in its firmware or boot loader, is not a 64-bit Linux, or that memory is missing");
	if (choice->has_rival)
		return error_set(
			"the dump has several Linux kernels, and its registers do not tell which one ran last");
	if (choice->best.fit == FIT_UNUSED)
		log_line("no vCPU was running the dump's Linux %s: it may be from an earlier boot",
			 kernel_release(choice->best.kernel));
	return 0;
}

static struct kernel *search_memory(struct machine *machine, const struct kernel_aids *aids)
{
	struct choice choice = { 0 };
	struct root_search search;
	struct root_found root;

	root_search_start(&search, machine, machine->dump->root_hint);
	for (int i = 0;
	     i < MOST_ROOTS && choice.best.fit != FIT_CERTAIN && root_search_next(&search, &root);
	     i++)
		consider(&choice, candidate_open(machine, &root, aids));

	bool failed =
		choice_check(&choice, machine->dump) ||
		(!machine->dump->has_system_registers && dumped_cpus_complete(choice.best.kernel));

	error_discard(&choice.failure);
	machine->dump->misses = choice.best.misses;
	if (!failed)
		return choice.best.kernel;
	kernel_close(choice.best.kernel);
	return NULL;
}

struct kernel *dumped_kernel_open(struct machine *machine, const struct kernel_aids *aids)
{
	struct machine_dump *dump = machine->dump;
	struct kernel *kernel =
		dump->has_system_registers ? explained(machine, kernel_open(machine, aids)) : NULL;

	if (!kernel && (!dump->has_system_registers || error_kind() == ERROR_NOT_FOUND))
		kernel = search_memory(machine, aids);
	/* The search has followed stale tables, and read parts of the image that were freed. */
	dump->misses.absent = 0;
	return kernel;
}
