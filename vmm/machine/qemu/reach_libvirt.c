/* QMP relayed by libvirt, which keeps a domain's own monitor socket to itself. */
#include "vmm/base/error.h"
#include "vmm/machine/qemu/libvirt.h"
#include "vmm/machine/qemu/reach.h"

#ifdef HAVE_LIBVIRT

#include <stdatomic.h>
#include <sys/socket.h>

#include "vmm/base/file.h"
#include "vmm/machine/child.h"
#include "vmm/machine/qemu/wire.h"

#define MOST_ID_DIGITS 9

struct libvirt {
	struct monitor_relay relay;
	virConnectPtr connection;
	virDomainPtr domain;
	int subscription;
	int events; /* the other end of the monitor's socket */
	pthread_t thread;
	atomic_bool closing;
};

static char *execute(struct monitor_relay *relay, const char *request)
{
	struct libvirt *libvirt = container_of(relay, struct libvirt, relay);
	char *reply = NULL;

	if (!libvirt_api.virDomainQemuMonitorCommand(libvirt->domain, request, &reply, 0))
		return reply;

	int code = libvirt_api.virGetLastErrorCode();

	if (code == VIR_ERR_OPERATION_DENIED || code == VIR_ERR_ACCESS_DENIED)
		error_of(ERROR_DENIED, "libvirt: %s: run vmm as root",
			 libvirt_api.virGetLastErrorMessage());
	else
		error_set("libvirt: %s", libvirt_api.virGetLastErrorMessage());
	if (libvirt_api.virDomainIsActive(libvirt->domain) != 1)
		error_of(ERROR_GUEST_GONE, "%s", error_text());
	return NULL;
}

static bool was_stopped_unasked(struct monitor_relay *relay)
{
	struct libvirt *libvirt = container_of(relay, struct libvirt, relay);
	int state, reason;

	return !libvirt_api.virDomainGetState(libvirt->domain, &state, &reason, 0) &&
	       state == VIR_DOMAIN_PAUSED && reason == VIR_DOMAIN_PAUSED_UNKNOWN;
}

/* Of the jobs that last, only a backup lets libvirt resume a domain meanwhile. */
static bool cannot_resume(struct monitor_relay *relay)
{
	struct libvirt *libvirt = container_of(relay, struct libvirt, relay);
	int type, count = 0, operation = VIR_DOMAIN_JOB_OPERATION_UNKNOWN;
	virTypedParameterPtr facts = NULL;

	if (libvirt_api.virDomainGetJobStats(libvirt->domain, &type, &facts, &count, 0))
		return false;
	libvirt_api.virTypedParamsGetInt(facts, count, VIR_DOMAIN_JOB_OPERATION, &operation);
	libvirt_api.virTypedParamsFree(facts, count);
	return type != VIR_DOMAIN_JOB_NONE && operation != VIR_DOMAIN_JOB_OPERATION_BACKUP;
}

static int resume(struct monitor_relay *relay)
{
	struct libvirt *libvirt = container_of(relay, struct libvirt, relay);

	if (!libvirt_api.virDomainResume(libvirt->domain))
		return 0;
	error_set("libvirt: %s", libvirt_api.virGetLastErrorMessage());
	/* Someone else may have been quicker. */
	return was_stopped_unasked(relay) ? -1 : 0;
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

	while (!libvirt->closing && !libvirt_api.virEventRunDefaultImpl())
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
		libvirt_api.virConnectDomainQemuMonitorEventDeregister(libvirt->connection,
								       libvirt->subscription);
	if (libvirt->domain)
		libvirt_api.virDomainFree(libvirt->domain);
	if (libvirt->connection) {
		libvirt_api.virConnectUnregisterCloseCallback(libvirt->connection, pass_on_closing);
		libvirt_api.virConnectClose(libvirt->connection);
	}
	if (libvirt->thread) {
		libvirt->closing = true;

		int waker = libvirt_api.virEventAddTimeout(0, do_nothing, NULL, NULL);

		pthread_join(libvirt->thread, NULL);
		libvirt_api.virEventRemoveTimeout(waker);
	}
	file_close(&libvirt->events);
	free(relay->uri);
	free(libvirt);
}

/* A name may be all digits too, and then it is the name that counts. */
static virDomainPtr look_up(virConnectPtr connection, const char *name)
{
	size_t digits = strspn(name, "0123456789");
	virDomainPtr domain = libvirt_api.virDomainLookupByName(connection, name);

	if (domain)
		return domain;
	if (digits && digits <= MOST_ID_DIGITS && !name[digits])
		return libvirt_api.virDomainLookupByID(connection, atoi(name));
	return libvirt_api.virDomainLookupByUUIDString(connection, name);
}

static int find_domain(struct libvirt *libvirt, const char *name)
{
	const char *uri = libvirt->relay.uri = libvirt_api.virConnectGetURI(libvirt->connection);

	libvirt->domain = look_up(libvirt->connection, name);
	if (!libvirt->domain)
		return error_of(ERROR_NOT_FOUND,
				"%s has no domain '%s': see `virsh list`, or choose with --connect",
				uri ?: "libvirt", name);
	if (libvirt_api.virDomainIsActive(libvirt->domain) != 1)
		return error_of(ERROR_NOT_FOUND, "the domain '%s' is not running", name);
	if (!uri || libvirt_api.virDomainGetUUIDString(libvirt->domain, libvirt->relay.uuid))
		return error_set("libvirt: %s", libvirt_api.virGetLastErrorMessage());
	return 0;
}

/* NULL stands for every event. */
static int listen_for(struct libvirt *libvirt, const char *event)
{
	return libvirt_api.virConnectDomainQemuMonitorEventRegister(
		libvirt->connection, libvirt->domain, event, pass_on_event, libvirt, NULL, 0);
}

/*
 * A listener that left at the moment of an event, as a killed vmm does, may have jammed the
 * daemon's queue, and we would hear nothing. The daemon empties it when a last listener leaves.
 */
static void clear_event_queue(struct libvirt *libvirt)
{
	int subscription = listen_for(libvirt, "NO_SUCH_EVENT");

	if (subscription >= 0)
		libvirt_api.virConnectDomainQemuMonitorEventDeregister(libvirt->connection,
								       subscription);
}

static int subscribe(struct libvirt *libvirt)
{
	clear_event_queue(libvirt);
	libvirt->subscription = listen_for(libvirt, NULL);
	if (libvirt->subscription < 0 ||
	    libvirt_api.virConnectRegisterCloseCallback(libvirt->connection, pass_on_closing,
							libvirt, NULL))
		return error_set("cannot follow the domain's events: %s",
				 libvirt_api.virGetLastErrorMessage());
	return 0;
}

int reach_by_libvirt(struct monitor *monitor, const char *uri, const char *domain)
{
	int pair[2];

	if (libvirt_load() || wire_pair(pair))
		return -1;

	struct libvirt *libvirt = allocate(1, sizeof(*libvirt));

	monitor->fd = pair[0];
	if (!libvirt) {
		file_close(&pair[1]);
		return -1;
	}
	*libvirt = (struct libvirt){ .relay = { .execute = execute,
						.close = close_relay,
						.was_stopped_unasked = was_stopped_unasked,
						.cannot_resume = cannot_resume,
						.resume = resume },
				     .subscription = -1,
				     .events = pair[1] };
	monitor->relay = &libvirt->relay;
	if (child_thread(&libvirt->thread, "libvirt", run_events, libvirt))
		return -1;
	libvirt->connection = libvirt_connect(uri, false);
	if (!libvirt->connection || find_domain(libvirt, domain))
		return -1;
	return subscribe(libvirt);
}

#else

int reach_by_libvirt(struct monitor *monitor, const char *uri, const char *domain)
{
	return libvirt_load();
}

#endif
