#include "vmm/base/shed.h"

#include <link.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

/* What is needed again comes back from the file. */
static int shed_library(struct dl_phdr_info *library, size_t size, void *unused)
{
	for (size_t i = 0; library->dlpi_name[0] == '/' && i < library->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
		uintptr_t start = library->dlpi_addr + segment->p_vaddr;
		uintptr_t into = start % getpagesize();

		if (segment->p_type == PT_LOAD && !(segment->p_flags & PF_W))
			madvise((void *)(start - into), into + segment->p_filesz, MADV_DONTNEED);
	}
	return 0;
}

void shed_memory(void)
{
	malloc_trim(0);
	dl_iterate_phdr(shed_library, NULL);
}
