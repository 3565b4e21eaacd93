#include "vmm/machine/qemu/hotplug.h"

#include "vmm/base/error.h"
#include "vmm/base/log.h"

/*
 * A guest can point us outside its RAM as often as it likes. After a first burst, looks in vain get
 * one part in so many of the time.
 */
#define SHARE_OF_TIME 10
#define BURST_NS (2 * NS_PER_SECOND)

/* Returns whether the devices have changed, or -1. The list is the cheaper question. */
static int look_at_ram(struct hotplug *hotplug, bool even_if_unchanged)
{
	AUTO_REPLY *reply = monitor_query(hotplug->monitor, "query-memory-devices", NULL);
	const char *devices = json_object_to_json_string(reply);
	struct ram_layout layout = { 0 };

	if (!reply)
		return -1;
	if (!even_if_unchanged && hotplug->devices && !strcmp(devices, hotplug->devices))
		return 0;

	int result =
		layout_query(&layout, hotplug->monitor) ?: ram_set_layout(hotplug->ram, &layout);

	free(layout.items);
	free(hotplug->devices);
	hotplug->devices = result ? NULL : duplicate(devices);
	return result ?: 1;
}

static void look_after_miss(void *context)
{
	struct hotplug *hotplug = context;

	pthread_mutex_lock(&hotplug->lock);

	uint64_t began = now_ns();

	if (hotplug->busy_until < began + BURST_NS && look_at_ram(hotplug, false) <= 0)
		hotplug->busy_until =
			MAX(hotplug->busy_until, began) + SHARE_OF_TIME * (now_ns() - began);
	pthread_mutex_unlock(&hotplug->lock);
}

static void publish(struct hotplug *hotplug, const struct ram_table *table)
{
	hotplug->machine->ram = table->ranges;
	hotplug->machine->ram_count = table->count;
}

void hotplug_start(struct hotplug *hotplug)
{
	hotplug->keepers_table = hotplug->ram->table;
	hotplug->ram->on_miss = look_after_miss;
	hotplug->ram->context = hotplug;
	publish(hotplug, hotplug->ram->table);
}

void hotplug_release(struct hotplug *hotplug)
{
	free(hotplug->devices);
}

static void act_on_events(struct hotplug *hotplug)
{
	if (!hotplug->lifecycle->devices_changed)
		return;
	hotplug->lifecycle->devices_changed = false;
	pthread_mutex_lock(&hotplug->lock);
	if (look_at_ram(hotplug, true) < 0)
		log_debug("cannot follow the guest's RAM: %s", error_text());
	pthread_mutex_unlock(&hotplug->lock);
	if (!hotplug->machine->pauses && vcpus_follow(hotplug->vcpus))
		log_debug("cannot follow the guest's vCPUs: %s", error_text());
}

int hotplug_follow(struct hotplug *hotplug)
{
	act_on_events(hotplug);

	const struct ram_table *table = hotplug->ram->table;
	const struct buffer pieces = { .data = (char *)table->pieces,
				       .size = table->count * sizeof(*table->pieces) };

	if (table == hotplug->keepers_table)
		return 0;
	publish(hotplug, table);
	if (keeper_ask(hotplug->keeper,
		       (struct keeper_request){ .action = KEEPER_LAYOUT, .batch = &pieces }))
		return -1;
	hotplug->keepers_table = table;
	return 0;
}
