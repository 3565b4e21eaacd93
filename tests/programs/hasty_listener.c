/* hasty_listener URI DOMAIN MICROSECONDS stops listening to libvirt in the midst of its events. */
#include <libvirt/libvirt-qemu.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define THREADS 4

static void ignore(virConnectPtr connection, virDomainPtr domain, const char *event,
		   long long seconds, unsigned int microseconds, const char *details, void *context)
{
}

static void *make_events(void *domain)
{
	for (int i = 0; i < 20; i++)
		virDomainSetMetadata(domain, VIR_DOMAIN_METADATA_TITLE, "busy", NULL, NULL,
				     VIR_DOMAIN_AFFECT_LIVE);
	return NULL;
}

int main(int count, char **words)
{
	if (count != 4 || virEventRegisterDefaultImpl())
		return 2;

	virConnectPtr listener = virConnectOpen(words[1]);
	virDomainPtr domain = virDomainLookupByName(virConnectOpen(words[1]), words[2]);
	int subscription = virConnectDomainQemuMonitorEventRegister(listener, NULL, "NONE", ignore,
								    NULL, NULL, 0);
	pthread_t threads[THREADS];

	if (!domain || subscription < 0)
		return 1;
	for (int i = 0; i < THREADS; i++)
		pthread_create(&threads[i], NULL, make_events, domain);
	usleep(atoi(words[3]));
	virConnectDomainQemuMonitorEventDeregister(listener, subscription);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	return 0;
}
