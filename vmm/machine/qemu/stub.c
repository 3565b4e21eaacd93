#include "vmm/machine/qemu/stub.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/base/log.h"
#include "vmm/machine/qemu/proc.h"

/* A name is no longer than the "monitor.sock" that libvirt has made room for. */
#define NAME_PREFIX "exo."
#define IDLE "disconnected:"
#define OUR_LABEL "exotrace-pause"
#define FAREWELL_PATIENCE (5 * NS_PER_SECOND)

/* Only its command line tells that QEMU's stub is on a device with a label of the owner's. */
static void learn_owners_label(struct stub *stub, pid_t qemu)
{
	FILE *words = fdopen(proc_open(qemu, O_RDONLY, "cmdline"), "r");
	char *word = NULL;
	size_t capacity = 0;

	if (!words)
		return;
	for (bool is_device = false; getdelim(&word, &capacity, '\0', words) > 0;) {
		if (is_device)
			sscanf(word, "chardev:%127s", stub->owners_label);
		is_device = !strcmp(word, "-gdb") || !strcmp(word, "--gdb");
	}
	free(word);
	fclose(words);
}

static int enter_new_folder(struct stub *stub, uid_t owner)
{
	stub->parent = stub->folder;
	stub->folder = -1;
	if (!mkdirat(stub->parent, stub->name, 0700))
		stub->folder = openat(stub->parent, stub->name,
				      O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	return stub->folder < 0 || (owner != geteuid() && fchown(stub->folder, owner, -1)) ? -1 : 0;
}

int stub_prepare(struct stub *stub, pid_t qemu, const char *place, bool is_private)
{
	unsigned int random = 0;

	learn_owners_label(stub, qemu);
	stub->folder = proc_open(qemu, O_PATH | O_DIRECTORY, "root%s", place);
	if (stub->folder < 0 || getrandom(&random, sizeof(random), 0) < 0)
		return error_errno("cannot reach QEMU's folder %s, for its gdbstub's socket",
				   place);
	snprintf(stub->name, sizeof(stub->name), NAME_PREFIX "%06x", random & 0xffffff);
	if (snprintf(stub->path, sizeof(stub->path), "%s/%s%s%s", place, stub->name,
		     is_private ? "" : "/",
		     is_private ? "" : stub->name) >= (int)sizeof(stub->path))
		return error_set("the path %s is too long for a socket", place);
	if (!is_private && enter_new_folder(stub, (uid_t)proc_number(qemu, "Uid")))
		return error_errno("cannot make a folder in QEMU's %s, for its gdbstub's socket",
				   place);
	return 0;
}

void stub_discard(struct stub *stub)
{
	if (stub->folder >= 0)
		unlinkat(stub->folder, stub->name, 0);
	if (stub->folder >= 0 && stub->parent >= 0)
		unlinkat(stub->parent, stub->name, AT_REMOVEDIR);
	file_close(&stub->folder);
	file_close(&stub->parent);
}

const char *stub_find_device(json_object *devices, const char *label)
{
	for (size_t i = 0; i < reply_length(devices); i++) {
		json_object *device = json_object_array_get_idx(devices, i);

		if (!strcmp(reply_text(device, "label"), label))
			return reply_text(device, "filename");
	}
	return "";
}

static int remove_socket(struct monitor *monitor)
{
	return monitor_command(monitor, "chardev-remove", "{\"id\":\"" OUR_LABEL "\"}");
}

/* A socket of ours is either one that never got its stub, or its farewell is about to be read. */
json_object *stub_await_farewell(struct monitor *monitor)
{
	for (uint64_t deadline = now_ns() + FAREWELL_PATIENCE;; sleep_ns(NS_PER_MS)) {
		AUTO_REPLY *devices = monitor_query(monitor, "query-chardev", NULL);

		if (!*stub_find_device(devices, OUR_LABEL))
			return json_object_get(devices);
		if (remove_socket(monitor) && now_ns() > deadline)
			return NULL;
	}
}

/* QEMU has one stub. Its owner's, as from -s, steps aside if idle; a dead vmm's is dropped. */
static int make_room(struct stub *stub, struct monitor *monitor)
{
	AUTO_REPLY *devices = stub_await_farewell(monitor);
	const char *device = stub_find_device(devices, "gdb");

	if (!*device && stub->owners_label[0])
		device = stub_find_device(devices, stub->owners_label);
	stub->abandoned = strstr(device, "/" NAME_PREFIX);
	if (!*device || stub->abandoned)
		return devices ? 0 : -1;
	if (strncmp(device, IDLE, strlen(IDLE)) != 0 || !strstr(device, ",server"))
		return error_of(ERROR_STUCK,
				"a debugger uses this QEMU's gdbstub (%s): detach it first",
				device);
	snprintf(stub->displaced, sizeof(stub->displaced), "%s", device + strlen(IDLE));
	return 0;
}

int stub_listen(struct stub *stub, struct monitor *monitor)
{
	AUTO_REPLY *path = json_object_new_string(stub->path);
	AUTO_BUFFER arguments = { 0 };

	if (make_room(stub, monitor))
		return -1;
	buffer_printf(&arguments,
		      "{\"id\":\"" OUR_LABEL "\",\"backend\":{\"type\":\"socket\",\"data\":{"
		      "\"addr\":{\"type\":\"unix\",\"data\":{\"path\":%s}},"
		      "\"server\":true,\"wait\":false}}}",
		      json_object_to_json_string(path));
	if (monitor_command(monitor, "chardev-add", buffer_text(&arguments)))
		return error_context("QEMU cannot make a socket for its gdbstub");
	stub->listening = true;
	return 0;
}

/* The human monitor reports success and failure alike as text. */
int stub_start(struct stub *stub, struct monitor *monitor)
{
	AUTO_FREE char *said = monitor_human(monitor, "gdbserver chardev:" OUR_LABEL);

	if (!said)
		return -1;
	if (strstr(said, "Could not open") || strstr(said, "unknown command"))
		return error_of(ERROR_UNSUPPORTED, "QEMU cannot start its gdbstub: %.*s",
				(int)strcspn(said, "\r\n"), said);
	stub->listening = false;
	return 0;
}

void stub_finish(struct stub *stub, struct monitor *monitor)
{
	if (stub->listening) {
		remove_socket(monitor);
	} else if (stub->displaced[0]) {
		AUTO_REPLY *devices = stub_await_farewell(monitor);

		if (devices && !*stub_find_device(devices, "gdb") &&
		    !*stub_find_device(devices, stub->owners_label))
			log_line("QEMU could not put its own gdbstub back on %s", stub->displaced);
	}
	stub->listening = false;
	stub->displaced[0] = '\0';
}
