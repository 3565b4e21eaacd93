/* libvirt's domains, over a read-only connection, which neither taints nor pauses them. */
#include <string.h>

#include "vmm/base/error.h"
#include "vmm/machine/census.h"
#include "vmm/machine/qemu/libvirt.h"

#ifdef HAVE_LIBVIRT

static const char *const state_names[] = {
	[VIR_DOMAIN_NOSTATE] = "unknown",   [VIR_DOMAIN_RUNNING] = "running",
	[VIR_DOMAIN_BLOCKED] = "running",   [VIR_DOMAIN_PAUSED] = "paused",
	[VIR_DOMAIN_SHUTDOWN] = "stopping", [VIR_DOMAIN_SHUTOFF] = "stopped",
	[VIR_DOMAIN_CRASHED] = "crashed",   [VIR_DOMAIN_PMSUSPENDED] = "suspended",
};

/* The entry of the domain's process, or else a new one. */
static struct host_guest *entry_of(struct census *census, const char *uuid, int state)
{
	for (size_t i = 0; state != VIR_DOMAIN_SHUTOFF && i < census->guests.count; i++) {
		struct host_guest *guest = &census->guests.items[i];

		if (guest->manager == MANAGER_LIBVIRT && guest->uuid && !strcmp(guest->uuid, uuid))
			return guest;
	}
	if (vector_push(&census->guests, (struct host_guest){ .manager = MANAGER_LIBVIRT }))
		return NULL;
	return &census->guests.items[census->guests.count - 1];
}

static int replace(char **member, const char *text)
{
	free(*member);
	*member = text ? duplicate(text) : NULL;
	return text && !*member ? -1 : 0;
}

static int add_domain(struct census *census, virDomainPtr domain, const char *uri)
{
	const char *name = libvirt_api.virDomainGetName(domain);
	char uuid[VIR_UUID_STRING_BUFLEN];
	int state;

	/* It may have been undefined since it was listed. */
	if (!name || libvirt_api.virDomainGetUUIDString(domain, uuid) ||
	    libvirt_api.virDomainGetState(domain, &state, NULL, 0))
		return 0;

	struct host_guest *guest = entry_of(census, uuid, state);

	if (!guest)
		return -1;
	guest->state = state_names[(size_t)state < ARRAY_SIZE(state_names) ? state : 0];
	guest->obstacle = NULL;
	if (replace(&guest->name, name) || replace(&guest->uuid, uuid) ||
	    replace(&guest->domain, name))
		return -1;
	return replace(&guest->connect, uri);
}

int census_add_domains(struct census *census, const char *uri)
{
	virDomainPtr *domains = NULL;

	setenv("LIBVIRT_AUTOSTART", "0", true);

	virConnectPtr connection = libvirt_load() ? NULL : libvirt_connect(uri, true);

	if (!connection)
		return -1;

	int count = libvirt_api.virConnectListAllDomains(connection, &domains, 0);
	int result = count < 0 ? error_set("libvirt: %s", libvirt_api.virGetLastErrorMessage()) : 0;

	for (int i = 0; i < count; i++) {
		result = result ?: add_domain(census, domains[i], uri);
		libvirt_api.virDomainFree(domains[i]);
	}
	free((void *)domains);
	libvirt_api.virConnectClose(connection);
	return result;
}

#else

int census_add_domains(struct census *census, const char *uri)
{
	return libvirt_load();
}

#endif
