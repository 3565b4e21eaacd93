#include "vmm/machine/qemu/hotplug.h"

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/machine/qemu/qemu.h"

/*
 * A guest can point us outside its RAM as often as it likes. After a first burst, looks in vain get
 * one part in so many of the time.
 */
#define SHARE_OF_TIME 10
#define BURST_NS (2 * NS_PER_SECOND)

/* Returns whether the devices have changed, or -1. The list is the cheaper question. */
static int look_at_ram(struct qemu *qemu, bool even_if_unchanged)
{
	struct hotplug *hotplug = &qemu->hotplug;
	AUTO_REPLY *reply = monitor_query(&qemu->monitor, "query-memory-devices", NULL);
	const char *devices = json_object_to_json_string(reply);
	struct ram_layout layout = { 0 };

	if (!reply)
		return -1;
	if (!even_if_unchanged && hotplug->devices && !strcmp(devices, hotplug->devices))
		return 0;

	int result = layout_query(&layout, &qemu->monitor) ?: ram_set_layout(&qemu->ram, &layout);

	free(layout.items);
	free(hotplug->devices);
	hotplug->devices = result ? NULL : duplicate(devices);
	return result ?: 1;
}

static void look_after_miss(void *context)
{
	struct qemu *qemu = context;
	struct hotplug *hotplug = &qemu->hotplug;

	pthread_mutex_lock(&hotplug->lock);

	uint64_t began = now_ns();

	if (hotplug->busy_until < began + BURST_NS && look_at_ram(qemu, false) <= 0)
		hotplug->busy_until =
			MAX(hotplug->busy_until, began) + SHARE_OF_TIME * (now_ns() - began);
	pthread_mutex_unlock(&hotplug->lock);
}

static void publish(struct qemu *qemu, const struct ram_table *table)
{
	qemu->machine.ram = table->ranges;
	qemu->machine.ram_count = table->count;
}

void hotplug_start(struct qemu *qemu)
{
	AUTO_REPLY *slots = monitor_query(&qemu->monitor, "query-hotpluggable-cpus", NULL);

	qemu->hotplug.cpus_can_change = reply_length(slots) > 1;
	qemu->hotplug.keepers_table = qemu->ram.table;
	qemu->ram.on_miss = look_after_miss;
	qemu->ram.context = qemu;
	publish(qemu, qemu->ram.table);
}

void hotplug_release(struct hotplug *hotplug)
{
	free(hotplug->devices);
}

static void act_on_events(struct qemu *qemu)
{
	if (!qemu->lifecycle.devices_changed)
		return;
	qemu->lifecycle.devices_changed = false;
	pthread_mutex_lock(&qemu->hotplug.lock);
	if (look_at_ram(qemu, true) < 0)
		log_debug("cannot follow the guest's RAM: %s", error_text());
	pthread_mutex_unlock(&qemu->hotplug.lock);
	if (qemu->hotplug.cpus_can_change && !qemu->machine.pauses && qemu_list_cpus(qemu))
		log_debug("cannot follow the guest's vCPUs: %s", error_text());
}

int hotplug_follow(struct qemu *qemu)
{
	act_on_events(qemu);

	const struct ram_table *table = qemu->ram.table;
	const struct buffer pieces = { .data = (char *)table->pieces,
				       .size = table->count * sizeof(*table->pieces) };

	if (table == qemu->hotplug.keepers_table)
		return 0;
	publish(qemu, table);
	if (keeper_ask(&qemu->keeper,
		       (struct keeper_request){ .action = KEEPER_LAYOUT, .batch = &pieces }))
		return -1;
	qemu->hotplug.keepers_table = table;
	return 0;
}
