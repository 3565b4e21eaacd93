/* QEMU's processes, and what their command lines say about reaching them. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/machine/census.h"
#include "vmm/machine/qemu/arguments.h"
#include "vmm/machine/qemu/claim.h"
#include "vmm/machine/qemu/proc.h"

#define LONGEST_LIST (4 << 20)
#define SYSTEM_DOMAINS "/var/lib/libvirt/qemu/domain-"

/* The arguments or the environment. False if there are none, or the process has gone. */
static bool read_list(pid_t pid, const char *name, struct buffer *out)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", pid, name);
	if (file_append(out, path, name, LONGEST_LIST) || !out->size)
		return false;
	buffer_putc(out, '\0');
	return !out->failed;
}

/* RHEL calls it qemu-kvm, and Proxmox kvm. */
static bool is_qemu(const char *program)
{
	const char *name = basename(program);

	return !strncmp(name, "qemu-system-", strlen("qemu-system-")) ||
	       !strcmp(name, "qemu-kvm") || !strcmp(name, "kvm");
}

/*
 * Where we find the socket that QEMU has at `folder`/`path`: under its plain name, unless QEMU's
 * file system is not ours.
 */
static char *find_socket(pid_t pid, const char *folder, const char *path)
{
	struct stat theirs, ours;
	char through[PATH_MAX];

	snprintf(through, sizeof(through), "/proc/%d/%s/%s", pid, folder, path + (*path == '/'));
	if (stat(through, &theirs))
		return errno == EACCES && *path == '/' ? duplicate(path) : NULL;
	if (!S_ISSOCK(theirs.st_mode))
		return NULL;

	char *plain = realpath(through, NULL);

	if (plain && !stat(plain, &ours) && ours.st_dev == theirs.st_dev &&
	    ours.st_ino == theirs.st_ino)
		return plain;
	free(plain);
	return duplicate(through);
}

/* With -daemonize, QEMU has left the folder in which it made its socket. */
static char *find_socket_where_started(pid_t pid, const char *path)
{
	AUTO_BUFFER variables = { 0 };
	AUTO_BUFFER whole = { 0 };

	if (!read_list(pid, "environ", &variables))
		return NULL;
	for (const char *at = variables.data; at < variables.data + variables.size;
	     at += strlen(at) + 1)
		if (!whole.size && !strncmp(at, "PWD=/", strlen("PWD=/")))
			buffer_printf(&whole, "%s/%s", at + strlen("PWD="), path);
	return whole.size ? find_socket(pid, "root", buffer_text(&whole)) : NULL;
}

static void find_qmp(struct host_guest *guest, const struct buffer *line)
{
	AUTO_FREE char *path = arguments_qmp_path(line);

	if (!path) {
		guest->obstacle =
			"no QMP socket: start QEMU with -qmp unix:PATH,server=on,wait=off";
		return;
	}
	guest->qmp = find_socket(guest->pid, *path == '/' ? "root" : "cwd", path);
	if (!guest->qmp && *path != '/')
		guest->qmp = find_socket_where_started(guest->pid, path);
	if (!guest->qmp)
		guest->obstacle = "its QMP socket has been removed, or only root can find it";
}

/* For a domain that census_add_domains() will not see. */
static void guess_daemon(struct host_guest *guest, const struct buffer *line)
{
	if (guest->name && memmem(line->data, line->size, SYSTEM_DOMAINS, strlen(SYSTEM_DOMAINS))) {
		guest->domain = duplicate(guest->name);
		guest->connect = duplicate("qemu:///system");
	} else {
		guest->obstacle = "of another libvirt daemon: be its user, or give --connect";
	}
}

static void describe(struct host_guest *guest, const struct buffer *line)
{
	const char *name = arguments_next(line, "-name", NULL);

	guest->name = arguments_property(name, "guest") ?: arguments_property(name, NULL);
	guest->uuid = arguments_property(arguments_next(line, "-uuid", NULL), NULL);
	claim_find_holder(guest->pid, &guest->holder);
	if (arguments_have_chardev(line, "exotrace-stub")) {
		guest->manager = MANAGER_VMM;
		guest->holder.vmm = (pid_t)MAX(proc_number(guest->pid, "PPid"), 0);
		guest->obstacle = "launched by vmm: use vmmctl with its --socket";
	} else if (arguments_have_chardev(line, "charmonitor")) {
		guest->manager = MANAGER_LIBVIRT;
		guess_daemon(guest, line);
	} else {
		guest->manager = arguments_next(line, "-id", NULL) ? MANAGER_PROXMOX : MANAGER_NONE;
		find_qmp(guest, line);
	}
}

/* True ends the search, for lack of memory. */
static bool visit_process(void *context, int pid)
{
	struct census *census = context;
	AUTO_BUFFER line = { 0 };

	if (!read_list(pid, "cmdline", &line) || !is_qemu(line.data))
		return false;
	if (vector_push(&census->guests, (struct host_guest){ .pid = pid }))
		return true;
	describe(&census->guests.items[census->guests.count - 1], &line);
	return false;
}

int census_add_processes(struct census *census)
{
	return proc_find(0, NULL, visit_process, census) ? -1 : 0;
}

void census_free(struct census *census)
{
	for (size_t i = 0; i < census->guests.count; i++) {
		struct host_guest *guest = &census->guests.items[i];

		free(guest->name);
		free(guest->uuid);
		free(guest->domain);
		free(guest->connect);
		free(guest->qmp);
	}
	free(census->guests.items);
}
