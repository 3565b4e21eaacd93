#include "vmm/machine/icache.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "vmm/base/error.h"

#if defined(__aarch64__)

#define CTR_POLICY(ctr) (((ctr) >> 14) & 3)
#define CTR_POLICY_PIPT 3
#define CTR_DIC (1UL << 29)

int icache_clean(void *written, size_t size)
{
	__builtin___clear_cache(written, (char *)written + size);
	return 0;
}

/* Linux reports VIPT for all CPUs when their policies differ. */
static bool icache_may_alias(void)
{
	uint64_t ctr;

	__asm__ volatile("mrs %0, ctr_el0" : "=r"(ctr));
	return !(ctr & CTR_DIC) && CTR_POLICY(ctr) != CTR_POLICY_PIPT;
}

/*
 * In a virtually indexed cache the guest's alias of a line survives the invalidation of ours, and
 * EL0 cannot drop the whole cache. The kernel does so, on every CPU, for a debugger's write to any
 * executable page.
 */
static int drop_whole_icache(void)
{
	size_t size = (size_t)getpagesize();
	void *page = mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int memory = open("/proc/self/mem", O_WRONLY | O_CLOEXEC);
	int result = 0;

	if (page == MAP_FAILED || memory < 0 || pwrite(memory, "", 1, (off_t)page) != 1)
		result = error_errno("cannot flush the instruction cache through /proc/self/mem");
	if (memory >= 0)
		close(memory);
	if (page != MAP_FAILED)
		munmap(page, size);
	return result;
}

/* Entering the guest again is the context synchronisation that each vCPU still needs. */
int icache_finish(bool own_vcpus)
{
	return icache_may_alias() ? drop_whole_icache() : 0;
}

#else

int icache_clean(void *written, size_t size)
{
	return 0;
}

#if defined(__riscv)

/* The kernel's flush reaches only harts that run this process, so go to each hart and fence. */
static int fence_every_hart(void)
{
	cpu_set_t original, one;
	long fenced = 0;

	if (sched_getaffinity(0, sizeof(original), &original))
		return error_errno("cannot read this thread's CPU affinity");
	for (int hart = 0; hart < CPU_SETSIZE && hart < sysconf(_SC_NPROCESSORS_CONF); hart++) {
		CPU_ZERO(&one);
		CPU_SET(hart, &one);
		if (sched_setaffinity(0, sizeof(one), &one))
			continue;
		__asm__ volatile("fence.i" ::: "memory");
		fenced++;
	}
	sched_setaffinity(0, sizeof(original), &original);
	if (fenced < sysconf(_SC_NPROCESSORS_ONLN))
		return error_of(
			ERROR_DENIED,
			"cannot flush the instruction cache of every host CPU: run vmm in a cpuset that has them all");
	return 0;
}

int icache_finish(bool own_vcpus)
{
	__asm__ volatile("fence rw, rw" ::: "memory");
	if (!own_vcpus)
		return fence_every_hart();
	if (syscall(SYS_riscv_flush_icache, 0UL, ~0UL, 0UL))
		return error_errno("cannot flush the instruction caches");
	return 0;
}

#else

/* Caches are coherent, and entering the guest again serialises each vCPU. */
int icache_finish(bool own_vcpus)
{
	return 0;
}

#endif
#endif
