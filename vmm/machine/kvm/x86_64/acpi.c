#include "vmm/machine/kvm/x86_64/acpi.h"

#include "vmm/base/buffer.h"
#include "vmm/base/error.h"
#include "vmm/machine/kvm/x86_64/pc.h"

#define PACKED __attribute__((packed))
#define APPEND(buffer, ...)                                     \
	buffer_append(buffer, (const uint8_t[]){ __VA_ARGS__ }, \
		      sizeof((const uint8_t[]){ __VA_ARGS__ }))
#define BYTES_16(value) (uint8_t)(value), (uint8_t)((value) >> 8)
#define BYTES_32(value) BYTES_16(value), BYTES_16((value) >> 16)

enum aml_code {
	AML_NAME = 0x08,
	AML_BYTE = 0x0a,
	AML_DOUBLE_WORD = 0x0c,
	AML_STRING = 0x0d,
	AML_SCOPE = 0x10,
	AML_BUFFER = 0x11,
	AML_PACKAGE = 0x12,
	AML_EXTENDED = 0x5b,
	AML_DEVICE = 0x82,
};

enum resource_code {
	RESOURCE_PORTS = 0x47,
	RESOURCE_END = 0x79,
	RESOURCE_MEMORY = 0x86,
	RESOURCE_WINDOW_32 = 0x87,
	RESOURCE_WINDOW_16 = 0x88,
	RESOURCE_INTERRUPT = 0x89,
};

#define WINDOW_OF_MEMORY 0
#define WINDOW_OF_BUSES 2
#define WINDOW_FIXED 0x0c
#define WINDOW_WRITABLE 1

/*
 * Both are level-triggered. A virtio device has one line for both of its transports, so it must be
 * active low, as PCI's are. KVM's I/O APIC pays no heed to that.
 */
#define LINE_ACTIVE_HIGH 1
#define LINE_ACTIVE_LOW 5

#define PORTS(first, count) RESOURCE_PORTS, 1, BYTES_16(first), BYTES_16(first), 1, count
#define MEMORY(start, size) RESOURCE_MEMORY, BYTES_16(9), 1, BYTES_32(start), BYTES_32(size)
#define LINE(number, flags) RESOURCE_INTERRUPT, BYTES_16(6), flags, 1, BYTES_32(number)
/* After the flags: granularity, first, last, translation and size. */
#define WINDOW(bits, kind, flags, start, size)                                            \
	RESOURCE_WINDOW_##bits, BYTES_16(3 + 5 * (bits) / 8), kind, WINDOW_FIXED, flags,  \
		BYTES_##bits(0), BYTES_##bits(start), BYTES_##bits((start) + (size) - 1), \
		BYTES_##bits(0), BYTES_##bits(size)

#define FADT_NO_VGA (1U << 2)
#define FADT_NO_CMOS_CLOCK (1U << 5)
#define FADT_NO_FIXED_BUTTONS (3U << 4)
#define FADT_HAS_RESET (1U << 10)
#define FADT_HARDWARE_REDUCED (1U << 20)

struct root_pointer {
	char signature[8];
	uint8_t old_checksum;
	char oem[6];
	uint8_t revision;
	uint32_t rsdt;
	uint32_t length;
	uint64_t xsdt;
	uint8_t checksum;
	uint8_t reserved[3];
} PACKED;

struct table_header {
	char signature[4];
	uint32_t length;
	uint8_t revision;
	uint8_t checksum;
	char oem[6];
	char oem_table[8];
	uint32_t oem_revision;
	char creator[4];
	uint32_t creator_revision;
} PACKED;

struct generic_address {
	uint8_t space;
	uint8_t bits;
	uint8_t first_bit;
	uint8_t access_size;
	uint64_t address;
} PACKED;

#define BYTE_PORT(port) { .space = 1, .bits = 8, .access_size = 1, .address = (port) }

/* What follows the header in revision 6. Reduced hardware has no use for the gaps. */
struct fadt {
	uint8_t gap_1[73];
	uint16_t boot_flags;
	uint8_t gap_2;
	uint32_t flags;
	struct generic_address reset;
	uint8_t reset_value;
	uint8_t gap_3[11];
	uint64_t dsdt;
	uint8_t gap_4[96];
	struct generic_address sleep_control;
	struct generic_address sleep_status;
	uint64_t hypervisor;
} PACKED;

_Static_assert(sizeof(struct table_header) + sizeof(struct fadt) == 276, "the FADT's length");

static uint8_t checksum(const void *bytes, size_t size)
{
	uint8_t sum = 0;

	for (size_t i = 0; i < size; i++)
		sum += ((const uint8_t *)bytes)[i];
	return -sum;
}

/* Returns the table's guest-physical address. */
static uint64_t add_table(struct buffer *area, const char *signature, uint8_t revision,
			  const void *body, size_t size)
{
	struct table_header header = {
		.length = (uint32_t)(sizeof(header) + size),
		.revision = revision,
		.oem = { 'E', 'X', 'O', 'T', 'R', 'C' },
		.oem_table = { 'E', 'X', 'O', 'T', 'R', 'A', 'C', 'E' },
		.creator = { 'E', 'X', 'O', 'T' },
	};

	while (area->size % 16 && !area->failed)
		buffer_putc(area, 0);

	uint64_t address = PC_ACPI_BASE + area->size;

	memcpy(header.signature, signature, sizeof(header.signature));
	header.checksum = checksum(&header, sizeof(header)) + checksum(body, size);
	buffer_append(area, &header, sizeof(header));
	buffer_append(area, body, size);
	return address;
}

/* Leaves room for a package's length, in the two-byte form that reaches 4095. */
static size_t begin_package(struct buffer *aml)
{
	APPEND(aml, 0, 0);
	return aml->size - 2;
}

static void end_package(struct buffer *aml, size_t start)
{
	size_t length = aml->size - start;

	if (!aml->failed)
		memcpy(aml->data + start, (uint8_t[]){ 0x40 | (length & 0xf), length >> 4 }, 2);
}

static void add_name(struct buffer *aml, const char *name)
{
	buffer_printf(aml, "%c%s", AML_NAME, name);
}

/* Returns where the device's package starts. Its name and its _UID come from `number`. */
static size_t begin_device(struct buffer *aml, const char *id, uint8_t number)
{
	APPEND(aml, AML_EXTENDED, AML_DEVICE);

	size_t device = begin_package(aml);

	buffer_printf(aml, "D%03u", number);
	add_name(aml, "_HID");
	buffer_putc(aml, AML_STRING);
	buffer_append(aml, id, strlen(id) + 1);
	add_name(aml, "_UID");
	APPEND(aml, AML_BYTE, number);
	return device;
}

static void add_resources(struct buffer *aml, const uint8_t *resources, size_t size)
{
	add_name(aml, "_CRS");
	buffer_putc(aml, AML_BUFFER);

	size_t start = begin_package(aml);

	APPEND(aml, AML_BYTE, size + 2);
	buffer_append(aml, resources, size);
	APPEND(aml, RESOURCE_END, 0);
	end_package(aml, start);
}

static void add_device(struct buffer *aml, const char *id, uint8_t irq, const uint8_t *resources,
		       size_t size)
{
	size_t device = begin_device(aml, id, irq);

	add_resources(aml, resources, size);
	end_package(aml, device);
}

/* A row has the slot with any function, pin A, no link device, and the line. */
static void add_pci_lines(struct buffer *aml, const struct devices *devices)
{
	add_name(aml, "_PRT");
	buffer_putc(aml, AML_PACKAGE);

	size_t table = begin_package(aml);

	APPEND(aml, devices->count);
	for (unsigned int i = 0; i < devices->count; i++) {
		const struct device_slot *slot = &devices->slots[i];

		buffer_putc(aml, AML_PACKAGE);

		size_t row = begin_package(aml);

		APPEND(aml, 4, AML_DOUBLE_WORD, BYTES_32(slot->pci_slot << 16 | 0xffff), AML_BYTE,
		       0, AML_BYTE, 0, AML_BYTE, slot->device->irq.number);
		end_package(aml, row);
	}
	end_package(aml, table);
}

static void add_pci(struct buffer *aml, const struct devices *devices)
{
	const uint8_t windows[] = {
		WINDOW(16, WINDOW_OF_BUSES, 0, 0, 1),
		WINDOW(32, WINDOW_OF_MEMORY, WINDOW_WRITABLE, devices->bus.window, PCI_WINDOW_SIZE),
	};
	size_t device = begin_device(aml, "PNP0A03", 0);

	add_resources(aml, windows, sizeof(windows));
	add_pci_lines(aml, devices);
	end_package(aml, device);
}

static void add_devices(struct buffer *aml, const struct devices *devices)
{
	const uint8_t serial[] = { PORTS(PC_SERIAL_PORT, SERIAL_WINDOW_SIZE),
				   LINE(devices->serial.irq.number, LINE_ACTIVE_HIGH) };

	add_device(aml, "PNP0501", devices->serial.irq.number, serial, sizeof(serial));
	for (unsigned int i = 0; i < devices->count; i++) {
		const struct device_slot *slot = &devices->slots[i];
		const uint8_t virtio[] = { MEMORY(slot->address, VIRTIO_MMIO_WINDOW_SIZE),
					   LINE(slot->device->irq.number, LINE_ACTIVE_LOW) };

		add_device(aml, "LNRO0005", slot->device->irq.number, virtio, sizeof(virtio));
	}
	add_pci(aml, devices);
}

static uint64_t add_dsdt(struct buffer *area, const struct devices *devices)
{
	AUTO_BUFFER aml = { 0 };

	buffer_putc(&aml, AML_SCOPE);

	size_t start = begin_package(&aml);

	buffer_puts(&aml, "\\_SB_");
	add_devices(&aml, devices);
	end_package(&aml, start);
	add_name(&aml, "_S5_");
	buffer_putc(&aml, AML_PACKAGE);
	start = begin_package(&aml);
	APPEND(&aml, 2, AML_BYTE, PC_SLEEP_TYPE_OFF, AML_BYTE, PC_SLEEP_TYPE_OFF);
	end_package(&aml, start);
	area->failed |= aml.failed;
	return add_table(area, "DSDT", 2, aml.data, aml.size);
}

static uint64_t add_fadt(struct buffer *area, uint64_t dsdt)
{
	struct fadt fadt = {
		.boot_flags = FADT_NO_VGA | FADT_NO_CMOS_CLOCK,
		.flags = FADT_HARDWARE_REDUCED | FADT_HAS_RESET | FADT_NO_FIXED_BUTTONS,
		.reset = BYTE_PORT(PC_RESET_PORT),
		.reset_value = PC_RESET_VALUE,
		.dsdt = dsdt,
		.sleep_control = BYTE_PORT(PC_SLEEP_CONTROL_PORT),
		.sleep_status = BYTE_PORT(PC_SLEEP_STATUS_PORT),
	};

	return add_table(area, "FACP", 6, &fadt, sizeof(fadt));
}

static uint64_t add_madt(struct buffer *area, unsigned int cpus)
{
	AUTO_BUFFER body = { 0 };

	APPEND(&body, BYTES_32(PC_LOCAL_APIC_BASE), BYTES_32(0));
	/* Type 0, a local APIC: length, processor, APIC id, enabled. */
	for (unsigned int cpu = 0; cpu < cpus; cpu++)
		APPEND(&body, 0, 8, cpu, cpu, BYTES_32(1));
	/* Type 1, the I/O APIC: length, id, reserved, address, first interrupt. */
	APPEND(&body, 1, 12, 0, 0, BYTES_32(PC_IO_APIC_BASE), BYTES_32(0));
	area->failed |= body.failed;
	return add_table(area, "APIC", 4, body.data, body.size);
}

int acpi_write(const struct vm *vm, const struct devices *devices)
{
	AUTO_BUFFER area = { 0 };
	struct root_pointer root = {
		.signature = { 'R', 'S', 'D', ' ', 'P', 'T', 'R', ' ' },
		.oem = { 'E', 'X', 'O', 'T', 'R', 'C' },
		.revision = 2,
		.length = sizeof(root),
	};
	uint64_t tables[2];

	buffer_append(&area, &root, sizeof(root));
	tables[0] = add_fadt(&area, add_dsdt(&area, devices));
	tables[1] = add_madt(&area, vm->cpus);
	root.xsdt = add_table(&area, "XSDT", 1, tables, sizeof(tables));
	root.old_checksum = checksum(&root, offsetof(struct root_pointer, length));
	root.checksum = checksum(&root, sizeof(root));
	if (area.failed)
		return error_set("out of memory");
	memcpy(area.data, &root, sizeof(root));
	return guest_memory_load(vm->memory, GPA(PC_ACPI_BASE), area.data, area.size);
}
