#include "vmm/linux/unwinder.h"

#include <string.h>

#include "vmm/linux/parts.h"
#include "vmm/linux/symbols.h"

/* What each CPU's port of Linux calls the members of struct pt_regs. */
static const struct saved_names {
	const char *pc, *fp, *link, *status;
	unsigned int fp_index, link_index; /* in an array */
	uint64_t mode_mask, mode_of_user;
} saved_names[ARCH_COUNT] = {
	[ARCH_ARM64] = { "pc", "regs", "regs", "pstate", 29, 30, .mode_mask = 0xc },
	[ARCH_RISCV64] = { "epc", "s0", "ra", "status", .mode_mask = 0x100 },
	[ARCH_X86_64] = { "ip", "bp", "", "cs", .mode_mask = 3, .mode_of_user = 3 },
};

static struct field saved_word(const struct kernel *kernel, const char *path, unsigned int index)
{
	struct field field = *path ? field_find(kernel, "pt_regs", path) : (struct field){ 0 };

	return (struct field){ field.offset + 8 * index, MIN(field.size, 8) };
}

/*
 * The status is read into a register that has been saved. A zero in sscratch tells the next
 * exception that it comes from the kernel, so by then this one's state is safe.
 */
static struct exception_stages stages_find(const struct kernel *kernel, struct range path)
{
	enum {
		REGISTER_FIELDS = 0x000f8f80,
		READ_AND_CLEAR_SSTATUS = 0x10003073,
		ZERO_SSCRATCH = 0x14001073,
		SRET = 0x10200073
	};
	struct exception_stages found = { 0 };
	uint8_t code[2048] = { 0 };

	if (path.size + 4 > sizeof(code) || kernel_read(kernel, path.start, code, path.size))
		return found;
	for (size_t at = 0; at < path.size; at += (code[at] & 3) == 3 ? 4 : 2) {
		uint32_t word;

		memcpy(&word, code + at, sizeof(word));
		if (!found.fp_saved && (word & ~REGISTER_FIELDS) == READ_AND_CLEAR_SSTATUS)
			found.fp_saved = path.start + at;
		else if (found.fp_saved && !found.all_saved && word == ZERO_SSCRATCH)
			found.all_saved = path.start + at;
		else if (found.all_saved && word == SRET)
			found.popped = path.start + at;
	}
	return found.popped ? found : (struct exception_stages){ 0 };
}

struct frame_layout *frame_layout_find(const struct kernel *kernel)
{
	const struct saved_names *names = &saved_names[kernel_arch(kernel)->id];
	struct frame_layout *layout = allocate(1, sizeof(*layout));
	struct symbol leave;

	if (!layout)
		return NULL;
	layout->saved = (struct saved_fields){
		.pc = saved_word(kernel, names->pc, 0),
		.sp = saved_word(kernel, "sp", 0),
		.fp = saved_word(kernel, names->fp, names->fp_index),
		.link = saved_word(kernel, names->link, names->link_index),
		.status = saved_word(kernel, names->status, 0),
		.record = field_find(kernel, "pt_regs", "stackframe"),
		.room = align_up(struct_size(kernel, "pt_regs"), 16),
		.mode_mask = names->mode_mask,
		.mode_of_user = names->mode_of_user,
	};
	if (kernel_arch(kernel)->id == ARCH_RISCV64 &&
	    symbol_find(kernel, "ret_from_exception", 0, &leave)) {
		gva_t enter = core_symbol(kernel, "handle_exception");

		if (enter && enter < leave.address) {
			layout->exception_code = (struct range){ enter, leave.address + 1 - enter };
			layout->exception_path =
				(struct range){ enter, leave.address + leave.size - enter };
			layout->stages = stages_find(kernel, layout->exception_path);
		}
	}
	return layout;
}

void frame_layout_free(struct frame_layout *layout)
{
	if (layout)
		free(layout->hidden_returns.items);
	free(layout);
}

const struct saved_fields *saved_fields_of(const struct kernel *kernel)
{
	return &kernel->frames->saved;
}

uint64_t stack_field(struct unwinder *unwinder, gva_t object, struct field field)
{
	gva_t page = align_down(object + field.offset, UNWINDER_PAGE);

	field.offset = object + field.offset - page;
	if (page != unwinder->page)
		unwinder->page =
			kernel_read(unwinder->kernel, page, unwinder->bytes, UNWINDER_PAGE) ? 0 :
											      page;
	return unwinder->page && field_fits(field, UNWINDER_PAGE) ?
		       field_get(unwinder->bytes, field) :
		       0;
}

bool frame_from_saved(struct unwinder *unwinder, gva_t saved, struct frame *out)
{
	const struct saved_fields *fields = saved_fields_of(unwinder->kernel);

	*out = (struct frame){
		.pc = stack_field(unwinder, saved, fields->pc),
		.sp = stack_field(unwinder, saved, fields->sp),
		.fp = stack_field(unwinder, saved, fields->fp),
		.link = stack_field(unwinder, saved, fields->link),
		.saved = saved,
		.interrupted = true,
	};
	return (stack_field(unwinder, saved, fields->status) & fields->mode_mask) !=
	       fields->mode_of_user;
}

bool address_is_code(const struct kernel *kernel, gva_t address)
{
	struct kernel_mapping mapping;

	/* The first CPU's idle task never returns to the init text, which has been freed. */
	return range_has(kernel->space.text, address) ||
	       range_has(kernel->space.init_text, address) ||
	       (!kernel_translate(kernel, address, &mapping) && mapping.executable);
}

bool return_is_hidden(const struct kernel *kernel, gva_t address)
{
	for (size_t i = 0; i < kernel->frames->hidden_returns.count; i++) {
		if (kernel->frames->hidden_returns.items[i] == address)
			return true;
	}
	return false;
}
