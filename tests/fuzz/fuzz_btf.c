/* Loading damaged BTF, and then measuring, searching, comparing and printing its types. */
#include <bpf/btf.h>

#include "tests/support/toy_kernel.h"
#include "vmm/linux/btf.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/prototype.h"
#include "vmm/linux/task_fields.h"
#include "vmm/linux/types.h"
#include "vmm/linux/unwind_orc.h"
#include "vmm/linux/unwinder.h"

static void use_type(const struct kernel *kernel, struct type type)
{
	AUTO_FREE struct prototype *prototype = prototype_build(kernel, type, 0);
	AUTO_BUFFER text = { 0 };
	struct member member;
	int64_t value;

	type_declare(&text, type, "name");
	type_size(type);
	type_member(type, "thread.cpu_context.pc", &member);
	enumerator_of(type, "MOD_INIT_TEXT", &value);
	if (prototype && prototype->known) {
		prototype_declare(&text, prototype, "name");
		prototype_equal(prototype, prototype);
	}
}

static void use(struct toy *toy)
{
	struct toy_memory *memory = toy->memory;
	struct kernel kernel = { .space.machine = &toy->machine };

	kernel.types.core = types_parse(memory->btf, toy->btf_size, NULL);
	if (!kernel.types.core)
		return;
	/* The types before these are all arrays of bytes. */
	for (uint32_t id = btf__type_cnt(kernel.types.core->btf), n = 0; id-- && n < 40; n++)
		use_type(&kernel, (struct type){ kernel.types.core->btf, id });
	free(task_fields_find(&kernel));
	frame_layout_free(frame_layout_find(&kernel));
	orc_find(&kernel, &kernel.orc);
	orc_free(kernel.orc);
	types_free(kernel.types.core);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct toy *toy;

	if (!toy)
		toy = toy_create((struct toy_options){ .arch = ARCH_X86_64 });
	toy_damage(toy, toy->memory->btf, toy->btf_size, data, size, use);
	return 0;
}
