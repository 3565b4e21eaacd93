/* PID 1 for --exec: prepares a bare kernel, runs one program, leaves its status and powers off. */
#include "guest/init/files.h"
#include "guest/init/modprobe.h"
#include "guest/init/mounts.h"
#include "guest/init/plan.h"
#include "guest/init/system.h"

#define TCSBRK 0x5409
#define TIOCSCTTY 0x540e
#define AF_INET 2
#define SOCK_DGRAM 2
#define SIOCSIFFLAGS 0x8914
#define IFF_UP 1
#define REBOOT_MAGIC 0xfee1dead
#define REBOOT_MAGIC_2 0x28121969
#define REBOOT_POWER_OFF 0x4321fedc
#define REBOOT_RESTART 0x01234567
#define MOST_FAILURES 600 /* bytes */

static struct plan plan;
static struct exec_verdict verdict __attribute__((aligned(EXEC_VERDICT_ALIGNMENT)));

static void raise_loopback(void)
{
	static const struct {
		char name[16];
		short flags;
		char rest[22];
	} request = { "lo", IFF_UP, { 0 } };
	long fd = call(CALL_SOCKET, AF_INET, SOCK_DGRAM);

	call(CALL_IOCTL, fd, SIOCSIFFLAGS, &request);
	call(CALL_CLOSE, fd);
}

/* The kernel passes on the NAME=VALUE words of its command line that it does not know. */
static void inherit_variables(char **given)
{
	while (*given && plan.variable_count < EXEC_MOST_WORDS)
		plan.variables[plan.variable_count++] = *given++;
}

static const char *advice_for(long failure)
{
	if (failure == -ENOEXEC)
		return "; the kernel needs CONFIG_BINFMT_ELF, for a script CONFIG_BINFMT_SCRIPT, "
		       "and for a 32-bit program CONFIG_COMPAT";
	if (failure == -ENOENT && file_exists(plan.program))
		return "; its interpreter or loader is missing";
	return "";
}

/* Returns what a shell would. Orphans are reaped on the way. */
static int run_program(void)
{
	long child = call(CALL_CLONE, SIGCHLD), ended;
	int status = 0;

	if (!child) {
		long failure = call(CALL_EXECVE, plan.program, plan.arguments, plan.variables);

		SAY("exotrace-init: cannot run ", plan.program, ": ", text_of_error(failure),
		    advice_for(failure));
		call(CALL_EXIT, failure == -ENOENT ? 127 : 126);
	}
	do
		ended = call(CALL_WAIT4, -1, &status);
	while (ended != child && ended > 0);
	if (ended < 0)
		return 126;
	return status & 0x7f ? 128 + (status & 0x7f) : status >> 8;
}

static void remark_on_failure(void)
{
	char failures[MOST_FAILURES], item[MOST_FAILURES];
	char *line = file_read(MODPROBE_FAILURES, failures, sizeof(failures));

	JOIN(verdict.remark, plan.lack ?: "");
	if (!*line)
		return;
	APPEND(verdict.remark, plan.lack ? "; " : "", "the kernel asked in vain for modules (");
	for (char *at = line; *at; at++) {
		if (*at != '\n')
			continue;
		*at = '\0';
		if (!text_find(verdict.remark, JOIN(item, line, ", ")))
			APPEND(verdict.remark, item);
		line = at + 1;
	}
	verdict.remark[text_length(verdict.remark) - 2] = '\0';
	APPEND(verdict.remark, "): --modules DIR names a folder that has them");
}

/* A PC can be powered off only through ACPI, but always reset. vmm goes by the verdict. */
static long way_out(void)
{
#if defined(__x86_64__)
	if (!file_exists("/sys/firmware/acpi"))
		return REBOOT_RESTART;
#endif
	return REBOOT_POWER_OFF;
}

void init_main(char **stack)
{
	char **arguments = stack + 1, **variables = arguments + (long)stack[0] + 1;

	if (!text_equals(arguments[0], EXEC_INIT))
		call(CALL_EXIT, modprobe_main(arguments, variables));
	mounts_add_usual();
	file_write("/proc/sys/kernel/modprobe", 0, EXEC_MODPROBE);
	raise_loopback();
	inherit_variables(variables);
	call(CALL_SETSID);
	call(CALL_IOCTL, 0, TIOCSCTTY);

	long command = way_out();

	verdict.status = plan_follow(&plan) ? EXEC_NOT_STARTED : run_program();
	if (verdict.status == EXEC_NOT_STARTED)
		JOIN(verdict.remark, text_problem);
	else if (verdict.status)
		remark_on_failure();
	verdict.token = plan.token;
	__atomic_store_n(&verdict.mark, ~plan.token, __ATOMIC_RELEASE);
	call(CALL_SYNC);
	call(CALL_IOCTL, 1, TCSBRK, 1); /* waits for the console's last output */
	call(CALL_REBOOT, REBOOT_MAGIC, REBOOT_MAGIC_2, command);
	call(CALL_EXIT, 1);
}
