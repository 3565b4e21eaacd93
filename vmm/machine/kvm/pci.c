#include "vmm/machine/kvm/pci.h"

#include <string.h>

#define REVISION 1

/* The bits that a guest can change. It learns a BAR's size from those that it cannot. */
static const uint8_t writable[PCI_CFG_SPACE_SIZE] = {
	[PCI_COMMAND] = PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER,
	[PCI_BASE_ADDRESS_0 + 1] = (uint8_t)(~(PCI_BAR_SIZE - 1U) >> 8),
	[PCI_BASE_ADDRESS_0 + 2] = UINT8_MAX,
	[PCI_BASE_ADDRESS_0 + 3] = UINT8_MAX,
	[PCI_INTERRUPT_LINE] = UINT8_MAX,
};

static void put_word(struct pci_function *function, size_t at, uint16_t value)
{
	memcpy(function->config + at, &value, sizeof(value));
}

struct pci_function *pci_plug(struct pci_bus *bus, const struct pci_identity *identity,
			      const struct pci_ops *ops, void *device)
{
	struct pci_function *function = &bus->slots[bus->count++];

	function->ops = ops;
	function->device = device;
	put_word(function, PCI_VENDOR_ID, identity->vendor);
	put_word(function, PCI_DEVICE_ID, identity->device);
	put_word(function, PCI_SUBSYSTEM_VENDOR_ID, identity->vendor);
	put_word(function, PCI_SUBSYSTEM_ID, identity->subsystem);
	put_word(function, PCI_CLASS_DEVICE, identity->class);
	function->config[PCI_REVISION_ID] = REVISION;
	function->config[PCI_INTERRUPT_PIN] = ops ? PCI_PIN_A : 0;
	return function;
}

/* On a PC without DMI tables, Linux believes in a bus only if it has a host bridge. */
void pci_init(struct pci_bus *bus)
{
	static const struct pci_identity generic_bridge = { 0x1b36, 0x0008, 0, 0x0600 };

	pthread_mutex_init(&bus->lock, NULL);
	pci_plug(bus, &generic_bridge, NULL, NULL);
}

static void place_bar(struct pci_bus *bus, struct pci_function *function)
{
	uint64_t from = function->bar;
	uint32_t to;

	memcpy(&to, function->config + PCI_BASE_ADDRESS_0, sizeof(to));
	if (!(function->config[PCI_COMMAND] & PCI_COMMAND_MEMORY) ||
	    to - bus->window >= PCI_WINDOW_SIZE)
		to = 0;
	function->bar = to;
	if (from != to)
		bus->moved(bus->context, function->device, from, to);
}

static void write_config(struct pci_bus *bus, struct pci_function *function,
			 const struct access *access)
{
	uint8_t *config = function->config;
	uint8_t command = config[PCI_COMMAND];

	for (size_t i = 0, at = access->offset; i < access->size; i++, at++)
		config[at] = (config[at] & ~writable[at]) | (access->value >> 8 * i & writable[at]);
	place_bar(bus, function);
	if (command & ~config[PCI_COMMAND] & PCI_COMMAND_MASTER)
		function->ops->stop_dma(function->device);
}

void pci_reset(struct pci_bus *bus)
{
	pthread_mutex_lock(&bus->lock);
	for (unsigned int slot = 1; slot < bus->count; slot++) {
		for (size_t at = 0; at < sizeof(writable); at++)
			bus->slots[slot].config[at] &= ~writable[at];
		place_bar(bus, &bus->slots[slot]);
	}
	pthread_mutex_unlock(&bus->lock);
}

void pci_access_config(struct pci_bus *bus, struct access *access)
{
	uint64_t slot = access->offset >> PCI_SLOT_SHIFT;

	/* The other functions of a slot lie beyond the first one's registers. */
	access->offset %= 1U << PCI_SLOT_SHIFT;
	if (slot >= bus->count || access->offset + access->size > PCI_CFG_SPACE_SIZE) {
		access->value = UINT64_MAX;
		return;
	}

	struct pci_function *function = &bus->slots[slot];

	pthread_mutex_lock(&bus->lock);
	if (access->write && function->ops)
		write_config(bus, function, access);
	if (!access->write && !(function->ops && function->ops->hides(function->device, access)))
		memcpy(&access->value, function->config + access->offset, access->size);
	pthread_mutex_unlock(&bus->lock);
}

bool pci_access_memory(struct pci_bus *bus, struct access *access)
{
	for (unsigned int slot = 1; slot < bus->count; slot++) {
		const struct pci_function *function = &bus->slots[slot];
		uint64_t bar = function->bar;

		if (bar && access->offset - bar < PCI_BAR_SIZE) {
			access->offset -= bar;
			function->ops->access_bar(function->device, access);
			return true;
		}
	}
	return false;
}
