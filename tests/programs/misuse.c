/* Makes system calls with bad arguments, so that errors are born all over the kernel. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NONSENSE 0x7ffffff0L

static void write_nonsense(const char *path)
{
	int file = open(path, O_WRONLY);

	syscall(SYS_write, file, "x", 1);
	close(file);
}

int main(void)
{
	static const long calls[] = {
		SYS_pipe2,	SYS_dup3,	  SYS_eventfd2,	     SYS_faccessat2,
		SYS_prlimit64,	SYS_unlinkat,	  SYS_renameat2,     SYS_statx,
		SYS_mprotect,	SYS_madvise,	  SYS_mlock2,	     SYS_sched_setscheduler,
		SYS_socket,	SYS_timer_create, SYS_rt_sigaction,  SYS_epoll_ctl,
		SYS_getsockopt, SYS_setsockopt,	  SYS_timer_settime, SYS_timer_gettime,
		SYS_semget,	SYS_shmctl,	  SYS_msgctl,	     SYS_semctl,
		SYS_linkat,	SYS_fchownat,	  SYS_getxattr,	     SYS_fallocate,
		SYS_ftruncate,	SYS_truncate,	  SYS_waitid,	     SYS_sched_getattr,
	};
	int descriptor = socket(AF_INET, SOCK_DGRAM, 0);

	for (size_t i = 0; i < sizeof(calls) / sizeof(calls[0]); i++) {
		syscall(calls[i], -NONSENSE, -NONSENSE, NONSENSE, NONSENSE, NONSENSE, NONSENSE);
		syscall(calls[i], descriptor, 0, NONSENSE, NONSENSE, NONSENSE, NONSENSE);
	}
	write_nonsense("/proc/sys/kernel/pid_max");
	write_nonsense("/proc/sys/fs/file-max");
	write_nonsense("/proc/self/oom_score_adj");
	return 0;
}
