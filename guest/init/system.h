/* Linux's system calls without a C library, and the program's entry. */
#pragma once

#if defined(__x86_64__)
#define CALL_NUMBER(x86_64, generic) (x86_64)
#else
#define CALL_NUMBER(x86_64, generic) (generic)
#endif

enum {
	CALL_CHDIR = CALL_NUMBER(80, 49),
	CALL_CHROOT = CALL_NUMBER(161, 51),
	CALL_CLONE = CALL_NUMBER(56, 220),
	CALL_CLOSE = CALL_NUMBER(3, 57),
	CALL_DELETE_MODULE = CALL_NUMBER(176, 106),
	CALL_EXECVE = CALL_NUMBER(59, 221),
	CALL_EXIT = CALL_NUMBER(60, 93),
	CALL_FACCESSAT = CALL_NUMBER(269, 48),
	CALL_FCHMODAT = CALL_NUMBER(268, 53),
	CALL_FINIT_MODULE = CALL_NUMBER(313, 273),
	CALL_FLOCK = CALL_NUMBER(73, 32),
	CALL_GETDENTS = CALL_NUMBER(217, 61),
	CALL_IOCTL = CALL_NUMBER(16, 29),
	CALL_LINKAT = CALL_NUMBER(265, 37),
	CALL_LSEEK = CALL_NUMBER(8, 62),
	CALL_MKDIRAT = CALL_NUMBER(258, 34),
	CALL_MKNODAT = CALL_NUMBER(259, 33),
	CALL_MMAP = CALL_NUMBER(9, 222),
	CALL_MOUNT = CALL_NUMBER(165, 40),
	CALL_MUNMAP = CALL_NUMBER(11, 215),
	CALL_OPENAT = CALL_NUMBER(257, 56),
	CALL_READ = CALL_NUMBER(0, 63),
	CALL_READLINKAT = CALL_NUMBER(267, 78),
	CALL_REBOOT = CALL_NUMBER(169, 142),
	CALL_SENDFILE = CALL_NUMBER(40, 71),
	CALL_SETSID = CALL_NUMBER(112, 157),
	CALL_SOCKET = CALL_NUMBER(41, 198),
	CALL_STATX = CALL_NUMBER(332, 291),
	CALL_SYMLINKAT = CALL_NUMBER(266, 36),
	CALL_SYNC = CALL_NUMBER(162, 81),
	CALL_SYSLOG = CALL_NUMBER(103, 116),
	CALL_UNAME = CALL_NUMBER(63, 160),
	CALL_UNLINKAT = CALL_NUMBER(263, 35),
	CALL_WAIT4 = CALL_NUMBER(61, 260),
	CALL_WRITE = CALL_NUMBER(1, 64),
};

enum {
	EPERM = 1,
	ENOENT = 2,
	ENOEXEC = 8,
	EAGAIN = 11,
	ENOMEM = 12,
	EACCES = 13,
	EBUSY = 16,
	EEXIST = 17,
	EXDEV = 18,
	ENODEV = 19,
	ENOTDIR = 20,
	EINVAL = 22,
	ENOSPC = 28,
	ENOSYS = 38,
	EOPNOTSUPP = 95,
};

#define SIGCHLD 17
#define AT_FDCWD (-100)
#define O_WRONLY 01
#define O_CREAT 0100
#define O_EXCL 0200
#define O_APPEND 02000
#define O_CLOEXEC 02000000

/* Returns minus the error's number on failure. Arguments that are left out are 0. */
#define call(...) call_with_six(__VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define call_with_six(number, a, b, c, d, e, f, ...) \
	system_call((long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f), number)

long system_call(long a, long b, long c, long d, long e, long f, long number);

/* `stack` has the argument count, the arguments, a NULL, the environment and another NULL. */
void init_main(char **stack);
