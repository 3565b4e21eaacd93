/* Any stack and any ORC rules, on each CPU; on x86 with those rules and without. */
#include <assert.h>

#include "tests/support/toy_kernel.h"
#include "vmm/linux/unwind.h"

static struct kernel *kernel;

static void use(struct toy *toy)
{
	const uint64_t *words = toy->memory->frames.words;
	struct task task = { .address = TOY_AT(frames.words), .stack = TOY_AT(stack) };
	struct vcpu_registers registers = {
		.pc = words[0], .sp = words[1], .fp = words[2], .link = words[3]
	};
	struct stack_frame frames[UNWIND_MAX_FRAMES];

	assert(unwind_vcpu(kernel, &registers, frames) <= UNWIND_MAX_FRAMES);
	assert(unwind_call(kernel, words[0], words[1], words[2], frames) <= UNWIND_MAX_FRAMES);
	assert(unwind_task(kernel, &task, frames) <= UNWIND_MAX_FRAMES);
}

/* Each pair of words is a frame record that leads to the next. */
static void chain_fill(struct toy_frames *frames)
{
	for (size_t i = 0; i < ARRAY_SIZE(frames->words); i++)
		frames->words[i] = i % 2 ? toy_function(i % TOY_RULES) + 8 :
					   TOY_AT(frames.words) + 8 * (i + 4);
	frames->words[0] = toy_function(1);
	frames->words[1] = TOY_AT(frames.words[5]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct toy *toys[ARCH_COUNT + 1];
	static struct kernel *kernels[ARCH_COUNT + 1];
	size_t which = size % ARRAY_SIZE(toys);

	if (!toys[which]) {
		toys[which] = toy_create((struct toy_options){
			.arch = MIN(which, ARCH_X86_64),
			.without = which == ARCH_COUNT ? NULL : "__start_orc" });
		chain_fill(&toys[which]->memory->frames);
		kernels[which] = toy_open(toys[which]);
		unwind_see_through(kernels[which], toy_function(3) + 8);
	}
	kernel = kernels[which];
	toy_damage(toys[which], &toys[which]->memory->frames, sizeof(struct toy_frames), data, size,
		   use);
	return 0;
}
