#include "vmm/bpf/context.h"

#include "vmm/linux/syscalls.h"

#define WORD sizeof(uint64_t)

/* Places in a CPU's struct pt_regs, in words. 0 is no place for a link register. */
static const struct registers {
	uint8_t size; /* of what a sample's context begins with */
	uint8_t pc, sp, fp, link, result;
	uint8_t argument_count;
	uint8_t arguments[PROTOTYPE_MAX_REGISTERS];
} layouts[ARCH_COUNT] = {
	[ARCH_ARM64] = { 34, 32, 31, 29, 30, 0, 8, { 0, 1, 2, 3, 4, 5, 6, 7 } },
	[ARCH_RISCV64] = { 32, 0, 2, 8, 1, 10, 8, { 10, 11, 12, 13, 14, 15, 16, 17 } },
	[ARCH_X86_64] = { 21, 16, 19, 4, 0, 10, 6, { 14, 13, 12, 11, 9, 8 } },
};

static const struct registers *const host = &layouts[CONTEXT_HOST_ARCH];

static void hide(struct surroundings *out, size_t at, size_t size, const char *because)
{
	out->hidden_at = at;
	out->hidden_size = size;
	out->hidden_because = because;
}

/* x86-64 has stepped over its breakpoint when the probe runs. */
gva_t context_pc(const struct firing *firing)
{
	const struct observation *seen = firing->seen;

	if (seen->call->returned)
		return kernel_strip_pointer(seen->kernel, seen->call->caller);
	if (kernel_arch(seen->kernel)->id == ARCH_X86_64)
		return seen->callsite + 1;
	return seen->call->function->address;
}

static size_t fill_registers(const struct firing *firing, uint64_t *words, struct surroundings *out)
{
	const struct call *call = firing->seen->call;
	size_t count =
		MIN(host->argument_count, kernel_arch(firing->seen->kernel)->argument_registers);

	memset(words, 0, host->size * WORD);
	for (size_t i = 0; !call->returned && i < count; i++)
		words[host->arguments[i]] = call->words[i];
	if (call->returned)
		words[host->result] = call->ret;
	if (host->link)
		words[host->link] = call->caller;
	words[host->pc] = context_pc(firing);
	words[host->fp] = firing->seen->fp;
	words[host->sp] = host->link || call->returned ? call->sp : call->sp - WORD;
	if (firing->runner->layout.is_foreign)
		hide(out, host->sp * WORD, WORD,
		     "the guest's CPU has other arguments on its stack than the host's: use fentry");
	return host->size * WORD;
}

/* The bits above a narrow argument are junk in its register, and zeros in the kernel's array. */
static size_t fill_arguments(const struct firing *firing, uint64_t *words, size_t first)
{
	const struct call *call = firing->seen->call;
	const struct prototype *prototype = call->function->prototype;
	size_t count = prototype->words - MIN(first, prototype->words);

	memset(words, 0, (PROTOTYPE_MAX_WORDS + 1) * WORD);
	memcpy(words, call->words + first, count * WORD);
	for (size_t i = 0; i < prototype->count; i++) {
		const struct parameter *parameter = &prototype->parameters[i];

		if (parameter->words == 1 && parameter->size < WORD && parameter->word >= first)
			words[parameter->word - first] &= (1ULL << 8 * parameter->size) - 1;
	}
	words[count] = call->returned ? call->ret : 0;
	return (PROTOTYPE_MAX_WORDS + 1) * WORD;
}

static size_t fill_event(const struct firing *firing, char *bytes)
{
	const struct payload *record = firing->seen->call->payload;

	memcpy(bytes, record->bytes, record->size);
	memset(bytes + record->size, 0, CONTEXT_SLACK);
	return record->size + CONTEXT_SLACK;
}

/* An entry's arguments lie where an exit's result does. */
static size_t fill_syscall(const struct firing *firing, char *bytes, const uint64_t *values,
			   size_t count, struct surroundings *out)
{
	const struct guest_layout *layout = &firing->runner->layout;
	size_t number = layout->entry_number.offset ?: WORD;
	size_t first = layout->exit_result.offset ?: 2 * WORD;

	if (MAX(number, first) > CONTEXT_SLACK / 2)
		return 0;
	memset(bytes, 0, CONTEXT_SLACK);
	memcpy(bytes + number, &firing->point->syscall, sizeof(int32_t));
	count = MIN(count, SYSCALL_MAX_ARGUMENTS);
	memcpy(bytes + first, values, count * WORD);
	hide(out, first + count * WORD, CONTEXT_SLACK / 4,
	     "a program gets only a system call's number, and its arguments or its result");
	return CONTEXT_SLACK;
}

static size_t fill_sample(const struct firing *firing, uint64_t *words)
{
	const struct observation *seen = firing->seen;
	const struct registers *guest = &layouts[kernel_arch(seen->kernel)->id];
	uint64_t registers[UINT8_MAX];

	if (kernel_read(seen->kernel, seen->call->words[EXO_SAMPLE_REGISTERS], registers,
			guest->size * WORD))
		memset(registers, 0, sizeof(registers));
	memset(words, 0, (host->size + 2) * WORD);
	if (guest == host)
		memcpy(words, registers, host->size * WORD);
	words[host->pc] = seen->call->words[EXO_SAMPLE_PC];
	words[host->sp] = registers[guest->sp];
	words[host->fp] = registers[guest->fp];
	words[host->size] = firing->point->period;
	return (host->size + 2) * WORD;
}

/* A tool would look the number up in a table of the host's CPU. */
static void hide_syscall_numbers(const struct firing *firing, struct surroundings *out)
{
	static const char why[] = "the guest's CPU numbers its system calls differently from the "
				  "host's: use the tracepoints syscalls:sys_enter_NAME";
	const char *name = firing->point->name;

	if (text_behind(name, "raw_syscalls:") || !strcmp(name, "sys_enter"))
		hide(out, WORD, WORD, why);
	else if (!strcmp(name, "sys_exit"))
		hide(out, 0, WORD, why);
}

static size_t fill(const struct firing *firing, union context_room *room, struct surroundings *out)
{
	const struct call *call = firing->seen->call;

	switch (firing->point->kind) {
	case POINT_KPROBE:
	case POINT_KRETPROBE:
		return fill_registers(firing, room->words, out);
	case POINT_FENTRY:
	case POINT_FEXIT:
		return fill_arguments(firing, room->words, 0);
	case POINT_RAW_TRACEPOINT:
		return fill_arguments(firing, room->words, 1);
	case POINT_EVENT:
		return fill_event(firing, room->bytes);
	case POINT_SYSCALL_ENTRY:
		return fill_syscall(firing, room->bytes, call->words,
				    call->function->prototype->words, out);
	case POINT_SYSCALL_EXIT:
		return fill_syscall(firing, room->bytes, &call->ret, 1, out);
	case POINT_SYSCALL_AMONG_EXITS:
		if (syscall_native_number(firing->seen->kernel, call->words[1]) !=
		    firing->point->syscall)
			return 0;
		return fill_syscall(firing, room->bytes, &call->words[2], 1, out);
	case POINT_SAMPLES:
		return fill_sample(firing, room->words);
	default:
		hide(out, 0, CONTEXT_SLACK,
		     "a timer with a period has no registers on one CPU: give its frequency");
		return CONTEXT_SLACK;
	}
}

bool context_make(const struct firing *firing, union context_room *room, struct surroundings *out)
{
	out->context = room;
	out->context_size = fill(firing, room, out);
	if (firing->runner->layout.is_foreign)
		hide_syscall_numbers(firing, out);
	return out->context_size;
}
