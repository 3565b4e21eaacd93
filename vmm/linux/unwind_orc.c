#include "vmm/linux/unwind_orc.h"

#include <fnmatch.h>

#include "proto/abi.h"
#include "vmm/linux/modules.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/types.h"
#include "vmm/linux/unwind.h"

#define MAX_RULES (4U << 20)
#define BASE_NUMBERS 16
#define LARGEST_STUB_FRAME 1024
#define MOST_THUNK_WORDS 2
#define LARGEST_CRASH_FRAME 512
#define CALL_OPCODE 0xe8
#define CALL_SIZE 5
#define KERNEL_CODE_SELECTOR 0x10

enum base {
	BASE_NONE,
	BASE_CALLER_SP,
	BASE_SP,
	BASE_BP,
	BASE_AT_SP, /* the word there, plus the offset */
	BASE_AT_BP, /* the word at the offset from it */
	BASE_AX,
	BASE_DX,
	BASE_DI,
	BASE_R10,
	BASE_R13,
};

enum kind {
	KIND_CALL,
	KIND_SAVED_REGISTERS,
	KIND_HARDWARE_FRAME, /* only what the CPU itself pushes */
	KIND_END,
	KIND_UNDEFINED,
};

struct raw_rule {
	int16_t sp_offset;
	int16_t bp_offset;
	uint16_t bits;
};

struct rule {
	enum base sp_base, bp_base;
	int sp_offset, bp_offset;
	enum kind kind;
	bool interrupts; /* the address that it leads to is not a return address */
};

struct orc_table {
	gva_t addresses;
	gva_t rules;
	uint64_t count;
	int32_t *copy; /* of the addresses, or NULL */
};

struct orc {
	struct orc_table core;
	struct field module_addresses, module_rules, module_count;
	const uint8_t *bases;
	uint16_t kind_mask, signal_mask, end_mask;
	unsigned int call_number;
};

/* The numbers of bases and kinds are macros, which BTF lacks, and both have changed. */
static const uint8_t base_numberings[][BASE_NUMBERS] = {
	{ BASE_NONE, BASE_CALLER_SP, BASE_DX, BASE_DI, BASE_BP, BASE_SP, BASE_R10, BASE_R13,
	  BASE_AT_BP, BASE_AT_SP },
	{ BASE_NONE, BASE_AX, BASE_DX, BASE_SP, BASE_BP, BASE_DI, BASE_R10, BASE_R13,
	  BASE_CALLER_SP, BASE_AT_SP, BASE_AT_BP },
};

static const struct rule at_entry = { .sp_base = BASE_SP, .sp_offset = 8 };
static const struct rule by_frame_pointer = {
	.sp_base = BASE_BP, .sp_offset = 16, .bp_base = BASE_CALLER_SP, .bp_offset = -16
};

static gva_t rule_start(const struct kernel *kernel, struct orc_table table, size_t index)
{
	gva_t slot = table.addresses + sizeof(int32_t) * index;

	return slot + (table.copy ? table.copy[index] : (int32_t)kernel_number(kernel, slot, 4));
}

/* The number of rules that start at or before `pc`. The last of them applies. */
static size_t rules_up_to(const struct kernel *kernel, struct orc_table table, gva_t pc)
{
	size_t low = 0;

	for (size_t high = MIN(table.count, MAX_RULES); low < high;) {
		size_t middle = low + (high - low) / 2;

		if (rule_start(kernel, table, middle) <= pc)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static bool table_search(const struct kernel *kernel, struct orc_table table, gva_t pc,
			 struct raw_rule *out)
{
	size_t count = rules_up_to(kernel, table, pc);

	return count &&
	       !kernel_read(kernel, table.rules + sizeof(*out) * (count - 1), out, sizeof(*out));
}

static uint16_t flag_mask(const struct kernel *kernel, const char *name)
{
	struct member member;

	if (struct_member(kernel, "orc_entry", name, &member) || member.bit_size != 1)
		return 0;

	uint64_t bit =
		8ULL * member.offset + member.bit_offset - 8 * offsetof(struct raw_rule, bits);

	return bit < 16 ? 1U << bit : 0;
}

int orc_find(const struct kernel *kernel, struct orc **out)
{
	gva_t addresses = core_symbol(kernel, "__start_orc_unwind_ip");
	struct orc orc = {
		.core = { .addresses = addresses,
			  .rules = core_symbol(kernel, "__start_orc_unwind"),
			  .count = (core_symbol(kernel, "__stop_orc_unwind_ip") - addresses) / 4 },
		.module_addresses = field_find(kernel, "module", "arch.orc_unwind_ip"),
		.module_rules = field_find(kernel, "module", "arch.orc_unwind"),
		.module_count = field_find(kernel, "module", "arch.num_orcs"),
	};
	struct raw_rule raw;

	*out = NULL;
	/* The rule at the top of a function is known, and so shows which numbers are in use. */
	if (!addresses || struct_size(kernel, "orc_entry") != sizeof(raw) ||
	    !table_search(kernel, orc.core, core_symbol(kernel, "schedule"), &raw) ||
	    raw.sp_offset != at_entry.sp_offset)
		return 0;
	orc.signal_mask = flag_mask(kernel, "signal");
	orc.end_mask = flag_mask(kernel, "end");
	orc.kind_mask = 0x700 & ~orc.signal_mask & ~orc.end_mask;
	orc.call_number = (raw.bits & orc.kind_mask) >> 8;
	for (size_t i = 0; i < ARRAY_SIZE(base_numberings); i++) {
		if (base_numberings[i][raw.bits % BASE_NUMBERS] == BASE_SP)
			orc.bases = base_numberings[i];
	}
	if (!orc.bases)
		return 0;
	*out = allocate(1, sizeof(orc));
	if (!*out)
		return -1;
	orc.core.copy = kernel_copy(kernel, addresses, 4 * MIN(orc.core.count, MAX_RULES));
	**out = orc;
	return 0;
}

void orc_free(struct orc *orc)
{
	if (orc)
		free(orc->core.copy);
	free(orc);
}

static struct rule rule_decode(const struct orc *orc, struct raw_rule raw)
{
	unsigned int number = (raw.bits & orc->kind_mask) >> 8;
	struct rule rule = {
		.sp_base = orc->bases[bits_field(raw.bits, 3, 0)],
		.bp_base = orc->bases[bits_field(raw.bits, 7, 4)],
		.sp_offset = raw.sp_offset,
		.bp_offset = raw.bp_offset,
		.kind = KIND_UNDEFINED,
	};

	if (rule.sp_base != BASE_NONE && number - orc->call_number < KIND_END)
		rule.kind = number - orc->call_number;
	else if ((raw.bits & orc->end_mask) || number + 1 == orc->call_number)
		rule.kind = KIND_END;
	rule.interrupts = orc->signal_mask ? raw.bits & orc->signal_mask : rule.kind != KIND_CALL;
	return rule;
}

static unsigned int base_number(const struct orc *orc, enum base base)
{
	return (const uint8_t *)memchr(orc->bases, base, BASE_NUMBERS) - orc->bases;
}

static void describe_modules(const struct kernel *kernel, struct exo_orc *out)
{
	const struct orc *orc = kernel->orc;
	struct module_text_layout layout;

	if (!orc->module_addresses.size || !orc->module_rules.size || !orc->module_count.size ||
	    module_text_layout_find(kernel, &layout))
		return;
	out->modules = core_symbol(kernel, "modules");
	out->module_addresses = (int32_t)(orc->module_addresses.offset - layout.node);
	out->module_rules = (int32_t)(orc->module_rules.offset - layout.node);
	out->module_count = (int32_t)(orc->module_count.offset - layout.node);
	for (size_t i = 0; i < ARRAY_SIZE(layout.start); i++) {
		out->module_text[i] = (int32_t)(layout.start[i] - layout.node);
		out->module_text_size[i] = (int32_t)(layout.size[i] - layout.node);
	}
}

void unwind_describe_orc(const struct kernel *kernel, struct exo_orc *out)
{
	const struct orc *orc = kernel->orc;

	if (!orc)
		return;
	*out = (struct exo_orc){
		.addresses = orc->core.addresses,
		.rules = orc->core.rules,
		.stand_ins = { core_symbol(kernel, "return_to_handler"),
			       core_symbol(kernel, "arch_rethook_trampoline") ?:
				       core_symbol(kernel, "__kretprobe_trampoline") },
		.count = orc->core.count,
		.from_sp = base_number(orc, BASE_SP),
		.from_fp = base_number(orc, BASE_BP),
		.from_callers_sp = base_number(orc, BASE_CALLER_SP),
		.call_kind = orc->call_number,
	};
	describe_modules(kernel, out);
}

bool unwind_rule_for_padding(const struct kernel *kernel, gva_t address, struct padding_rule *out)
{
	const struct orc *orc = kernel->orc;
	size_t count = orc ? rules_up_to(kernel, orc->core, address) : 0;
	struct raw_rule raw;

	if (!count || count >= MIN(orc->core.count, MAX_RULES) ||
	    !table_search(kernel, orc->core, address, &raw) ||
	    rule_decode(orc, raw).kind != KIND_UNDEFINED)
		return false;
	raw = (struct raw_rule){
		.sp_offset = by_frame_pointer.sp_offset,
		.bp_offset = by_frame_pointer.bp_offset,
		.bits = base_number(orc, by_frame_pointer.sp_base) |
			base_number(orc, by_frame_pointer.bp_base) << 4 | orc->call_number << 8,
	};
	out->place = orc->core.rules + sizeof(raw) * (count - 1);
	out->start = rule_start(kernel, orc->core, count - 1);
	out->end = rule_start(kernel, orc->core, count);
	memcpy(out->bytes, &raw, sizeof(out->bytes));
	return true;
}

static struct orc_table table_for(const struct kernel *kernel, gva_t pc)
{
	const struct module *found = module_at(kernel, pc);
	const struct orc *orc = kernel->orc;

	if (!found)
		return range_has(kernel->space.image, pc) ? orc->core : (struct orc_table){ 0 };

	gva_t module = found->address;

	return (struct orc_table){ .addresses = field_read(kernel, module, orc->module_addresses),
				   .rules = field_read(kernel, module, orc->module_rules),
				   .count = field_read(kernel, module, orc->module_count) };
}

/* The code that stands in for indirect branches and returns, to keep them from being predicted. */
static bool is_thunk(const struct symbol *symbol)
{
	static const char *const names[] = { "__indirect_thunk_start", "*__x86_indirect_*",
					     "__x86_retpoline_*", "*_return_thunk", "*_safe_ret" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (!fnmatch(names[i], symbol->name, 0))
			return true;
	}
	return false;
}

/*
 * The tables do not lead out of a thunk. All that it has pushed are addresses in
 * thunks, and that of the function which it is about to enter.
 */
static struct rule rule_in_thunk(struct unwinder *unwinder, gva_t sp)
{
	struct rule rule = at_entry;

	for (size_t i = 0; i < MOST_THUNK_WORDS; i++) {
		gva_t word = stack_word(unwinder, sp + sizeof(word) * i);
		struct symbol symbol;

		if (!symbol_at(unwinder->kernel, word, &symbol) ||
		    (symbol.address != word && !is_thunk(&symbol)))
			break;
		rule.sp_offset += sizeof(word);
	}
	return rule;
}

/*
 * A vmcore of a panic has its registers from __crash_kexec(), which the kernel gives no rules. Its
 * frame ends at the address behind a call to it.
 */
static struct rule rule_in_crash(struct unwinder *unwinder, gva_t sp, gva_t function)
{
	struct rule rule = at_entry;

	for (; rule.sp_offset <= LARGEST_CRASH_FRAME; rule.sp_offset += sizeof(gva_t)) {
		gva_t word = stack_word(unwinder, sp + rule.sp_offset - sizeof(word));
		uint8_t call[CALL_SIZE];

		if (range_has(unwinder->kernel->space.text, word) &&
		    !kernel_read(unwinder->kernel, word - CALL_SIZE, call, CALL_SIZE) &&
		    call[0] == CALL_OPCODE && word + (int32_t)number_at(call + 1, 4) == function)
			return rule;
	}
	return (struct rule){ .kind = KIND_UNDEFINED };
}

static struct rule rule_for(struct unwinder *unwinder, const struct frame *frame)
{
	const struct kernel *kernel = unwinder->kernel;
	/* A call may be the last instruction of its function. */
	gva_t pc = frame->pc - !frame->interrupted;
	struct rule rule = { .kind = KIND_UNDEFINED };
	struct raw_rule raw;
	struct symbol symbol;

	if (return_is_hidden(kernel, frame->pc))
		return by_frame_pointer;
	if (frame->interrupted && symbol_at(kernel, pc, &symbol) && is_thunk(&symbol))
		return rule_in_thunk(unwinder, frame->sp);
	if (!address_is_code(kernel, pc))
		return at_entry;
	if (table_search(kernel, table_for(kernel, pc), pc, &raw))
		rule = rule_decode(kernel->orc, raw);
	if (rule.kind == KIND_UNDEFINED && symbol_at(kernel, pc, &symbol) &&
	    !strcmp(symbol.name, "__crash_kexec"))
		return rule_in_crash(unwinder, frame->sp, symbol.address);
	/* Code that is made at run time, as BPF's is, has no rules and keeps a frame pointer. */
	if (rule.kind == KIND_UNDEFINED && frame->fp - frame->sp < LARGEST_STUB_FRAME)
		return by_frame_pointer;
	return rule;
}

static gva_t caller_sp(struct unwinder *unwinder, const struct frame *frame, struct rule rule)
{
	static const char *const names[] = {
		[BASE_AX] = "ax",   [BASE_DX] = "dx",	[BASE_DI] = "di",
		[BASE_R10] = "r10", [BASE_R13] = "r13",
	};

	switch (rule.sp_base) {
	case BASE_SP:
		return frame->sp + rule.sp_offset;
	case BASE_BP:
		return frame->fp + rule.sp_offset;
	case BASE_AT_SP:
		return stack_word(unwinder, frame->sp) + rule.sp_offset;
	case BASE_AT_BP:
		return stack_word(unwinder, frame->fp + rule.sp_offset);
	default:
		if (!frame->saved || !names[rule.sp_base])
			return 0;
		return stack_field(unwinder, frame->saved,
				   field_find(unwinder->kernel, "pt_regs", names[rule.sp_base]));
	}
}

static bool saved_in_kernel(struct unwinder *unwinder, gva_t saved)
{
	return (uint16_t)stack_field(unwinder, saved, unwinder->kernel->frames->saved.status) ==
	       KERNEL_CODE_SELECTOR;
}

/* The CPU's part is the end of a struct pt_regs. It has left the other registers as they were. */
static bool frame_from_hardware(struct unwinder *unwinder, const struct frame *frame, gva_t sp,
				struct frame *out)
{
	gva_t saved = sp - unwinder->kernel->frames->saved.pc.offset;

	/* For one instruction after the entry code has pushed the rest, its rule is out of date. */
	if (!saved_in_kernel(unwinder, saved))
		return saved_in_kernel(unwinder, frame->sp) &&
		       frame_from_saved(unwinder, frame->sp, out);
	frame_from_saved(unwinder, saved, out);
	out->fp = frame->fp;
	out->saved = frame->saved;
	return true;
}

bool orc_step(struct unwinder *unwinder, struct frame *frame)
{
	struct rule rule = rule_for(unwinder, frame);
	gva_t sp = rule.kind < KIND_END ? caller_sp(unwinder, frame, rule) : 0;
	struct frame next = { .sp = sp, .fp = frame->fp };

	if (!address_is_kernel(sp))
		return false;
	if (rule.kind == KIND_CALL) {
		next.pc = stack_word(unwinder, sp - 8);
	} else if (rule.kind == KIND_SAVED_REGISTERS) {
		if (!frame_from_saved(unwinder, sp, &next))
			return false;
	} else if (!frame_from_hardware(unwinder, frame, sp, &next)) {
		return false;
	}
	if (rule.bp_base == BASE_CALLER_SP || rule.bp_base == BASE_BP)
		next.fp = stack_word(unwinder,
				     (rule.bp_base == BASE_BP ? frame->fp : sp) + rule.bp_offset);
	next.interrupted = rule.interrupts;
	if (next.sp == frame->sp)
		return false;
	*frame = next;
	return true;
}
