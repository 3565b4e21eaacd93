#include "vmm/bpf/shared_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "vmm/base/error.h"

static int failure_to(const char *verb)
{
	error_errno("cannot %s the memory of a BPF map or buffer", verb);
	return -errno;
}

int shared_memory_create(struct shared_memory *memory, const char *name, size_t size)
{
	int descriptor = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (descriptor < 0)
		return failure_to("make");
	*memory = (struct shared_memory){ .exists = true, .descriptor = descriptor };
	if (ftruncate(descriptor, size) ||
	    fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW))
		return failure_to("size");
	return 0;
}

int shared_memory_map(struct shared_memory *memory, size_t size)
{
	void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory->descriptor, 0);

	if (bytes == MAP_FAILED)
		return failure_to("map");
	memory->bytes = bytes;
	memory->mapped = size;
	return 0;
}

int shared_memory_freeze(struct shared_memory *memory)
{
	return fcntl(memory->descriptor, F_ADD_SEALS, F_SEAL_FUTURE_WRITE) ? failure_to("seal") : 0;
}

void shared_memory_free(struct shared_memory *memory)
{
	if (memory->bytes)
		munmap(memory->bytes, memory->mapped);
	if (memory->exists)
		close(memory->descriptor);
	*memory = (struct shared_memory){ 0 };
}
