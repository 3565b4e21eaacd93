#include "vmm/machine/qemu/glance.h"

#include <inttypes.h>
#include <stdio.h>

#include "arch/paging.h"
#include "vmm/base/error.h"

/* How long the vCPUs of an arm64 guest may all stay in user space. */
#define PATIENCE_NS (500 * NS_PER_MS)
/* Linux keeps its root table in its image, behind the code. */
#define ROOT_REACH (128ULL << 20)
#define SMALLEST_PAGE 4096

#define SCTLR_MMU 1
#define TCR_BITS(bits) ((64ULL - (bits)) << 16)
#define TCR_4K (2ULL << 30)
#define TCR_16K (1ULL << 30)
#define TCR_64K (3ULL << 30)
#define TCR_LPA2 (1ULL << 59)
#define TCR_LPA (6ULL << 32)

/* The deepest come first, since a lower table of theirs can pass for the root of a shallow one. */
static const uint64_t arm64_controls[] = {
	TCR_4K | TCR_BITS(52) | TCR_LPA2,
	TCR_4K | TCR_BITS(48),
	TCR_4K | TCR_BITS(39),
	TCR_16K | TCR_BITS(52) | TCR_LPA2,
	TCR_16K | TCR_BITS(48),
	TCR_16K | TCR_BITS(47),
	TCR_64K | TCR_BITS(52) | TCR_LPA,
	TCR_64K | TCR_BITS(48) | TCR_LPA,
	TCR_64K | TCR_BITS(42) | TCR_LPA,
};

/* The caller releases the answer, which is a string. */
static json_object *ask(const struct vcpus *vcpus, unsigned int cpu, const char *command)
{
	char arguments[128];

	snprintf(arguments, sizeof(arguments), "{\"command-line\":\"%s\",\"cpu-index\":%u}",
		 command, vcpus->indices[cpu]);
	return monitor_query(vcpus->monitor, "human-monitor-command", arguments);
}

int glance_at(struct vcpus *vcpus, unsigned int cpu, struct vcpu_registers *out)
{
	AUTO_REPLY *dump = ask(vcpus, cpu, "info registers");

	if (!dump)
		return -1;
	if (vcpus->hide_registers)
		return riscv_kvm_registers(vcpus->machine, dump, &vcpus->tables, out);
	if (vcpus->machine->arch->id == ARCH_X86_64)
		*out = (struct vcpu_registers){ .pc = reply_hex_after(dump, "RIP="),
						.page_root = reply_hex_after(dump, "CR3="),
						.page_control = reply_hex_after(dump, "CR4="),
						.system_control = reply_hex_after(dump, "CR0="),
						.user = reply_hex_after(dump, "CPL=") == 3,
						.nesting = nesting_of_x86_64(
							reply_hex_after(dump, "EFER="),
							reply_hex_after(dump, "CR4=")) };
	else if (vcpus->machine->arch->id == ARCH_RISCV64)
		*out = (struct vcpu_registers){ .pc = reply_hex_after(dump, " pc "),
						.vectors = reply_hex_after(dump, " stvec "),
						.page_root = reply_hex_after(dump, " satp "),
						.nesting = reply_hex_after(dump, " V      =") ?
								   NESTING_CERTAIN :
								   NESTING_NONE };
	else
		*out = (struct vcpu_registers){ .pc = reply_hex_after(dump, "PC="),
						.link = reply_hex_after(dump, "X30=") };
	return 0;
}

int glance_where(struct vcpus *vcpus, unsigned int cpu, struct vcpu_registers *out)
{
	static const struct {
		const char *pc, *sp, *fp, *link;
	} labels[ARCH_COUNT] = {
		[ARCH_ARM64] = { "PC=", "SP=", "X29=", "X30=" },
		[ARCH_RISCV64] = { " pc ", "/sp ", "/s0 ", "/ra " },
		[ARCH_X86_64] = { "RIP=", "RSP=", "RBP=", NULL },
	};
	const __auto_type label = &labels[vcpus->machine->arch->id];
	AUTO_REPLY *dump = ask(vcpus, cpu, "info registers");

	if (!dump)
		return -1;
	*out = (struct vcpu_registers){
		.pc = reply_hex_after(dump, label->pc),
		.sp = reply_hex_after(dump, label->sp),
		.fp = reply_hex_after(dump, label->fp),
		.link = label->link ? reply_hex_after(dump, label->link) : 0,
	};
	return 0;
}

gpa_t glance_translate(const struct vcpus *vcpus, unsigned int cpu, gva_t address)
{
	char command[64];

	snprintf(command, sizeof(command), "gva2gpa 0x%" PRIx64, address);

	AUTO_REPLY *answer = ask(vcpus, cpu, command);

	return GPA(reply_hex_after(answer, "gpa: "));
}

/* System management mode is firmware too, but a running kernel comes back from it. */
bool glance_is_booting(struct vcpus *vcpus, const struct vcpu_registers *first)
{
	if (address_is_kernel(first->pc) || first->user || first->nesting != NESTING_NONE)
		return false;

	AUTO_REPLY *dump = ask(vcpus, 0, "info registers");

	return dump && !reply_hex_after(dump, "SMM=");
}

/* Tells which tables take a vCPU's `pc` to `code`. It keeps a copy of the page that it tries. */
struct root_search {
	struct machine *machine;
	gpa_t code;
	gpa_t page;
	uint64_t entries[SMALLEST_PAGE / sizeof(uint64_t)];
};

/* Most pages that are tried lead nowhere, and a read outside RAM asks QEMU if it has gained any. */
static bool is_in_ram(const struct machine *machine, gpa_t address)
{
	for (size_t i = 0; i < machine->ram_count; i++) {
		if (address.value - machine->ram[i].start.value < machine->ram[i].size)
			return true;
	}
	return false;
}

static bool read_entry(void *context, gpa_t address, uint64_t *entry)
{
	struct root_search *search = context;
	uint64_t offset = address.value - search->page.value;

	if (offset >= SMALLEST_PAGE)
		return is_in_ram(search->machine, address) &&
		       !machine_read(search->machine, address, entry, sizeof(*entry));
	*entry = search->entries[offset / sizeof(*entry)];
	return true;
}

static bool leads_to_code(struct root_search *search, const struct vcpu_registers *registers)
{
	const struct arch_paging *paging = search->machine->arch->paging;
	struct page_tables tables[PAGING_MAX_CANDIDATES];
	struct page_mapping mapping;

	return paging->candidates(registers, tables) &&
	       registers->page_root % (1ULL << tables->page_shift) == 0 &&
	       paging_walk(paging, tables, &(struct entry_reader){ read_entry, search },
			   registers->pc, &mapping) &&
	       mapping.address.value == search->code.value;
}

static bool search_root(struct root_search *search, struct vcpu_registers *registers)
{
	gpa_t first = GPA(align_down(search->code.value, SMALLEST_PAGE));

	registers->system_control = SCTLR_MMU;
	for (uint64_t at = 0; at < ROOT_REACH; at += SMALLEST_PAGE) {
		search->page = gpa_add(first, at);
		if (machine_read(search->machine, search->page, search->entries, SMALLEST_PAGE))
			return false;
		registers->page_root = search->page.value;
		for (size_t i = 0; i < ARRAY_SIZE(arm64_controls); i++) {
			registers->page_control = arm64_controls[i];
			if (leads_to_code(search, registers))
				return true;
		}
	}
	return false;
}

/*
 * The monitor shows none of arm64's translation registers, but it translates an address as the vCPU
 * would. So of a vCPU that is in the kernel, they can be inferred. `known` are another vCPU's.
 */
static bool infer_tables(const struct vcpus *vcpus, unsigned int cpu,
			 const struct vcpu_registers *known, struct vcpu_registers *registers)
{
	struct root_search search = { .machine = vcpus->machine, .page = GPA(1ULL << 63) };
	struct vcpu_registers guess = known ? *known : *registers;

	if (!address_is_kernel(registers->pc))
		return false;
	search.code = glance_translate(vcpus, cpu, registers->pc);
	guess.pc = registers->pc;
	guess.link = registers->link;
	if (!search.code.value ||
	    (!leads_to_code(&search, &guess) && !search_root(&search, &guess)))
		return false;
	*registers = guess;
	return true;
}

int glance_take(struct vcpus *vcpus, unsigned int count, struct vcpu_registers *out)
{
	const struct machine *machine = vcpus->machine;
	const struct vcpu_registers *known = NULL;

	for (uint64_t deadline = now_ns() + PATIENCE_NS; now_ns() < deadline;) {
		for (unsigned int cpu = 0; cpu < count; cpu++) {
			if (glance_at(vcpus, cpu, &out[cpu]))
				return -1;
			if (machine->arch->id != ARCH_ARM64 ||
			    infer_tables(vcpus, cpu, known, &out[cpu]))
				known = &out[cpu];
		}
		if (known)
			return 0;
	}
	return error_of(ERROR_BUSY, "no vCPU was seen in the kernel");
}
