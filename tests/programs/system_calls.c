/*
 * Makes known system calls without a C library, for any ABI of the three CPUs, and ends with 42.
 * The first is close(-77), and the path of the third lies in a page that was never touched.
 */
#if defined(__x86_64__)
enum {
	CLOSE = 3,
	OPENAT = 257,
	LSEEK = 8,
	WRITE = 1,
	FSTAT = 5,
	GETPPID = 110,
	EXECVE = 59,
	UTIMENSAT = 280,
	EXIT = 231,
	MMAP = 9
};
#elif defined(__i386__)
enum {
	CLOSE = 6,
	OPENAT = 295,
	LSEEK = 19,
	WRITE = 4,
	FSTAT = 108,
	GETPPID = 64,
	EXECVE = 11,
	UTIMENSAT = 320,
	EXIT = 252,
	MMAP = 192
};
#elif defined(__arm__)
enum {
	CLOSE = 6,
	OPENAT = 322,
	LSEEK = 19,
	WRITE = 4,
	FSTAT = 108,
	GETPPID = 64,
	EXECVE = 11,
	UTIMENSAT = 348,
	EXIT = 248,
	MMAP = 192
};
#else
enum {
	CLOSE = 57,
	OPENAT = 56,
	LSEEK = 62,
	WRITE = 64,
	FSTAT = 80,
	GETPPID = 173,
	EXECVE = 221,
	UTIMENSAT = 88,
	EXIT = 94,
	MMAP = 222
};
#endif

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a name to declare */
#define IN(name, place, value) register long name __asm__(place) = (value)

static long call(long number, long a, long b, long c, long d, long e, long f)
{
#if defined(__x86_64__)
	IN(r10, "r10", d);
	IN(r8, "r8", e);
	IN(r9, "r9", f);
	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
			 : "rcx", "r11", "memory");
	return number;
#elif defined(__i386__)
	const long both[] = { number, f };

	__asm__ volatile("push %%ebp; mov 4(%%eax), %%ebp; mov (%%eax), %%eax; int $0x80; pop %%ebp"
			 : "=a"(number)
			 : "a"(both), "b"(a), "c"(b), "d"(c), "S"(d), "D"(e)
			 : "memory");
	return number;
#else
#if defined(__riscv)
#define PLACE(n) "a" #n
#define NUMBER "a7"
#define TRAP "ecall"
#elif defined(__arm__)
#define PLACE(n) "r" #n
#define NUMBER "r7"
#define TRAP "svc 0"
#else
#define PLACE(n) "x" #n
#define NUMBER "x8"
#define TRAP "svc 0"
#endif
	IN(first, PLACE(0), a);
	IN(second, PLACE(1), b);
	IN(third, PLACE(2), c);
	IN(fourth, PLACE(3), d);
	IN(fifth, PLACE(4), e);
	IN(sixth, PLACE(5), f);
	IN(which, NUMBER, number);
	__asm__ volatile(TRAP
			 : "+r"(first)
			 : "r"(second), "r"(third), "r"(fourth), "r"(fifth), "r"(sixth), "r"(which)
			 : "memory");
	return first;
#endif
}

#define CALL(...) CALL_PADDED(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
#define CALL_PADDED(number, a, b, c, d, e, f, ...) \
	call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

static const char cold[1 << 18] __attribute__((aligned(1 << 17))) = "/no/such/cold";
static const char *const words[] = { "missing", "two words", "3", 0 };
static char status[256];

__attribute__((noreturn)) void start(void)
{
	CALL(CLOSE, -77);

	long file = CALL(OPENAT, -100, "/tmp/calls", 01102, 0640);

	CALL(OPENAT, -100, cold);
	CALL(OPENAT, -100, 16);
	CALL(WRITE, file, "0123456789", 10);
	CALL(LSEEK, file, -4, 2);
	CALL(FSTAT, file, status);
	CALL(UTIMENSAT, file);
	CALL(MMAP, 0, 8192, 1, 0x22, -1, 0);
	CALL(GETPPID);
	CALL(EXECVE, "/missing", words);
	CALL(CLOSE, file);
	for (;;)
		CALL(EXIT, 42);
}
