#include "guest/init/plan.h"

#include "guest/init/files.h"
#include "guest/init/modules.h"
#include "guest/init/mounts.h"
#include "guest/init/system.h"

#define SYSLOG_READ_ALL 3
#define LOG_SIZE (1 << 20)

/*
 * The kernel goes on with what it could unpack. Its lzma decoder can leave a stream's last byte
 * unread, and then misses a magic number there, when all is done.
 */
static int check_unpacking(void)
{
	static char log[LOG_SIZE];

	call(CALL_SYSLOG, SYSLOG_READ_ALL, log, sizeof(log) - 1);

	char *reason = (char *)(text_find(log, "Initramfs unpacking failed: ") ?:
					text_find(log, "rootfs image is not initramfs ("));
	char *end = reason;

	if (!reason || text_behind(reason, "invalid magic at start"))
		return 0;
	while (*end && *end != '\n' && *end != ')')
		end++;
	*end = '\0';
	return FAIL(
		"the kernel could not unpack all of the initramfs (", reason,
		"): --initrd must be whole, in a compression that the kernel has (CONFIG_RD_*), "
		"and --memory must hold it and the copied files twice");
}

static int check_made(const char *path, long result)
{
	return result ? FAIL("cannot create ", path, ": ", text_of_error(result)) : 0;
}

static int place_folder(const char *path, const char *mode)
{
	long result = folder_make(path);

	if (!result)
		call(CALL_FCHMODAT, AT_FDCWD, path, text_to_number(mode));
	return check_made(path, result == -EEXIST ? 0 : result);
}

static int enter(const char *path)
{
	folder_make(path);

	long result = call(CALL_CHDIR, path);

	return result ? FAIL("cannot enter ", path, ": ", text_of_error(result)) : 0;
}

static int serve_modules(const char *number, const char *link)
{
	const char *folder = modules_serve(text_to_number(number));

	if (folder && *link)
		file_make_link(link, folder);
	return folder ? 0 : -1;
}

static int place(enum exec_step kind, const char *path, const char *detail)
{
	if (kind == EXEC_PLACE_FOLDER)
		return place_folder(path, detail);
	call(CALL_UNLINKAT, AT_FDCWD, path);
	return check_made(path, kind == EXEC_PLACE ? file_place(path, detail, false) :
						     file_make_link(path, detail));
}

static void offer(enum exec_step kind, const char *path, const char *detail)
{
	if (kind == EXEC_OFFER)
		file_place(path, detail, true);
	else if (kind == EXEC_OFFER_LINK)
		file_make_link(path, detail);
	else
		file_make_device(path, text_to_number(detail));
}

static void note(struct plan *plan, enum exec_step kind, const char *subject, const char *detail)
{
	if (kind == EXEC_VARIABLE && plan->variable_count < EXEC_MOST_WORDS)
		plan->variables[plan->variable_count++] = subject;
	else if (kind == EXEC_ARGUMENT && plan->argument_count < EXEC_MOST_WORDS)
		plan->arguments[plan->argument_count++] = subject;
	else if (kind == EXEC_EXPECT && !file_exists(subject))
		plan->lack = detail;
	else if (kind == EXEC_RUN)
		plan->program = subject;
}

static int take_step(struct plan *plan, enum exec_step kind, const char *subject,
		     const char *detail)
{
	switch (kind) {
	case EXEC_CHECK_UNPACKING:
		return check_unpacking();
	case EXEC_LOAD:
		if (modules_load(subject, ""))
			SAY("exotrace-init: ", text_problem);
		return 0;
	case EXEC_LOAD_DRIVERS:
		modules_load_drivers();
		return 0;
	case EXEC_ROOT:
		return mounts_switch_root();
	case EXEC_SERVE_MODULES:
		return serve_modules(subject, detail);
	case EXEC_SHARE:
		return modules_mount_9p(detail, subject, true);
	case EXEC_ENTER:
		return enter(subject);
	case EXEC_PLACE:
	case EXEC_PLACE_LINK:
	case EXEC_PLACE_FOLDER:
		return place(kind, subject, detail);
	case EXEC_OFFER:
	case EXEC_OFFER_LINK:
	case EXEC_OFFER_DEVICE:
		offer(kind, subject, detail);
		return 0;
	case EXEC_GREET:
		SAY(EXEC_SHELL_GREETING);
		return 0;
	default:
		note(plan, kind, subject, detail);
		return 0;
	}
}

int plan_follow(struct plan *plan)
{
	size_t size;
	const char *at = file_map(EXEC_PLAN, &size);

	if (!at)
		return FAIL("cannot read " EXEC_PLAN);

	const char *end = at + size;

	memcpy(&plan->token, at, sizeof(plan->token));
	for (at += sizeof(plan->token); at < end;) {
		const char *subject = at + 1, *detail = subject + text_length(subject) + 1;

		if (take_step(plan, *at, subject, detail))
			return -1;
		at = detail + text_length(detail) + 1;
	}
	return plan->program ? 0 : FAIL(EXEC_PLAN " is cut short: give more --memory");
}
