#include "vmm/machine/dump/notes.h"

#include <elf.h>
#include <stdio.h>

#include "arch/paging.h"
#include "vmm/base/error.h"
#include "vmm/base/numbers.h"
#include "vmm/machine/dump/vmcoreinfo.h"

/* Offsets in struct elf_prstatus, and its size for each CPU. */
#define STATUS_PID 32
#define STATUS_REGISTERS 112

static const size_t status_sizes[ARCH_COUNT] = {
	[ARCH_ARM64] = 392,
	[ARCH_RISCV64] = 376,
	[ARCH_X86_64] = 336,
};

/* Words of its registers. */
enum {
	ARM64_FP = 29,
	ARM64_LINK,
	ARM64_SP,
	ARM64_PC,
	ARM64_STATE
};
enum {
	RISCV64_PC,
	RISCV64_LINK,
	RISCV64_SP,
	RISCV64_TP = 4,
	RISCV64_FP = 8
};
enum {
	X86_64_FP = 4,
	X86_64_PC = 16,
	X86_64_CS,
	X86_64_SP = 19,
	X86_64_GS_BASE = 22
};

/* Words of the note that QEMU adds for each x86 vCPU. */
enum {
	QEMU_CR0 = 49,
	QEMU_CR3 = 52,
	QEMU_CR4,
	QEMU_KERNEL_GS_BASE,
	QEMU_WORDS
};

#define PSTATE_LEVEL 0xc
#define PSTATE_32_BIT 0x10

struct note {
	uint32_t type;
	const char *name;
	size_t name_size;
	const char *bytes;
	size_t size;
};

static uint64_t word_at(const char *bytes, size_t index)
{
	return number_at(bytes + 8 * index, 8);
}

static struct vcpu_registers general_registers(enum arch_id id, const char *words)
{
	if (id == ARCH_ARM64)
		return (struct vcpu_registers){
			.pc = word_at(words, ARM64_PC),
			.sp = word_at(words, ARM64_SP),
			.fp = word_at(words, ARM64_FP),
			.link = word_at(words, ARM64_LINK),
			.user = !(word_at(words, ARM64_STATE) & PSTATE_LEVEL) ||
				(word_at(words, ARM64_STATE) & PSTATE_32_BIT),
		};
	if (id == ARCH_RISCV64)
		return (struct vcpu_registers){
			.pc = word_at(words, RISCV64_PC),
			.sp = word_at(words, RISCV64_SP),
			.fp = word_at(words, RISCV64_FP),
			.link = word_at(words, RISCV64_LINK),
			.task = word_at(words, RISCV64_TP),
			.user = !address_is_kernel(word_at(words, RISCV64_PC) |
						   word_at(words, RISCV64_SP)),
		};
	return (struct vcpu_registers){
		.pc = word_at(words, X86_64_PC),
		.sp = word_at(words, X86_64_SP),
		.fp = word_at(words, X86_64_FP),
		.task = word_at(words, X86_64_GS_BASE),
		.user = (word_at(words, X86_64_CS) & 3) == 3,
	};
}

static int take_status(struct machine *machine, const struct note *note)
{
	struct machine_dump *dump = machine->dump;

	for (enum arch_id id = 0; !machine->arch && id < ARCH_COUNT; id++) {
		if (note->size == status_sizes[id])
			machine->arch = arch_get(id);
	}
	if (!machine->arch || note->size != status_sizes[machine->arch->id])
		return error_set(
			"its registers are not those of an arm64, riscv64 or x86-64 CPU in 64-bit mode");
	if (machine->cpus == EXO_MAX_CPUS)
		return error_set("it has more than %d CPUs, which is the limit", EXO_MAX_CPUS);

	unsigned int cpu = machine->cpus++;

	dump->registers[cpu] = general_registers(machine->arch->id, note->bytes + STATUS_REGISTERS);
	dump->tids[cpu] = number_at(note->bytes + STATUS_PID, 4);
	/* QEMU has the vCPU's number there, counted from 1. */
	dump->has_tids |= dump->tids[cpu] != machine->cpus;
	return 0;
}

static void take_system_registers(struct vcpu_registers *registers, const struct note *note)
{
	registers->system_control = word_at(note->bytes, QEMU_CR0);
	registers->page_root = word_at(note->bytes, QEMU_CR3);
	registers->page_control = word_at(note->bytes, QEMU_CR4);
	registers->task_swapped = word_at(note->bytes, QEMU_KERNEL_GS_BASE);
	registers->user &= registers->system_control & 1;
	registers->nesting = nesting_of_x86_64(0, registers->page_control);
}

static bool note_is(const struct note *note, const char *name, uint32_t type)
{
	return note->type == type && note->name_size == strlen(name) + 1 &&
	       !memcmp(note->name, name, note->name_size);
}

/* Returns 1 and moves `at` on, 0 at the end, or -1. */
static int note_next(const struct buffer *notes, size_t *at, struct note *out)
{
	Elf64_Nhdr header;

	if (*at + sizeof(header) > notes->size)
		return 0;
	memcpy(&header, notes->data + *at, sizeof(header));

	size_t name = *at + sizeof(header), bytes = name + align_up(header.n_namesz, 4);

	if (bytes + header.n_descsz > notes->size)
		return error_set("its notes are damaged");
	*out = (struct note){ header.n_type, notes->data + name, header.n_namesz,
			      notes->data + bytes, header.n_descsz };
	*at = bytes + align_up(header.n_descsz, 4);
	return 1;
}

int dump_notes_read(struct machine *machine, const struct buffer *notes)
{
	struct machine_dump *dump = machine->dump;
	unsigned int completed = 0;
	struct note note;
	int found;

	for (size_t at = 0; (found = note_next(notes, &at, &note)) > 0;) {
		if (memmem(note.name, note.name_size, "VMCOREINFO", strlen("VMCOREINFO")) &&
		    vmcoreinfo_check(note.bytes, note.size))
			return -1;
		if (note_is(&note, "CORE", NT_AUXV))
			return error_set("it is the core file of a process, and not of a machine");
		if (note_is(&note, "CORE", NT_PRSTATUS) && take_status(machine, &note))
			return -1;
		if (note_is(&note, "QEMU", 0) && note.size >= QEMU_WORDS * sizeof(uint64_t) &&
		    completed < machine->cpus)
			take_system_registers(&dump->registers[completed++], &note);
		if (note_is(&note, "VMCOREINFO", 0) && machine->arch)
			dump->root_hint = vmcoreinfo_root(machine->arch, note.bytes, note.size);
	}
	dump->has_system_registers = completed && completed == machine->cpus;
	/* QEMU's numbers have gaps where vCPUs were unplugged. */
	dump->has_tids &= !completed;
	if (!found && !machine->arch)
		return error_set("it does not say what its CPU is");
	return found;
}
