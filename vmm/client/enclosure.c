#include "vmm/client/enclosure.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/buffer.h"
#include "vmm/base/error.h"

/* The tree is made on a folder that has to be covered anyway, and its own sys/ covers it in turn.
 */
#define STAGE "/sys"
#define OWN_PROC ".host"
#define TRACE_PIPE "sys/kernel/tracing/trace_pipe"
#define TRACE_PIPE_SIZE (1 << 20)
#define REMEDY                                                               \
	"a BPF tool needs user, mount and time namespaces (see the sysctls " \
	"user.max_user_namespaces, kernel.unprivileged_userns_clone and "    \
	"kernel.apparmor_restrict_unprivileged_userns, or a container's seccomp profile)"

/* Its lines, for next_line(). A file that cannot be read has none. */
static char *read_text(const char *path, struct buffer *text)
{
	int file = open(path, O_RDONLY | O_CLOEXEC);
	char piece[1024];

	for (ssize_t size; file >= 0 && (size = read(file, piece, sizeof(piece))) > 0;)
		buffer_append(text, piece, size);
	if (file >= 0)
		close(file);
	return buffer_text(text)[0] ? text->data : NULL;
}

static char *next_line(char **rest)
{
	return *rest && **rest ? strsep(rest, "\n") : NULL;
}

static int write_text(int folder, const char *path, struct buffer *text)
{
	int file = openat(folder, path, O_WRONLY | O_CREAT | O_CLOEXEC, 0444);
	bool written = file >= 0 && write(file, text->data, text->size) == (ssize_t)text->size;
	int result = written && !text->failed ? 0 : error_errno("cannot write %s", path);

	if (file >= 0)
		close(file);
	buffer_free(text);
	return result;
}

int enclosure_enter(void)
{
	if (unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWTIME))
		return error_errno(REMEDY ", but this host refuses them");
	return 0;
}

/* Root keeps every id that it has, and so its way into the folders of other users. */
static int map_ids(pid_t launcher, const char *name, unsigned int own)
{
	AUTO_BUFFER ranges = { 0 };
	AUTO_BUFFER map = { 0 };
	char path[64];

	snprintf(path, sizeof(path), "/proc/self/%s", name);

	char *rest = geteuid() ? NULL : read_text(path, &ranges);

	for (char *line; (line = next_line(&rest));) {
		unsigned long first = strtoul(line, &line, 10);

		buffer_printf(&map, "%lu %lu%s\n", first, first, strrchr(line, ' '));
	}
	if (geteuid())
		buffer_printf(&map, "0 %u 1\n", own);
	snprintf(path, sizeof(path), "/proc/%d/%s", launcher, name);
	return write_text(AT_FDCWD, path, &map);
}

int enclosure_map_ids(pid_t launcher)
{
	AUTO_BUFFER text = { 0 };
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/setgroups", launcher);
	buffer_puts(&text, "deny");
	if ((geteuid() && write_text(AT_FDCWD, path, &text)) ||
	    map_ids(launcher, "uid_map", geteuid()) || map_ids(launcher, "gid_map", getegid()))
		return error_context(REMEDY);
	return 0;
}

/* Sets only errno. */
static int lay_out(struct enclosure *enclosure)
{
	static const char *const folders[] = { "empty",
					       "etc",
					       "proc",
					       ("proc/" OWN_PROC),
					       "sys",
					       "sys/kernel",
					       "sys/kernel/debug",
					       "sys/kernel/tracing" };
	int tree = enclosure->tree;

	for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
		if (mkdirat(tree, folders[i], 0755))
			return -1;
	if (symlinkat(OWN_PROC "/self", tree, "proc/self") ||
	    symlinkat(OWN_PROC "/thread-self", tree, "proc/thread-self") ||
	    symlinkat("../tracing", tree, "sys/kernel/debug/tracing") ||
	    mkfifoat(tree, TRACE_PIPE, 0644))
		return -1;
	enclosure->trace_pipe = openat(tree, TRACE_PIPE, O_RDWR | O_NONBLOCK | O_CLOEXEC);
	fcntl(enclosure->trace_pipe, F_SETPIPE_SZ, TRACE_PIPE_SIZE);
	return enclosure->trace_pipe < 0 ? -1 : 0;
}

/* Other lookups, such as those of hosts, stay as they are. */
static void read_name_services(struct buffer *out)
{
	AUTO_BUFFER text = { 0 };
	char *rest = read_text("/etc/nsswitch.conf", &text);

	buffer_puts(out, "passwd: files\ngroup: files\n");
	for (const char *line; (line = next_line(&rest));) {
		line += strspn(line, " \t");
		if (!text_behind(line, "passwd") && !text_behind(line, "group") &&
		    !text_behind(line, "initgroups"))
			buffer_printf(out, "%s\n", line);
	}
}

static int write_users(int tree)
{
	AUTO_BUFFER users = { 0 };
	AUTO_BUFFER groups = { 0 };
	AUTO_BUFFER services = { 0 };

	buffer_puts(&users, "root:x:0:0:root:/root:/bin/sh\n");
	buffer_puts(&groups, "root:x:0:\n");
	read_name_services(&services);
	if (write_text(tree, "etc/passwd", &users) || write_text(tree, "etc/group", &groups))
		return -1;
	return write_text(tree, "etc/nsswitch.conf", &services);
}

/* Read-only, or a tool's write to a setting would seem to have worked. */
static int cover(const char *path, const char *with)
{
	if (access(path, F_OK))
		return 0;
	if (mount(with, path, NULL, MS_BIND | MS_REC, NULL) ||
	    mount(NULL, path, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL))
		return error_errno("cannot cover %s for the tool", path);
	return 0;
}

int enclosure_mount(struct enclosure *enclosure)
{
	enclosure->own_proc = open("/proc", O_PATH | O_CLOEXEC);
	if (enclosure->own_proc < 0)
		return error_errno("cannot open /proc");
	if (mount("exotrace", STAGE, "tmpfs", 0, "mode=755"))
		return error_errno(REMEDY ", but this host refuses to mount a tmpfs there");
	enclosure->tree = open(STAGE, O_PATH | O_CLOEXEC);
	if (enclosure->tree < 0 || lay_out(enclosure) ||
	    mount("/proc", STAGE "/proc/" OWN_PROC, NULL, MS_BIND | MS_REC, NULL))
		return error_errno("cannot lay out the tool's /proc and /sys");
	if (write_users(enclosure->tree) || cover("/etc/passwd", STAGE "/etc/passwd") ||
	    cover("/etc/group", STAGE "/etc/group") ||
	    cover("/etc/nsswitch.conf", STAGE "/etc/nsswitch.conf") ||
	    cover("/var/run/nscd", STAGE "/empty") || cover("/boot", STAGE "/empty"))
		return -1;
	enclosure->users = openat(enclosure->tree, "etc/passwd", O_WRONLY | O_APPEND | O_CLOEXEC);
	if (enclosure->users < 0)
		return error_errno("cannot open the tool's /etc/passwd");
	return cover("/proc", STAGE "/proc");
}

/* The offsets count from the first time namespace, and we may be in another. */
static int set_clocks(int own_proc, const struct link_message *first)
{
	const int64_t offsets[] = { first->monotonic_offset, first->boot_offset };
	AUTO_BUFFER inherited = { 0 };
	AUTO_BUFFER text = { 0 };
	char *rest = read_text("/proc/self/timens_offsets", &inherited), *line;

	for (size_t i = 0; i < ARRAY_SIZE(offsets) && (line = next_line(&rest)); i++) {
		int length = (int)strcspn(line, " ");
		char *end;
		long long seconds = strtoll(line + length, &end, 10) - 1;
		long long ns = strtoll(end, NULL, 10) + offsets[i] % (int64_t)NS_PER_SECOND +
			       (int64_t)NS_PER_SECOND;

		seconds += offsets[i] / (int64_t)NS_PER_SECOND + ns / (int64_t)NS_PER_SECOND;
		buffer_printf(&text, "%.*s %lld %llu\n", length, line, seconds, ns % NS_PER_SECOND);
	}
	if (write_text(own_proc, "self/timens_offsets", &text))
		return error_context("cannot give the tool the guest's clocks");
	return 0;
}

int enclosure_fit(const struct enclosure *enclosure, const struct link_message *first)
{
	char modules[PATH_MAX];

	snprintf(modules, sizeof(modules), "/lib/modules/%s/kernel", first->text);

	bool has_modules = !access(modules, F_OK);

	snprintf(modules, sizeof(modules), "/lib/modules/%s/build", first->text);
	if (!has_modules && access(modules, F_OK) && cover("/lib/modules", STAGE "/empty"))
		return -1;
	return cover("/sys", STAGE "/sys") ?: set_clocks(enclosure->own_proc, first);
}

static ino_t namespace_of(int own_proc, const char *process)
{
	char path[NAME_MAX + 16];
	struct stat file;

	snprintf(path, sizeof(path), "%s/ns/user", process);
	return fstatat(own_proc, path, &file, 0) ? 0 : file.st_ino;
}

void enclosure_signal(const struct enclosure *enclosure, int signal, pid_t spared, bool all)
{
	DIR *processes = opendir("/proc/" OWN_PROC);
	ino_t ours = namespace_of(enclosure->own_proc, "self");
	const struct dirent *entry;

	while (processes && ours && (entry = readdir(processes))) {
		pid_t process = (pid_t)strtol(entry->d_name, NULL, 10);

		if (process > 0 && process != spared && process != getpid() &&
		    (all || getpgid(process) == getpgrp()) &&
		    namespace_of(enclosure->own_proc, entry->d_name) == ours)
			kill(process, signal);
	}
	if (processes)
		closedir(processes);
}
