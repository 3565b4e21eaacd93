#include "vmm/machine/qemu/proc.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"

int proc_open(pid_t pid, int flags, const char *format, ...)
{
	char path[PATH_MAX];
	int length = snprintf(path, sizeof(path), "/proc/%d/", pid);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(path + length, sizeof(path) - length, format, arguments);
	va_end(arguments);
	return open(path, flags | O_CLOEXEC);
}

bool proc_status(pid_t pid, const char *key, char *value, size_t size)
{
	AUTO_CLOSE fd = proc_open(pid, O_RDONLY, "status");
	char text[8192] = "\n", label[32];
	ssize_t got = fd < 0 ? -1 : read(fd, text + 1, sizeof(text) - 2);

	text[1 + MAX(got, 0)] = '\0';
	snprintf(label, sizeof(label), "\n%s:", key);

	const char *found = strstr(text, label);

	if (!found)
		return false;
	found += strlen(label);
	found += strspn(found, " \t");
	snprintf(value, size, "%.*s", (int)strcspn(found, "\n"), found);
	return true;
}

long proc_number(pid_t pid, const char *key)
{
	char value[32];

	return proc_status(pid, key, value, sizeof(value)) ? strtol(value, NULL, 10) : -1;
}

char proc_state(pid_t pid)
{
	char value[2];

	return proc_status(pid, "State", value, sizeof(value)) ? value[0] : 'X';
}

bool proc_find(pid_t pid, const char *folder, bool (*visit)(void *context, int number),
	       void *context)
{
	char path[64] = "/proc";
	bool found = false;

	if (pid)
		snprintf(path, sizeof(path), "/proc/%d/%s", pid, folder);

	DIR *listing = opendir(path);

	if (!listing)
		return false;
	for (struct dirent *entry; !found && (entry = readdir(listing));)
		found = isdigit(entry->d_name[0]) && visit(context, atoi(entry->d_name));
	closedir(listing);
	return found;
}

static bool yama_restricts(void)
{
	AUTO_CLOSE fd = open("/proc/sys/kernel/yama/ptrace_scope", O_RDONLY | O_CLOEXEC);
	char scope;

	return fd >= 0 && read(fd, &scope, 1) == 1 && scope != '0';
}

int proc_explain(pid_t pid, const char *action)
{
	if (errno != EACCES && errno != EPERM)
		return error_errno("cannot %s QEMU (process %d)", action, pid);

	long owner = proc_number(pid, "Uid");
	const char *remedy = "run vmm as root";

	if (!geteuid())
		remedy =
			"vmm needs CAP_SYS_PTRACE, and a security policy (Yama, SELinux, AppArmor) that lets it trace QEMU";
	else if (owner != (long)geteuid())
		remedy = "it runs as another user, so run vmm as root";
	else if (yama_restricts())
		remedy =
			"Yama forbids it, so run vmm as root, set the sysctl kernel.yama.ptrace_scope to 0, or give the guest shared memory";
	return error_of(ERROR_DENIED, "no permission to %s QEMU (process %d): %s", action, pid,
			remedy);
}
