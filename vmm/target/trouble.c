#include "vmm/target/trouble.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#define LEVEL_EMERGENCY 0
#define LEVEL_WARNING 4

/* Each list holds globs for a whole record, and ends with NULL. */

static const char *const slab_reports[] = {
	"BUG * (*): *", "\\[* overwritten\\] 0x*", "Slab corruption (*", "slab error in *", NULL,
};

/* Drivers print plain advice under "WARNING: " too, but WARN() names the CPU. */
static const char *const warn_reports[] = { "WARNING: CPU: *", "WARNING: * CPU#*", NULL };

static const char *const oopses[] = {
	/* Also KASAN, KCSAN, KFENCE, KMSAN, bad pages, atomic sleep and workqueue lockups. */
	"BUG: *",
	"kernel BUG at *",
	"Unable to handle kernel *",
	"Insufficient stack space to handle exception*",
	"SError Interrupt on CPU*",
	"*PANIC: double fault*",
	"CFI failure at *",
	/* Corrupted memory. */
	"list_add corruption*",
	"list_add double add*",
	"list_del corruption*",
	"pagealloc: memory corruption*",
	"pagealloc: single bit error*",
	"usercopy: Kernel memory * attempt detected*",
	"*.[ch]:[0-9]*: bad p[g4um]d *",
	NULL,
};

static const char *const warnings[] = {
	"UBSAN: *",
	/* Lockups and stalls. A soft lockup is a BUG line with a prefix. */
	"*: BUG: *",
	"*Watchdog detected hard LOCKUP on cpu *",
	"INFO: task * blocked* for more than *",
	"rcu: INFO: *detected *stall*",
	"INFO: rcu_* detected *stall*",
	"*csd: * non-responsive CSD lock *",
	"*NETDEV WATCHDOG: * timed out*",
	/* lockdep. Its opening rule is not enough, since another CPU's line can come between. */
	"WARNING: possible * detected",
	"WARNING: *-unsafe lock order detected",
	"WARNING: inconsistent lock state",
	"WARNING: suspicious RCU usage",
	"WARNING: bad * detected!",
	"WARNING: held lock freed!",
	"WARNING: lock held when returning to user space!",
	"WARNING: * still has locks held!",
	"WARNING: Nested lock was not taken",
	"WARNING: chain_key collision",
	"\\[ BUG: *",
	"INFO: trying to register non-static key*",
	/* x86-64's unwinder has met a damaged stack. */
	"WARNING: kernel stack * has bad *",
	"WARNING: stack recursion on stack type *",
	"WARNING: stack going in the wrong direction*",
	/* References and counts that do not add up. */
	"unregister_netdevice: waiting for * to become free*",
	"ref_tracker: leaked reference*",
	"ref_tracker: reference already released*",
	"ref_tracker: * users at*",
	"VFS: Busy inodes after unmount of *",
	"VFS: Close: file count is 0*",
	"softirq: huh, entered softirq *",
	"irq [0-9]*: nobody cared *",
	"irq event [0-9]*: bogus return value *",
	"*-torture:*End of test: FAILURE*",
	NULL,
};

/*
 * These are printed as mere information, where a line can also begin with the name of a task, which
 * user space chooses. Each is too long for such a name, or is told from it by `task_lines`.
 */
static const char *const quiet_warnings[] = {
	"kmemleak: [0-9]* new suspected memory leaks*",
	"BUG: * unexpected failures (out of *",
	"not ok [0-9]*", /* KUnit */
	NULL,
};

static const char *const task_lines[] = { "*\\[[0-9]*\\]: *", "* Comm: *", NULL };

static bool is_among(const char *text, const char *const *globs)
{
	for (; *globs; globs++)
		if (!fnmatch(*globs, text, 0))
			return true;
	return false;
}

bool trouble_is_warn(const char *text)
{
	return is_among(text, warn_reports);
}

bool trouble_is_slab(const char *text)
{
	return is_among(text, slab_reports);
}

/* Every architecture's die() numbers its oopses, as in "Oops: 0002 [#1] SMP". */
static bool has_oops_number(const char *text)
{
	const char *mark = strstr(text, " [#");

	return mark && isdigit((unsigned char)mark[3]) &&
	       mark[3 + strspn(mark + 3, "0123456789")] == ']';
}

enum trouble trouble_of(const char *text, unsigned int level, bool after_rule)
{
	if (level == LEVEL_EMERGENCY && !fnmatch("Kernel panic - *", text, 0))
		return TROUBLE_PANIC;
	if (is_among(text, quiet_warnings) && !is_among(text, task_lines))
		return TROUBLE_WARNING;
	/* A backtrace's "CPU: 0 PID: 1 Comm: ..." holds a task's name. */
	if (level > LEVEL_WARNING || !fnmatch("CPU: * Comm: *", text, 0))
		return TROUBLE_NONE;
	if (is_among(text, oopses) || trouble_is_slab(text))
		return TROUBLE_OOPS;
	if (trouble_is_warn(text) || is_among(text, warnings) ||
	    (after_rule && !fnmatch("WARNING: *", text, 0)))
		return TROUBLE_WARNING;
	return has_oops_number(text) && !strstr(text, " Comm: ") ? TROUBLE_OOPS : TROUBLE_NONE;
}
