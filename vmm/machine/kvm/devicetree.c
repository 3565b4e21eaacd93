#include "vmm/machine/kvm/devicetree.h"

#include <inttypes.h>
#include <libfdt.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/random.h>

#include "arch/boot.h"
#include "vmm/base/error.h"
#include "vmm/machine/kvm/host.h"

/* Both Image headers have these two fields. */
#define IMAGE_TEXT_OFFSET 8
#define IMAGE_SIZE 16

/* Kernels map, and reserve, themselves and the tree in blocks of this size. */
#define BLOCK_SIZE (2ULL << 20)

/* In the first cell of a PCI address. */
#define ADDRESS_SLOT_SHIFT 11
#define ADDRESS_MEMORY_32 (2U << 24)

void tree_begin(struct tree *tree, const char *format, ...)
{
	char name[64];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(name, sizeof(name), format, arguments);
	va_end(arguments);
	tree->failure = tree->failure ?: fdt_begin_node(tree->blob, name);
}

void tree_end(struct tree *tree)
{
	tree->failure = tree->failure ?: fdt_end_node(tree->blob);
}

void tree_bytes(struct tree *tree, const char *name, const void *bytes, size_t size)
{
	tree->failure = tree->failure ?: fdt_property(tree->blob, name, bytes, (int)size);
}

void tree_string(struct tree *tree, const char *name, const char *text)
{
	tree_bytes(tree, name, text, strlen(text) + 1);
}

void tree_cells(struct tree *tree, const char *name, const uint32_t *cells, size_t count)
{
	void *room = NULL;

	if (!tree->failure)
		tree->failure = fdt_property_placeholder(tree->blob, name,
							 (int)(count * sizeof(*cells)), &room);
	for (size_t i = 0; i < count && room; i++)
		((fdt32_t *)room)[i] = cpu_to_fdt32(cells[i]);
}

static int describe_choices(struct tree *tree, const char *command_line, uint64_t initrd,
			    size_t initrd_size)
{
	struct {
		uint8_t kaslr[8];
		uint8_t rng[32];
	} seeds;
	char console[32];

	if (getrandom(&seeds, sizeof(seeds), 0) != sizeof(seeds))
		return error_errno("cannot get random numbers for the guest");
	snprintf(console, sizeof(console), "/serial@%x", TREE_SERIAL_BASE);
	tree_begin(tree, "chosen");
	tree_string(tree, "bootargs", command_line);
	tree_string(tree, "stdout-path", console);
	tree_bytes(tree, "kaslr-seed", seeds.kaslr, sizeof(seeds.kaslr));
	tree_bytes(tree, "rng-seed", seeds.rng, sizeof(seeds.rng));
	if (initrd_size) {
		TREE_CELLS(tree, "linux,initrd-start", TREE_WIDE(initrd));
		TREE_CELLS(tree, "linux,initrd-end", TREE_WIDE(initrd + initrd_size));
	}
	tree_end(tree);
	return 0;
}

/* The root cannot name the parent for all: a riscv64 hart's own controller must have none. */
void tree_interrupts(struct tree *tree, const uint32_t *cells, size_t count)
{
	TREE_CELLS(tree, "interrupt-parent", TREE_INTERRUPT_CONTROLLER);
	tree_cells(tree, "interrupts", cells, count);
}

static size_t name_line(const struct tree_line_format *lines, unsigned int number, uint32_t *cells)
{
	memcpy(cells, lines->cells, lines->count * sizeof(*cells));
	cells[lines->number_at] = number;
	return lines->count;
}

static void describe_line(struct tree *tree, const struct tree_line_format *lines,
			  unsigned int number)
{
	uint32_t cells[TREE_INTERRUPT_CELLS];
	size_t count = name_line(lines, number, cells);

	tree_interrupts(tree, cells, count);
}

/* A row has a function's address in three cells, its pin, the controller and the line. */
static void describe_pci_lines(struct tree *tree, const struct devices *devices,
			       const struct tree_line_format *lines)
{
	uint32_t map[DEVICES_MAX_VIRTIO * (5 + TREE_INTERRUPT_CELLS)];
	size_t count = 0;

	for (unsigned int i = 0; i < devices->count; i++) {
		const struct device_slot *slot = &devices->slots[i];
		const uint32_t start[] = { slot->pci_slot << ADDRESS_SLOT_SHIFT, 0, 0, PCI_PIN_A,
					   TREE_INTERRUPT_CONTROLLER };

		memcpy(map + count, start, sizeof(start));
		count += ARRAY_SIZE(start);
		count += name_line(lines, slot->device->irq.number, map + count);
	}
	TREE_CELLS(tree, "#interrupt-cells", 1);
	TREE_CELLS(tree, "interrupt-map-mask", (PCI_SLOTS - 1) << ADDRESS_SLOT_SHIFT, 0, 0, 7);
	tree_cells(tree, "interrupt-map", map, count);
}

static void describe_pci(struct tree *tree, const struct devices *devices,
			 const struct tree_line_format *lines)
{
	tree_begin(tree, "pci@%x", TREE_PCI_CONFIG_BASE);
	tree_string(tree, "compatible", "pci-host-ecam-generic");
	tree_string(tree, "device_type", "pci");
	TREE_CELLS(tree, "#address-cells", 3);
	TREE_CELLS(tree, "#size-cells", 2);
	TREE_CELLS(tree, "reg", TREE_WIDE(TREE_PCI_CONFIG_BASE), TREE_WIDE(PCI_CONFIG_SIZE));
	TREE_CELLS(tree, "bus-range", 0, 0);
	TREE_CELLS(tree, "ranges", ADDRESS_MEMORY_32, TREE_WIDE(TREE_PCI_WINDOW),
		   TREE_WIDE(TREE_PCI_WINDOW), TREE_WIDE(PCI_WINDOW_SIZE));
	tree_bytes(tree, "dma-coherent", "", 0);
	describe_pci_lines(tree, devices, lines);
	tree_end(tree);
}

static void describe_devices(struct tree *tree, const struct devices *devices,
			     const struct tree_line_format *lines)
{
	tree_begin(tree, "serial@%x", TREE_SERIAL_BASE);
	tree_string(tree, "compatible", "ns16550a");
	TREE_CELLS(tree, "reg", TREE_WIDE(TREE_SERIAL_BASE), TREE_WIDE(SERIAL_WINDOW_SIZE));
	TREE_CELLS(tree, "clock-frequency", SERIAL_CLOCK_HZ);
	describe_line(tree, lines, host_layout.serial_irq);
	tree_end(tree);

	for (unsigned int i = 0; i < devices->count; i++) {
		const struct device_slot *slot = &devices->slots[i];

		tree_begin(tree, "virtio@%" PRIx64, slot->address);
		tree_string(tree, "compatible", "virtio,mmio");
		TREE_CELLS(tree, "reg", TREE_WIDE(slot->address),
			   TREE_WIDE(VIRTIO_MMIO_WINDOW_SIZE));
		tree_bytes(tree, "dma-coherent", "", 0);
		describe_line(tree, lines, slot->device->irq.number);
		tree_end(tree);
	}
}

static void begin_root(struct tree *tree, const struct guest_memory *memory)
{
	tree->blob = guest_memory_at(memory, tree->address, BLOCK_SIZE);
	tree->failure = fdt_create(tree->blob, BLOCK_SIZE) ?: fdt_finish_reservemap(tree->blob);
	tree_begin(tree, "%s", "");
	tree_string(tree, "compatible", "linux,dummy-virt");
	tree_string(tree, "model", "Exotrace");
	TREE_CELLS(tree, "#address-cells", 2);
	TREE_CELLS(tree, "#size-cells", 2);

	tree_begin(tree, "memory@%" PRIx64, host_layout.ram_base);
	tree_string(tree, "device_type", "memory");
	TREE_CELLS(tree, "reg", TREE_WIDE(host_layout.ram_base), TREE_WIDE(memory->size));
	tree_end(tree);
}

int tree_start_boot(struct tree *tree, const struct guest_memory *memory,
		    const struct boot_files *files, const char *command_line)
{
	uint64_t offset = boot_field(files->kernel, files->kernel_size, IMAGE_TEXT_OFFSET, 8);
	uint64_t size = boot_field(files->kernel, files->kernel_size, IMAGE_SIZE, 8);

	if (!size || size > UINT32_MAX || offset > UINT32_MAX)
		return error_of(ERROR_USAGE, "the kernel's header gives no usable size");

	uint64_t tree_offset = align_up(offset + MAX(size, files->kernel_size), BLOCK_SIZE);
	uint64_t needed = tree_offset + BLOCK_SIZE + files->initrd_size;

	if (needed > memory->size)
		return guest_memory_too_small(memory, needed);
	tree->kernel_entry = GPA(host_layout.ram_base + offset);
	tree->address = GPA(host_layout.ram_base + tree_offset);
	if (guest_memory_load(memory, tree->kernel_entry, files->kernel, files->kernel_size) ||
	    guest_memory_load(memory, gpa_add(tree->address, BLOCK_SIZE), files->initrd,
			      files->initrd_size))
		return -1;
	begin_root(tree, memory);
	return describe_choices(tree, command_line, tree->address.value + BLOCK_SIZE,
				files->initrd_size);
}

int tree_finish_boot(struct tree *tree, const struct devices *devices,
		     const struct tree_line_format *lines)
{
	describe_devices(tree, devices, lines);
	describe_pci(tree, devices, lines);
	tree_end(tree);
	tree->failure = tree->failure ?: fdt_finish(tree->blob);
	if (tree->failure)
		return error_set("cannot write the device tree: %s", fdt_strerror(tree->failure));
	return 0;
}

bool tree_access(struct devices *devices, struct access *access)
{
	if (access->offset - TREE_PCI_CONFIG_BASE < PCI_CONFIG_SIZE) {
		access->offset -= TREE_PCI_CONFIG_BASE;
		pci_access_config(&devices->bus, access);
		return true;
	}
	if (access->offset - TREE_SERIAL_BASE >= SERIAL_WINDOW_SIZE)
		return false;
	access->offset -= TREE_SERIAL_BASE;
	serial_access(&devices->serial, access);
	return true;
}
