/* A 32-bit program for x86 or Arm, without a C library, that runs `echo from 32 bits`. */

#define SYSTEM_CALL_EXECVE 11

static const char *const words[] = { "/bin/echo", "from", "32", "bits", 0 };

void _start(void)
{
#ifdef __i386__
	__asm__ volatile("int $0x80"
			 :
			 : "a"(SYSTEM_CALL_EXECVE), "b"(words[0]), "c"(words), "d"(0));
#elif defined(__arm__)
	register long number __asm__("r7") = SYSTEM_CALL_EXECVE;
	register const void *path __asm__("r0") = words[0];
	register const void *vector __asm__("r1") = words;
	register const void *environment __asm__("r2") = 0;

	__asm__ volatile("svc 0" : : "r"(number), "r"(path), "r"(vector), "r"(environment));
#else
	(void)words;
#endif
	__builtin_trap();
}
