#include "vmm/expr/vector.h"

#include "arch/paging.h"

#define STATUS_COMPAT 0x2 /* x86's TS_COMPAT: inside a system call of the 32-bit kind */

void vector_layout_read(const struct kernel *kernel, struct vector_layout *out)
{
	*out = (struct vector_layout){
		.task_memory = field_find(kernel, "task_struct", "mm"),
		.memory_size = field_find(kernel, "mm_struct", "task_size"),
	};
	if (kernel_arch(kernel)->id == ARCH_X86_64)
		out->task_status = field_find(kernel, "task_struct", "thread_info.status");
}

static uint64_t read_number(struct evaluation *eval, gva_t address, size_t size)
{
	uint64_t number = 0;

	return evaluation_read(eval, address, &number, MIN(size, sizeof(number))) ? number : 0;
}

static uint64_t read_field(struct evaluation *eval, gva_t object, struct field field)
{
	return field.size ? read_number(eval, object + field.offset, field.size) : 0;
}

/*
 * The flag that marks a 32-bit task is a macro, and has moved. The size of its address space says
 * the same on every CPU. On x86-64, a 64-bit task can make 32-bit calls too.
 */
static bool task_is_narrow(struct evaluation *eval, const struct vector_layout *layout)
{
	gva_t task = evaluation_task(eval);
	gva_t memory = task ? read_field(eval, task, layout->task_memory) : 0;
	uint64_t size = memory ? read_field(eval, memory, layout->memory_size) : 0;

	return memory && ((size && size <= 1ULL << 32) ||
			  read_field(eval, task, layout->task_status) & STATUS_COMPAT);
}

struct string vector_join(struct evaluation *eval, const struct vector_layout *layout, gva_t vector,
			  uint64_t most, char room[STRING_ROOM])
{
	bool in_kernel = address_is_kernel(kernel_untag(eval->kernel, vector));
	bool is_narrow = layout->is_narrow || (!in_kernel && task_is_narrow(eval, layout));
	size_t width = is_narrow ? sizeof(uint32_t) : sizeof(uint64_t), used = 0;

	/* Each string but the first takes a byte at least, which bounds the walk. */
	for (uint64_t i = 0; i < most && used <= VALUE_MAX_STRING; i++) {
		gva_t string = read_number(eval, vector + i * width, width);

		if (!string)
			break;
		if (i)
			room[used++] = ' ';
		used += evaluation_read_string(eval, string, room + used, STRING_ROOM - used);
	}
	return (struct string){ room, MIN(used, VALUE_MAX_STRING), used > VALUE_MAX_STRING };
}
