#include "vmm/machine/kvm/memory.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>

#include "vmm/base/error.h"

/* KVM maps a huge page only where the guest's address and ours agree in their low bits. */
#define HUGE_PAGE_SIZE (2ULL << 20)

/* Inaccessible on both sides, so that no overrun reaches or leaves guest RAM unnoticed. */
static size_t reservation_size(const struct guest_memory *memory)
{
	return memory->size + 3 * HUGE_PAGE_SIZE;
}

int guest_memory_create(struct guest_memory *memory)
{
	memory->size = 0;
	for (size_t i = 0; i < memory->count; i++)
		memory->size += memory->ranges[i].size;

	void *reservation = mmap(NULL, reservation_size(memory), PROT_NONE,
				 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (reservation == MAP_FAILED)
		return error_errno("cannot map %zu MiB of guest RAM", memory->size >> 20);
	memory->reservation = reservation;
	memory->bytes = (uint8_t *)reservation + HUGE_PAGE_SIZE +
			(-(uintptr_t)reservation & (HUGE_PAGE_SIZE - 1));
	if (mprotect(memory->bytes, memory->size, PROT_READ | PROT_WRITE))
		return error_errno("cannot get %zu MiB of guest RAM", memory->size >> 20);
	madvise(memory->bytes, memory->size, MADV_HUGEPAGE);
	madvise(memory->bytes, memory->size, MADV_DONTDUMP);
	madvise(memory->bytes, memory->size, MADV_DONTFORK);
	return 0;
}

void guest_memory_destroy(struct guest_memory *memory)
{
	if (memory->reservation)
		munmap(memory->reservation, reservation_size(memory));
	memory->reservation = NULL;
}

int guest_memory_clear(struct guest_memory *memory)
{
	if (madvise(memory->bytes, memory->size, MADV_DONTNEED))
		return error_errno("cannot clear guest RAM");
	return 0;
}

void *guest_memory_at(const struct guest_memory *memory, gpa_t address, uint64_t size)
{
	uint8_t *bytes = memory->bytes;

	for (size_t i = 0; i < memory->count; i++) {
		const struct machine_ram *range = &memory->ranges[i];
		uint64_t offset = address.value - range->start.value;

		if (offset < range->size && size <= range->size - offset)
			return bytes + offset;
		bytes += range->size;
	}
	return NULL;
}

int guest_memory_too_small(const struct guest_memory *memory, uint64_t needed)
{
	return error_of(ERROR_USAGE,
			"the kernel and its initrd need %" PRIu64
			" MiB just to be loaded, and %" PRIu64
			" MiB are there for it: raise --memory",
			(needed >> 20) + 1, memory->ranges[0].size >> 20);
}

int guest_memory_load(const struct guest_memory *memory, gpa_t address, const void *bytes,
		      size_t size)
{
	void *to = guest_memory_at(memory, address, size);

	if (!size)
		return 0;
	if (!to)
		return guest_memory_too_small(memory,
					      address.value + size - memory->ranges[0].start.value);
	memcpy(to, bytes, size);
	return 0;
}
