#include "vmm/probe/runtime/backtraces.h"

#include "vmm/base/error.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/types.h"
#include "vmm/linux/unwind.h"

#define NAME "exotrace_trampoline"

struct ksym_layout {
	gva_t add; /* bpf_ksym_add() */
	struct member start, end, name, node;
	struct member frame_start, frame_end; /* of size 0 where the kernel has none */
};

static bool fits(struct type type, const char *name, size_t size, struct member *out)
{
	if (type_member(type, name, out) && out->size >= size &&
	    out->offset <= BACKTRACES_SYMBOL_SIZE - size)
		return true;
	*out = (struct member){ 0 };
	return false;
}

static bool find_layout(const struct runtime *runtime, struct ksym_layout *out)
{
	struct type type;

	out->add = runtime_function(runtime, "bpf_ksym_add", NULL);
	if (!out->add || !type_find(runtime->kernel, "struct bpf_ksym", &type) ||
	    type_size(type) > BACKTRACES_SYMBOL_SIZE)
		return false;
	fits(type, "fp_start", sizeof(uint32_t), &out->frame_start);
	fits(type, "fp_end", sizeof(uint32_t), &out->frame_end);
	return fits(type, "start", sizeof(gva_t), &out->start) &&
	       fits(type, "end", sizeof(gva_t), &out->end) &&
	       fits(type, "name", sizeof(NAME), &out->name) &&
	       fits(type, "lnode", 2 * sizeof(gva_t), &out->node);
}

int backtraces_allow_returns(const struct runtime *runtime)
{
	struct ksym_layout layout;

	if (runtime->machine->arch->id != ARCH_RISCV64 || find_layout(runtime, &layout))
		return 0;
	return error_of(ERROR_UNSUPPORTED, "tracing returns would cut this kernel's own backtraces "
					   "short; build it with CONFIG_BPF_JIT");
}

gva_t backtraces_hook(const struct runtime *runtime)
{
	struct ksym_layout layout;

	if (runtime->machine->arch->id == ARCH_X86_64 && !find_layout(runtime, &layout))
		return runtime_entry_stub(runtime, EXO_STUB_RETURN);
	return runtime_code(runtime, EXO_CODE_HOOK);
}

/* The kernel has code without rules too, such as its static calls, which keeps no frame pointer. */
static bool covers_a_function(const struct kernel *kernel, const struct padding_rule *rule)
{
	gva_t end = MIN(rule->end, symbol_address(kernel, "_etext"));
	struct symbol last;

	return symbol_at(kernel, end - 1, &last) && last.address > rule->start;
}

/* One rule covers a whole run of padding. All our code in there keeps a frame pointer. */
int backtraces_describe_padding(const struct runtime *runtime, struct text *text)
{
	struct padding_rule rule;

	if (!unwind_rule_for_padding(runtime->kernel, runtime->resident, &rule) ||
	    covers_a_function(runtime->kernel, &rule))
		return 0;
	return text_write(text, rule.place, rule.bytes, sizeof(rule.bytes));
}

static void put_offset(uint8_t *bytes, struct member member, uint32_t offset)
{
	if (member.size)
		memcpy(bytes + member.offset, &offset, sizeof(offset));
}

static int register_image(struct runtime *runtime, const struct ksym_layout *layout, size_t index,
			  gva_t start, size_t size)
{
	size_t place = sizeof(struct exo_shared) + index * BACKTRACES_SYMBOL_SIZE;
	struct service_call call = { .function = layout->add,
				     .arguments = { runtime->shared.address + place } };
	gva_t node = call.arguments[0] + layout->node.offset, end = start + size;
	gva_t next = region_load(&runtime->shared, place + layout->node.offset, sizeof(gva_t));
	gva_t hook = backtraces_hook(runtime) - start;
	const gva_t empty_list[] = { node, node };
	uint8_t bytes[BACKTRACES_SYMBOL_SIZE] = { 0 };

	if (service_awaits(runtime, &call))
		return service_call(runtime, &call);
	/* It is on the kernel's list already, perhaps by an earlier vmm. */
	if (next && next != node)
		return 0;
	memcpy(bytes + layout->start.offset, &start, sizeof(start));
	memcpy(bytes + layout->end.offset, &end, sizeof(end));
	memcpy(bytes + layout->name.offset, NAME, sizeof(NAME));
	memcpy(bytes + layout->node.offset, empty_list, sizeof(empty_list));
	/* Where the frame pointer is sure. A return address is looked up by the byte before it. */
	if (hook < size) {
		put_offset(bytes, layout->frame_start, hook - 1);
		put_offset(bytes, layout->frame_end, hook + 1);
	}
	return region_write(&runtime->shared, place, bytes, sizeof(bytes)) ?:
		       service_call(runtime, &call);
}

int backtraces_register(struct runtime *runtime)
{
	struct ksym_layout layout;

	if (!find_layout(runtime, &layout))
		return 0;

	int result =
		register_image(runtime, &layout, 0, runtime->image, runtime->code.runtime.size);

	if (result || runtime->resident < symbol_address(runtime->kernel, "_etext"))
		return result;
	return register_image(runtime, &layout, 1, runtime->resident, runtime->code.resident.size);
}
