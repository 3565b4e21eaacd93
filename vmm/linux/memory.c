#include "vmm/linux/memory.h"

#include <inttypes.h>

#include "vmm/base/error.h"
#include "vmm/linux/parts.h"

struct machine *kernel_machine(const struct kernel *kernel)
{
	return kernel->space.machine;
}

const struct arch *kernel_arch(const struct kernel *kernel)
{
	return kernel->space.machine->arch;
}

uint64_t kernel_page_size(const struct kernel *kernel)
{
	return space_page_size(&kernel->space);
}

int kernel_translate(const struct kernel *kernel, gva_t address, struct kernel_mapping *out)
{
	struct page_mapping found;

	if (!address_is_kernel(address) || !space_walk(&kernel->space, address, &found))
		return error_set("guest address 0x%" PRIx64 " is not mapped", address);
	*out = (struct kernel_mapping){ found.address, found.size, found.executable,
					found.writable };
	return 0;
}

gva_t kernel_untag(const struct kernel *kernel, gva_t address)
{
	return kernel_arch(kernel)->paging->split ? (gva_t)bits_signed(address, 55, 0) : address;
}

int kernel_read(const struct kernel *kernel, gva_t address, void *to, size_t size)
{
	for (size_t done = 0, length; done < size; done += length) {
		gva_t at = kernel_untag(kernel, address + done);
		struct kernel_mapping mapping;

		if (!address_is_kernel(at))
			return error_set("user address 0x%" PRIx64 " is not mapped", at);
		if (kernel_translate(kernel, at, &mapping))
			return -1;
		length = MIN(size - done, mapping.size);
		if (machine_read(kernel->space.machine, mapping.address, (char *)to + done, length))
			return -1;
	}
	return 0;
}

gva_t kernel_strip_pointer(const struct kernel *kernel, gva_t address)
{
	return paging_strip(kernel_arch(kernel)->paging, &kernel->space.tables, address);
}
