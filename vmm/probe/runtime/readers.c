#include "vmm/probe/runtime/readers.h"

#include "vmm/linux/parts.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/unwind.h"
#include "vmm/linux/unwinder.h"

#define TRIM_STEP (2 * MIB)
#define MOST_TRIMS 64

/* A task's struct lies in the linear map, as all from the slab does. 0 if there is no telling. */
static uint64_t linear_offset(const struct kernel *kernel)
{
	gva_t first = core_symbol(kernel, "init_task");
	gva_t node = member_read(kernel, first, "task_struct", "tasks.next");
	struct kernel_mapping mapping;

	if (range_has(kernel->space.image, node) || kernel_translate(kernel, node, &mapping))
		return 0;
	return node - mapping.address.value;
}

static bool is_linear(const struct kernel *kernel, uint64_t offset, uint64_t physical)
{
	struct kernel_mapping mapping;

	return !kernel_translate(kernel, physical + offset, &mapping) &&
	       mapping.address.value == physical;
}

/* Beyond RAM that the kernel has left out, its addresses may serve for devices. */
static struct exo_range linear_part(const struct kernel *kernel, uint64_t offset,
				    struct machine_ram ram)
{
	uint64_t start = ram.start.value, end = start + ram.size;

	for (int i = 0; i < MOST_TRIMS && end - start > 2 * TRIM_STEP; i++) {
		bool starts = is_linear(kernel, offset, start);
		bool ends = is_linear(kernel, offset, end - 1);

		if (starts && ends)
			return (struct exo_range){ start + offset, end - start };
		start += starts ? 0 : TRIM_STEP;
		end -= ends ? 0 : TRIM_STEP;
	}
	return (struct exo_range){ 0 };
}

/* The largest first, and the kernel's image last. */
static void find_ram(const struct kernel *kernel, struct exo_range *ranges)
{
	const struct machine *machine = kernel_machine(kernel);
	uint64_t offset = linear_offset(kernel);

	for (size_t i = 0; offset && i < machine->ram_count; i++) {
		struct exo_range range = linear_part(kernel, offset, machine->ram[i]);

		for (size_t place = 0; place < EXO_RAM_RANGES - 1; place++) {
			struct exo_range former = ranges[place];

			if (range.size > former.size) {
				ranges[place] = range;
				range = former;
			}
		}
	}
	ranges[EXO_RAM_RANGES - 1] =
		(struct exo_range){ kernel->space.image.start, kernel->space.image.size };
}

/*
 * We mask interrupts behind the kernel's back, so after a fault one that tracks them would go on
 * believing that they are off. KMSAN would report the padding that we copy.
 */
static bool minds_our_reads(const struct kernel *kernel)
{
	return core_symbol(kernel, "trace_hardirqs_off") ||
	       core_symbol(kernel, "lockdep_hardirqs_off") || core_symbol(kernel, "__msan_warning");
}

static bool find_functions(const struct kernel *kernel, struct exo_reader_kit *kit)
{
	kit->read_kernel[EXO_FETCH_BYTES] = core_symbol(kernel, "copy_from_kernel_nofault");
	kit->read_kernel[EXO_FETCH_STRING] = core_symbol(kernel, "strncpy_from_kernel_nofault");
	kit->read_user[EXO_FETCH_BYTES] = core_symbol(kernel, "copy_from_user_nofault");
	kit->read_user[EXO_FETCH_STRING] = core_symbol(kernel, "strncpy_from_user_nofault");
	return kit->read_kernel[EXO_FETCH_BYTES] && kit->read_kernel[EXO_FETCH_STRING] &&
	       !minds_our_reads(kernel);
}

/* x86-64 marks the frame of an exception, in its rule or in its frame pointer. */
static bool find_entry_code(const struct kernel *kernel, struct exo_range *out)
{
	struct range code = kernel->frames->exception_code;
	gva_t start = core_symbol(kernel, "__entry_text_start");
	gva_t end = core_symbol(kernel, "__entry_text_end");

	if (kernel_arch(kernel)->id == ARCH_ARM64 && start)
		code = (struct range){ start, end > start ? end + 1 - start : 0 };
	*out = (struct exo_range){ code.start, code.size };
	return code.size || kernel_arch(kernel)->id == ARCH_X86_64;
}

void readers_find(const struct kernel *kernel, struct readers *out)
{
	struct field memory = field_find(kernel, "task_struct", "mm");
	struct field flag = field_find(kernel, "task_struct", "pagefault_disabled");
	struct field last = field_find(kernel, "task_struct", "thread");
	uint32_t saved = struct_size(kernel, "pt_regs");
	struct exo_reader_kit *kit = &out->kit;

	*out = (struct readers){
		/* x86-64 allocates only as much of it as this CPU's registers need. */
		.task_size = last.size ? last.offset : struct_size(kernel, "task_struct"),
		.kit.saved_size =
			kernel_arch(kernel)->id == ARCH_X86_64 ? saved : align_up(saved, 16),
		.kit.task_memory = memory.offset,
		.kit.faults_disabled = flag.size == sizeof(int) ? flag.offset : 0,
	};
	out->read_memory = memory.size && kit->faults_disabled && find_functions(kernel, kit);
	out->walk_stacks =
		unwind_knows_frames(kernel) && saved && find_entry_code(kernel, &kit->entry_code);
	if (out->read_memory)
		find_ram(kernel, kit->ram);
}
