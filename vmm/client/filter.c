/* Written out, since libseccomp before 2.6 cannot ask for SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV.
 */
#include "vmm/client/filter.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "vmm/base/error.h"

#if defined(__x86_64__)
#define OWN_ABI AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define OWN_ABI AUDIT_ARCH_AARCH64
#else
#define OWN_ABI AUDIT_ARCH_RISCV64
#endif
#define X32_CALLS 0x40000000

/* Without WAIT_KILLABLE_RECV, any signal would undo a call that vmm has begun to carry out. */
#define FLAGS                                                                        \
	(SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV | \
	 SECCOMP_FILTER_FLAG_SPEC_ALLOW)

#define NOTIFY SECCOMP_RET_USER_NOTIF
#define FAIL(number) (SECCOMP_RET_ERRNO | (number))
#define PRETEND FAIL(0)
#define IOCTL_TYPE (_IOC_TYPEMASK << _IOC_TYPESHIFT)
#define MOST_TESTS 2
#define TEST_LENGTH 3

/* Of the lower half of an argument. */
struct test {
	uint32_t argument, mask, value;
};

/* The first that fits counts. */
static const struct rule {
	uint32_t call, action;
	struct test tests[MOST_TESTS];
} rules[] = {
	{ SYS_bpf, .action = NOTIFY },
	{ SYS_perf_event_open, .action = NOTIFY },
	{ SYS_ioctl, NOTIFY, { { 1, IOCTL_TYPE, '$' << _IOC_TYPESHIFT } } },
	{ SYS_uname, .action = NOTIFY },
	{ SYS_sysinfo, .action = NOTIFY },
	{ SYS_mmap, NOTIFY, { { 3, MAP_SHARED | MAP_ANONYMOUS, MAP_SHARED } } },
	{ SYS_epoll_ctl, .action = NOTIFY },
	{ SYS_epoll_pwait, .action = NOTIFY },
	{ SYS_epoll_pwait2, .action = NOTIFY },
	{ SYS_ppoll, .action = NOTIFY },
#ifdef SYS_poll
	{ SYS_epoll_wait, .action = NOTIFY },
	{ SYS_poll, .action = NOTIFY },
#endif

	/* Tools raise these as root, which in a user namespace may not. The last two only set. */
	{ SYS_setrlimit, PRETEND, { { 0, ~0U, RLIMIT_MEMLOCK } } },
	{ SYS_setrlimit, PRETEND, { { 0, ~0U, RLIMIT_NOFILE } } },
	{ SYS_prlimit64, PRETEND, { { 1, ~0U, RLIMIT_MEMLOCK }, { 3, ~0U, 0 } } },
	{ SYS_prlimit64, PRETEND, { { 1, ~0U, RLIMIT_NOFILE }, { 3, ~0U, 0 } } },

	/* The host's interfaces, kernel log and processes would pass for the guest's. */
	{ SYS_ioctl, FAIL(ENODEV), { { 1, ~0U, SIOCGIFNAME } } },
	{ SYS_ioctl, FAIL(ENODEV), { { 1, ~0U, SIOCGIFINDEX } } },
	{ SYS_ioctl, FAIL(ENODEV), { { 1, ~0U, SIOCGIFCONF } } },
	{ SYS_socket, FAIL(EAFNOSUPPORT), { { 0, ~0U, AF_NETLINK } } },
	{ SYS_syslog, .action = FAIL(EPERM) },
	{ SYS_pidfd_open, .action = FAIL(ENOSYS) },
};

struct code {
	struct sock_filter items[8 + ARRAY_SIZE(rules) * (3 + MOST_TESTS * TEST_LENGTH)];
	unsigned short count;
};

static void emit(struct code *code, uint16_t operation, uint32_t operand, uint8_t skip_if_not)
{
	code->items[code->count++] = (struct sock_filter){ operation, 0, skip_if_not, operand };
}

static void load(struct code *code, size_t offset)
{
	emit(code, BPF_LD | BPF_W | BPF_ABS, offset, 0);
}

static void emit_rule(struct code *code, const struct rule *rule)
{
	size_t left = 0;

	while (left < MOST_TESTS && rule->tests[left].mask)
		left++;
	load(code, offsetof(struct seccomp_data, nr));
	emit(code, BPF_JMP | BPF_JEQ, rule->call, left * TEST_LENGTH + 1);
	for (const struct test *test = rule->tests; left--; test++) {
		load(code, offsetof(struct seccomp_data, args) + test->argument * sizeof(uint64_t));
		emit(code, BPF_ALU | BPF_AND, test->mask, 0);
		emit(code, BPF_JMP | BPF_JEQ, test->value, left * TEST_LENGTH + 1);
	}
	emit(code, BPF_RET, rule->action, 0);
}

/* Other ABIs have other numbers for bpf(), and a program of theirs could do nothing of use. */
static void emit_all(struct code *code)
{
	load(code, offsetof(struct seccomp_data, arch));
	emit(code, BPF_JMP | BPF_JEQ, OWN_ABI, 2);
	load(code, offsetof(struct seccomp_data, nr));
	emit(code, BPF_JMP | BPF_JGE, X32_CALLS, 1);
	emit(code, BPF_RET, SECCOMP_RET_KILL_PROCESS, 0);
	for (size_t i = 0; i < ARRAY_SIZE(rules); i++)
		emit_rule(code, &rules[i]);
	emit(code, BPF_RET, SECCOMP_RET_ALLOW, 0);
}

/* The kernel looks at the flags before it looks for the program. */
int filter_check(void)
{
	if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, FLAGS, NULL) && errno == EFAULT)
		return 0;
	return error_errno("a BPF tool needs a host with Linux 5.19 or later, and seccomp filters");
}

int filter_install(void)
{
	struct code code = { .count = 0 };

	emit_all(&code);
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);

	struct sock_fprog program = { code.count, code.items };
	int listener = (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, FLAGS, &program);

	return listener < 0 ? error_errno("cannot install the tool's seccomp filter") : listener;
}
