/* QMP relayed by libvirt, which keeps a domain's own monitor socket to itself. */
#include "vmm/base/error.h"
#include "vmm/machine/qemu/reach.h"

#if __has_include(<libvirt/libvirt-qemu.h>) && !defined(EXOTRACE_WITHOUT_LIBVIRT)

#include <dlfcn.h>
#include <libvirt/libvirt-qemu.h>
#include <libvirt/virterror.h>
#include <stdatomic.h>
#include <sys/socket.h>

#include "vmm/machine/child.h"
#include "vmm/machine/file.h"
#include "vmm/machine/qemu/wire.h"

#define MOST_ID_DIGITS 9

// clang-format off
#define EACH_FUNCTION(each)                             \
	each(virConnectClose)                           \
	each(virConnectDomainQemuMonitorEventDeregister) \
	each(virConnectDomainQemuMonitorEventRegister)  \
	each(virConnectGetURI)                          \
	each(virConnectOpen)                            \
	each(virConnectRegisterCloseCallback)           \
	each(virConnectUnregisterCloseCallback)         \
	each(virDomainFree)                             \
	each(virDomainIsActive)                         \
	each(virDomainLookupByID)                       \
	each(virDomainLookupByName)                     \
	each(virDomainLookupByUUIDString)               \
	each(virDomainQemuMonitorCommand)               \
	each(virEventAddTimeout)                        \
	each(virEventRegisterDefaultImpl)               \
	each(virEventRemoveTimeout)                     \
	each(virEventRunDefaultImpl)                    \
	each(virGetLastErrorCode)                       \
	each(virGetLastErrorMessage)                    \
	each(virSetErrorFunc)
// clang-format on

#define DECLARE(name) typeof(name) *(name);
#define DESCRIBE(name) { #name, (void **)&api.name },

static struct {
	EACH_FUNCTION(DECLARE)
} api;

struct libvirt {
	struct monitor_relay relay;
	virConnectPtr connection;
	virDomainPtr domain;
	int subscription;
	int events; /* the other end of the monitor's socket */
	pthread_t thread;
	atomic_bool closing;
};

static void stay_quiet(void *context, virErrorPtr error)
{
}

/* The library is never unloaded: it keeps threads. */
static int load_library(void)
{
	const struct {
		const char *name;
		void **address;
	} functions[] = { EACH_FUNCTION(DESCRIBE) };
	void *library = dlopen("libvirt-qemu.so.0", RTLD_NOW);

	for (size_t i = 0; i < ARRAY_SIZE(functions); i++) {
		if (!library || !(*functions[i].address = dlsym(library, functions[i].name)))
			return error_of(ERROR_UNSUPPORTED,
					"--domain needs libvirt (Debian's libvirt0): %s",
					dlerror());
	}
	api.virSetErrorFunc(NULL, stay_quiet);
	if (api.virEventRegisterDefaultImpl())
		return error_set("cannot start libvirt: %s", api.virGetLastErrorMessage());
	return 0;
}

static char *execute(struct monitor_relay *relay, const char *request)
{
	struct libvirt *libvirt = container_of(relay, struct libvirt, relay);
	char *reply = NULL;

	if (!api.virDomainQemuMonitorCommand(libvirt->domain, request, &reply, 0))
		return reply;

	int code = api.virGetLastErrorCode();

	if (code == VIR_ERR_OPERATION_DENIED || code == VIR_ERR_ACCESS_DENIED)
		error_of(ERROR_DENIED, "libvirt: %s: run vmm as root",
			 api.virGetLastErrorMessage());
	else
		error_set("libvirt: %s", api.virGetLastErrorMessage());
	if (api.virDomainIsActive(libvirt->domain) != 1)
		error_of(ERROR_GUEST_GONE, "%s", error_text());
	return NULL;
}

static void pass_on_event(virConnectPtr connection, virDomainPtr domain, const char *event,
			  long long seconds, unsigned int microseconds, const char *details,
			  void *context)
{
	struct libvirt *libvirt = context;
	AUTO_BUFFER line = { 0 };

	buffer_printf(&line, "{\"event\":\"%s\",\"data\":%s}\n", event, details ?: "{}");
	wire_send(libvirt->events, line.data, line.size, WIRE_FOREVER);
}

static void pass_on_closing(virConnectPtr connection, int reason, void *context)
{
	shutdown(((struct libvirt *)context)->events, SHUT_WR);
}

static void *run_events(void *argument)
{
	struct libvirt *libvirt = argument;

	while (!libvirt->closing && !api.virEventRunDefaultImpl())
		;
	return NULL;
}

static void do_nothing(int timer, void *context)
{
}

static void close_relay(struct monitor_relay *relay)
{
	struct libvirt *libvirt = container_of(relay, struct libvirt, relay);

	if (libvirt->subscription >= 0)
		api.virConnectDomainQemuMonitorEventDeregister(libvirt->connection,
							       libvirt->subscription);
	if (libvirt->domain)
		api.virDomainFree(libvirt->domain);
	if (libvirt->connection) {
		api.virConnectUnregisterCloseCallback(libvirt->connection, pass_on_closing);
		api.virConnectClose(libvirt->connection);
	}
	if (libvirt->thread) {
		libvirt->closing = true;

		int waker = api.virEventAddTimeout(0, do_nothing, NULL, NULL);

		pthread_join(libvirt->thread, NULL);
		api.virEventRemoveTimeout(waker);
	}
	file_close(&libvirt->events);
	free(libvirt);
}

/* A URI with a host, as in qemu+ssh://host/system, leads to memory that is not on this machine. */
static bool is_remote(const char *uri)
{
	const char *rest = uri ? strstr(uri, "://") : NULL;

	return rest && rest[strlen("://")] != '/';
}

static int refuse_remote(const char *uri)
{
	return error_of(
		ERROR_UNSUPPORTED,
		"'%s' names a host: run vmm on the domain's own host, with a URI such as qemu:///system",
		uri);
}

static int connect_to(struct libvirt *libvirt, const char *uri)
{
	if (is_remote(uri))
		return refuse_remote(uri);
	libvirt->connection = api.virConnectOpen(uri);
	if (libvirt->connection)
		return 0;

	const char *why = api.virGetLastErrorMessage();

	if (strstr(why, "ermission denied") || strstr(why, "authentication"))
		return error_of(ERROR_DENIED, "cannot connect to libvirt: %s: run vmm as root",
				why);
	return error_set("cannot connect to libvirt: %s", why);
}

/* A name may be all digits too, and then it is the name that counts. */
static virDomainPtr look_up(virConnectPtr connection, const char *name)
{
	size_t digits = strspn(name, "0123456789");
	virDomainPtr domain = api.virDomainLookupByName(connection, name);

	if (domain)
		return domain;
	if (digits && digits <= MOST_ID_DIGITS && !name[digits])
		return api.virDomainLookupByID(connection, atoi(name));
	return api.virDomainLookupByUUIDString(connection, name);
}

static int find_domain(struct libvirt *libvirt, const char *name)
{
	AUTO_FREE char *uri = api.virConnectGetURI(libvirt->connection);

	if (is_remote(uri))
		return refuse_remote(uri);
	libvirt->domain = look_up(libvirt->connection, name);
	if (!libvirt->domain)
		return error_of(ERROR_NOT_FOUND,
				"%s has no domain '%s': see `virsh list`, or choose with --connect",
				uri ?: "libvirt", name);
	if (api.virDomainIsActive(libvirt->domain) != 1)
		return error_of(ERROR_NOT_FOUND, "the domain '%s' is not running", name);
	return 0;
}

static int subscribe(struct libvirt *libvirt)
{
	libvirt->subscription = api.virConnectDomainQemuMonitorEventRegister(
		libvirt->connection, libvirt->domain, NULL, pass_on_event, libvirt, NULL, 0);
	if (libvirt->subscription < 0 ||
	    api.virConnectRegisterCloseCallback(libvirt->connection, pass_on_closing, libvirt,
						NULL))
		return error_set("cannot follow the domain's events: %s",
				 api.virGetLastErrorMessage());
	return 0;
}

int reach_by_libvirt(struct monitor *monitor, const char *uri, const char *domain)
{
	int pair[2];

	if (load_library() || wire_pair(pair))
		return -1;

	struct libvirt *libvirt = allocate(1, sizeof(*libvirt));

	monitor->fd = pair[0];
	if (!libvirt) {
		file_close(&pair[1]);
		return -1;
	}
	*libvirt = (struct libvirt){ .relay = { execute, close_relay },
				     .subscription = -1,
				     .events = pair[1] };
	monitor->relay = &libvirt->relay;
	if (child_thread(&libvirt->thread, "libvirt", run_events, libvirt) ||
	    connect_to(libvirt, uri) || find_domain(libvirt, domain))
		return -1;
	return subscribe(libvirt);
}

#else

int reach_by_libvirt(struct monitor *monitor, const char *uri, const char *domain)
{
	return error_of(
		ERROR_UNSUPPORTED,
		"this vmm was built without libvirt: install libvirt-dev and build it again");
}

#endif
