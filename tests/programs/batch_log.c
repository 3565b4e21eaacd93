/* Preloaded into vmm, tells standard error the number of pieces in each batch of reads. */
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

ssize_t process_vm_readv(pid_t pid, const struct iovec *lvec, unsigned long liovcnt,
			 const struct iovec *rvec, unsigned long riovcnt, unsigned long flags)
{
	ssize_t size = syscall(SYS_process_vm_readv, pid, lvec, liovcnt, rvec, riovcnt, flags);

	if (size > 0)
		dprintf(STDERR_FILENO, "batch of %lu\n", riovcnt);
	return size;
}
