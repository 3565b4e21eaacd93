#include "vmm/bpf/helpers_stack.h"

#include <errno.h>

#include "vmm/base/error.h"
#include "vmm/bpf/context.h"
#include "vmm/bpf/helpers_read.h"
#include "vmm/linux/unwind.h"

#define FEW_FRAMES 4

struct stack {
	uint64_t addresses[UNWIND_MAX_FRAMES + 1];
	int64_t count; /* or a negative errno */
};

static size_t unwind_sample(const struct observation *seen, struct stack_frame *frames)
{
	const uint64_t *words = seen->call->words;
	size_t count = MIN(words[EXO_SAMPLE_SIZE] / sizeof(gva_t), EXO_MAX_FRAMES);
	gva_t found[EXO_MAX_FRAMES];

	if (!words[EXO_SAMPLE_IN_KERNEL] ||
	    kernel_read(seen->kernel, words[EXO_SAMPLE_FRAMES], found, count * sizeof(*found)))
		return 0;
	return unwind_sampled(seen->kernel, words[EXO_SAMPLE_PC], words[EXO_SAMPLE_LINK], found,
			      count, frames);
}

static size_t unwind(const struct firing *firing, uint64_t *addresses)
{
	const struct observation *seen = firing->seen;
	const struct call *call = seen->call;
	struct stack_frame frames[UNWIND_MAX_FRAMES];
	size_t count = 0, found;

	if (!call->function)
		return 0;
	if (firing->point->kind == POINT_KPROBE || firing->point->kind == POINT_FENTRY)
		addresses[count++] = context_pc(firing);
	if (firing->point->kind == POINT_SAMPLES)
		found = unwind_sample(seen, frames);
	else
		found = unwind_call(seen->kernel, call->caller, seen->sp, seen->fp, frames);
	for (size_t i = 0; i < found; i++)
		addresses[count++] = frames[i].address;
	return count;
}

/* A tool that takes both stacks is of use with the kernel's alone, and says that it missed one. */
static int take(struct execution *execution, uint64_t flags, struct stack *out)
{
	struct firing *firing = firing_of(execution);
	size_t skipped = flags & BPF_F_SKIP_FIELD_MASK;

	if (execution_spend(execution, STEPS_OF_WALK))
		return -1;
	if (flags & BPF_F_USER_STACK) {
		if (firing->loaded->stack_calls < 2)
			return error_of(ERROR_UNSUPPORTED, "user stacks are not supported");
		firing->runner->user_stacks++;
		out->count = -EOPNOTSUPP;
		return 0;
	}

	size_t count = unwind(firing, out->addresses);

	out->count = count > skipped ? (int64_t)(count - skipped) : -EFAULT;
	if (out->count > 0)
		memmove(out->addresses, out->addresses + skipped, out->count * sizeof(uint64_t));
	return 0;
}

static int get_stackid(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	struct bpfmap *map = execution_map(execution, arguments[1]);
	struct stack stack;

	if (!map || take(execution, arguments[2], &stack))
		return -1;
	if (bpfmap_shape(map)->type != BPF_MAP_TYPE_STACK_TRACE)
		return error_set("bpf_get_stackid() needs a map of stack traces");
	*result = stack.count < 0 ? stack.count :
				    bpfmap_add_stack(map, stack.addresses, stack.count,
						     arguments[2] & ~BPF_F_SKIP_FIELD_MASK);
	return 0;
}

static int get_stack(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	uint32_t size = arguments[2];
	void *to = execution_memory(execution, arguments[1], size, true);
	struct stack stack;

	if (!to)
		return -1;
	memset(to, 0, size);
	*result = -EOPNOTSUPP;
	/* opensnoop takes a few callers with each call, and shows them only on request. */
	if (arguments[3] & BPF_F_USER_STACK && size <= FEW_FRAMES * sizeof(uint64_t) &&
	    !firing_of(execution)->loaded->checks_stacks)
		return 0;
	if (take(execution, arguments[3], &stack))
		return -1;
	if (size % sizeof(uint64_t))
		stack.count = -EINVAL;
	*result =
		stack.count < 0 ? (uint64_t)stack.count : MIN(stack.count * sizeof(uint64_t), size);
	if (stack.count > 0)
		memcpy(to, stack.addresses, *result);
	return 0;
}

helper_function *helper_of_stacks(uint32_t number)
{
	if (number == BPF_FUNC_get_stackid)
		return get_stackid;
	return number == BPF_FUNC_get_stack ? get_stack : NULL;
}
