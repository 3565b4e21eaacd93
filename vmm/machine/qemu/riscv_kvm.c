#include "vmm/machine/qemu/riscv_kvm.h"

#include "arch/paging.h"
#include "vmm/base/error.h"
#include "vmm/base/numbers.h"

#define PAGE_SHIFT 12
#define SATP_MODE_SHIFT 60
#define MODE_SV39 8
#define MODE_SV57 10
#define IMAGE_ALIGNMENT (2 * MIB)
#define LARGEST_IMAGE (512 * MIB)

/* The boot protocol's, which stays at the start of a running kernel. */
struct image_header {
	uint8_t before_size[16];
	uint64_t size; /* with the zeroed data, where Linux has its root table */
	uint8_t before_magic[32];
	char magic[4];
};

static bool is_in_ram(const struct machine *machine, uint64_t address)
{
	for (size_t i = 0; i < machine->ram_count; i++) {
		if (address - machine->ram[i].start.value < machine->ram[i].size)
			return true;
	}
	return false;
}

/* Most pages are no tables, and a read outside the RAM would make us ask QEMU for more. */
static bool read_entry(void *machine, gpa_t address, uint64_t *entry)
{
	return is_in_ram(machine, address.value) &&
	       !machine_read(machine, address, entry, sizeof(*entry));
}

static bool walk(struct machine *machine, uint64_t satp, gva_t address, struct page_mapping *out)
{
	const struct arch_paging *paging = machine->arch->paging;
	struct page_tables tables[PAGING_MAX_CANDIDATES];

	return paging->candidates(&(struct vcpu_registers){ .page_root = satp }, tables) &&
	       paging_walk(paging, tables, &(struct entry_reader){ read_entry, machine }, address,
			   out);
}

/* Linux also has tables for only the start of its image, with which it turns paging on. */
static bool tables_hold(struct machine *machine, const struct image_tables *tables)
{
	uint64_t root = tables->satp << PAGE_SHIFT;
	struct page_mapping start, self;

	return walk(machine, tables->satp, tables->mapped_at, &start) &&
	       start.address.value == tables->image.value &&
	       walk(machine, tables->satp, tables->mapped_at + root - tables->image.value, &self) &&
	       self.address.value == root;
}

static bool find_mapping(struct machine *machine, struct image_tables *tables)
{
	const struct arch_paging *paging = machine->arch->paging;

	for (uint64_t at = 0; at < paging->image_window_size;) {
		struct page_mapping mapping = { 0 };

		tables->mapped_at = paging->image_window + at;
		if (walk(machine, tables->satp, tables->mapped_at, &mapping))
			return tables_hold(machine, tables);
		at += MIN(MAX(mapping.size, IMAGE_ALIGNMENT), paging->image_window_size);
	}
	return false;
}

/*
 * The deepest mode comes first, since a lower table of it can pass for the root of a shallow one.
 * The last page comes first, since the tables for booting lie before the lasting ones.
 */
static bool search_image(struct machine *machine, gpa_t image, struct image_tables *out)
{
	struct image_header header;

	if (machine_read(machine, image, &header, sizeof(header)) ||
	    memcmp(header.magic, "RSC\x05", sizeof(header.magic)) != 0 ||
	    header.size > LARGEST_IMAGE)
		return false;
	for (uint64_t mode = MODE_SV57; mode >= MODE_SV39; mode--) {
		for (uint64_t page = header.size >> PAGE_SHIFT; page--;) {
			uint64_t root = (image.value >> PAGE_SHIFT) + page;

			*out = (struct image_tables){ .satp = mode << SATP_MODE_SHIFT | root,
						      .image = image };
			if (find_mapping(machine, out))
				return true;
		}
	}
	return false;
}

static int search_ram(struct machine *machine, struct image_tables *out)
{
	struct image_tables only = { 0 }, found;

	*out = only;
	for (size_t i = 0; i < machine->ram_count; i++) {
		struct machine_ram ram = machine->ram[i];

		for (uint64_t at = align_up(ram.start.value, IMAGE_ALIGNMENT);
		     at - ram.start.value < ram.size; at += IMAGE_ALIGNMENT) {
			if (!search_image(machine, GPA(at), &found))
				continue;
			if (only.satp)
				return error_of(
					ERROR_UNSUPPORTED,
					"the guest's memory holds two kernels, and QEMU does not show which one a riscv64 vCPU runs under KVM; stop and start the guest");
			only = found;
		}
	}
	*out = only;
	return 0;
}

int riscv_kvm_registers(struct machine *machine, json_object *dump, struct image_tables *tables,
			struct vcpu_registers *out)
{
	*out = (struct vcpu_registers){ .pc = reply_hex_after(dump, " pc "),
					.link = reply_hex_after(dump, "x1/ra "),
					.sp = reply_hex_after(dump, "x2/sp "),
					.task = reply_hex_after(dump, "x4/tp "),
					.fp = reply_hex_after(dump, "x8/s0 ") };
	/* A vCPU that has not started is at 0, and one that boots runs at physical addresses. */
	if (!out->pc || is_in_ram(machine, out->pc))
		return 0;
	if (!tables_hold(machine, tables) && search_ram(machine, tables))
		return -1;
	out->page_root = tables->satp;
	out->user = out->page_root && !address_is_kernel(out->pc);
	return 0;
}
