#include "vmm/machine/kvm/sandbox.h"

#include <errno.h>
#include <linux/kvm.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/error.h"

#define LOW_WORD 0xffffffffULL /* the kernel ignores the rest of an int argument */
#define IOCTL_TYPE_MASK (_IOC_TYPEMASK << _IOC_TYPESHIFT)

/* By name, since no CPU has them all. */
static const char always_allowed[] =
	/* memory */
	"brk madvise membarrier memfd_create mincore mlock mmap mprotect mremap msync munlock munmap "
	"riscv_flush_icache riscv_hwprobe "
	/* threads and signals */
	"exit exit_group futex get_mempolicy getcpu gettid restart_syscall rseq rt_sigaction "
	"rt_sigpending rt_sigprocmask rt_sigreturn rt_sigsuspend rt_sigtimedwait sched_get_priority_max "
	"sched_get_priority_min sched_getaffinity sched_getparam sched_getscheduler sched_yield "
	"set_robust_list set_tid_address sigaltstack signalfd signalfd4 wait4 waitid "
	/* time */
	"alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday nanosleep pause "
	"setitimer time timer_create timer_delete timer_gettime timer_settime timerfd_create "
	"timerfd_gettime timerfd_settime times "
	/* descriptors */
	"close copy_file_range dup dup2 dup3 epoll_create epoll_create1 epoll_ctl epoll_pwait "
	"epoll_pwait2 epoll_wait eventfd eventfd2 fadvise64 fallocate fcntl fdatasync flock fsync "
	"ftruncate lseek pipe pipe2 poll ppoll pread64 preadv preadv2 pselect6 pwrite64 pwritev "
	"pwritev2 read readv select sendfile write writev "
	/* files: outputs, their atomic replacement, handlers */
	"access chmod creat faccessat faccessat2 fchmod fchmodat fstat fstatfs getcwd getdents64 link "
	"linkat lstat mkdir mkdirat newfstatat open openat readlink readlinkat rename renameat "
	"renameat2 rmdir stat statfs statx umask unlink unlinkat "
	/* the control socket */
	"accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmsg "
	"sendmsg sendto setsockopt shutdown "
	/* facts about ourselves */
	"getegid geteuid getgid getpgid getpgrp getpid getppid getrandom getrlimit getrusage getsid "
	"getuid sysinfo uname";

struct condition {
	const char *name;
	uint64_t mask;
	uint64_t value;
	unsigned int argument;
};

static int allow(scmp_filter_ctx filter, const struct condition *condition)
{
	int number = seccomp_syscall_resolve_name(condition->name);
	struct scmp_arg_cmp test = { condition->argument, SCMP_CMP_MASKED_EQ, condition->mask,
				     condition->value };

	if (number < 0)
		return 0;
	return seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, number, !!condition->mask, &test);
}

static int allow_plain_calls(scmp_filter_ctx filter)
{
	char names[sizeof(always_allowed)];
	char *rest = memcpy(names, always_allowed, sizeof(names));
	int result = 0;

	while (rest && !result)
		result = allow(filter, &(struct condition){ .name = strsep(&rest, " ") });
	return result;
}

static int allow_narrowed_calls(scmp_filter_ctx filter)
{
	const struct condition conditions[] = {
		{ "ioctl", IOCTL_TYPE_MASK, KVMIO << _IOC_TYPESHIFT, 1 },
		/* For the notifications of a BPF tool, whose launcher was forked before. */
		{ "ioctl", IOCTL_TYPE_MASK, SECCOMP_IOC_MAGIC << _IOC_TYPESHIFT, 1 },
		{ "ioctl", LOW_WORD, TCGETS, 1 },
		{ "ioctl", LOW_WORD, TIOCGPGRP, 1 },
		{ "ioctl", LOW_WORD, TIOCGWINSZ, 1 },
		{ "ioctl", LOW_WORD, TIOCOUTQ, 1 },
		{ "ioctl", LOW_WORD, FIONREAD, 1 },
		{ "clone", CLONE_THREAD, CLONE_THREAD, 0 },
		{ "socket", LOW_WORD, AF_UNIX, 0 },
		{ "socketpair", LOW_WORD, AF_UNIX, 0 },
		{ "kill", LOW_WORD, (uint64_t)getpid(), 0 },
		{ "tgkill", LOW_WORD, (uint64_t)getpid(), 0 },
		{ "prlimit64", LOW_WORD, 0, 0 },
		{ "prctl", LOW_WORD, PR_SET_NAME, 0 },
		{ "prctl", LOW_WORD, PR_GET_NAME, 0 },
	};
	int result = 0;

	for (size_t i = 0; i < ARRAY_SIZE(conditions) && !result; i++)
		result = allow(filter, &conditions[i]);
	return result;
}

/* These return a negative errno. */
static int build_and_load(scmp_filter_ctx filter)
{
	int result = seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1);

	result = result ?: seccomp_attr_set(filter, SCMP_FLTATR_API_SYSRAWRC, 1);
	result = result ?: seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(EPERM));
	/* Each hypercall is one ioctl, so that is tested first. */
	result = result ?: seccomp_syscall_priority(filter, SCMP_SYS(ioctl), UINT8_MAX);
	/* A filter cannot see clone3's flags. On ENOSYS the C library falls back to clone. */
	result = result ?: seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);
	result = result ?: allow_plain_calls(filter);
	result = result ?: allow_narrowed_calls(filter);
	return result ?: seccomp_load(filter);
}

int sandbox_enter(void)
{
	static bool entered;

	if (entered)
		return 0;

	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
	int result = filter ? build_and_load(filter) : -ENOMEM;

	seccomp_release(filter);
	if (result)
		return error_set("cannot install the seccomp filter (try --backend qemu): %s",
				 strerror(-result));
	entered = true;
	return 0;
}
