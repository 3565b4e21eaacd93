#include "vmm/probe/requests.h"

#include <string.h>

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/probe/patcher.h"
#include "vmm/probe/traps.h"

#define REQUEST(member) MEMBER(exo_shared, requests.member)
#define ATTACHED_PATIENCE_NS (500 * NS_PER_MS)
#define RETRY_NS NS_PER_SECOND

static const uint64_t no_modules[EXO_MODULE_SLOTS];

static const struct region *shared_of(const struct requests *requests)
{
	return &requests->pulse->setup->runtime.shared;
}

int requests_start(struct requests *requests, struct pulse *pulse, bool wait_when_full)
{
	const struct setup *setup = pulse->setup;
	const struct region *shared = &setup->runtime.shared;
	uint64_t patience = setup->runtime.machine->launched ?
				    0 :
				    clock_ticks(&setup->clock, ATTACHED_PATIENCE_NS);

	requests->pulse = pulse;
	requests->epoch = region_load(shared, REQUEST(epoch));
	if (region_store(shared, MEMBER(exo_shared, patience), patience) ||
	    region_store(shared, MEMBER(exo_shared, wait_when_full), wait_when_full))
		return -1;
	return region_store(shared, REQUEST(leaving), 0);
}

void requests_free(struct requests *requests)
{
	pause_free(&requests->pause);
}

/* Before an update, we leave the sites that it may touch. After it, we come back and chain. */
static size_t mark_for_update(struct table *table, bool begins)
{
	size_t count = 0;

	for_each_site(site, &table->by_slot) {
		if (begins ? site->in_use && site->ops.size :
			     site->state == SITE_ASIDE || site->state == SITE_YIELDED) {
			table_mark(table, site);
			count++;
		}
	}
	return count;
}

static int patch_for_update(struct requests *requests)
{
	struct setup *setup = requests->pulse->setup;
	const struct region *shared = shared_of(requests);
	uint32_t update = region_load(shared, REQUEST(update));
	bool begins = update % 2;

	/* If the guest has stopped waiting, the epoch will say so. */
	if (update == region_load(shared, REQUEST(update_reply)))
		return 0;
	heartbeat_beat(&requests->pulse->heartbeat);
	lock_write(&setup->target->lock);

	int result = table_refresh(&setup->table);

	if (!result) {
		mark_for_update(&setup->table, begins);
		result = patcher_run(setup, &requests->pause, begins ? PATCH_STEP_ASIDE : PATCH_ALL,
				     setup->runtime.detours.planted);
	}
	unlock_write(&setup->target->lock);
	return result ?: region_store(shared, REQUEST(update_reply), update);
}

static int serve_update(struct requests *requests)
{
	struct setup *setup = requests->pulse->setup;
	struct pause *pause = &requests->pause;
	uint32_t update = requests->seen.update;

	if (update == requests->seen.update_reply || now_ns() < requests->retry_at)
		return 0;
	if (update % 2 == 0 && !mark_for_update(&setup->table, false))
		return region_store(shared_of(requests), REQUEST(update_reply), update);

	int result = pause_begin(&setup->runtime, pause) ?:
			     pause_end(&setup->runtime, pause, patch_for_update(requests));

	if (result >= 0 || error_kind() != ERROR_STUCK)
		return result;
	/* As under a debugger. An attached guest soon goes on without us. */
	log_debug("cannot serve the guest's ftrace: %s", error_text());
	requests->retry_at = now_ns() + RETRY_NS;
	return 0;
}

/* Some kernels take the way to a restart to power off too. */
static enum request kind_of_end(const struct target *target)
{
	if (target_system_is(target, "SYSTEM_POWER_OFF") || target_system_is(target, "SYSTEM_HALT"))
		return REQUEST_POWER_OFF;
	return REQUEST_RESTART;
}

int requests_serve(struct requests *requests, enum request *out)
{
	struct exo_requests *seen = &requests->seen;

	*out = REQUEST_NONE;
	if (region_read(shared_of(requests), offsetof(struct exo_shared, requests), seen,
			sizeof(*seen)))
		return -1;
	if (seen->leaving) {
		*out = kind_of_end(requests->pulse->setup->target);
		return 0;
	}
	heartbeat_beat(&requests->pulse->heartbeat);

	int result = serve_update(requests);

	if (result)
		return result;
	if (seen->epoch != requests->epoch)
		*out = REQUEST_EPOCH;
	else if (memcmp(seen->modules, no_modules, sizeof(no_modules)) != 0)
		*out = REQUEST_MODULES;
	return 0;
}

void requests_accept_epoch(struct requests *requests)
{
	requests->epoch = requests->seen.epoch;
}

void requests_allow_power_off(struct requests *requests)
{
	region_store(shared_of(requests), REQUEST(leaving), 0);
}

/* Our last write: without a heartbeat, nothing waits for us any more. */
void requests_allow_restart(struct requests *requests)
{
	heartbeat_suspend(&requests->pulse->heartbeat);
	region_store(shared_of(requests), MEMBER(exo_shared, heartbeat), 0);
}

void requests_note_modules(struct requests *requests)
{
	memcpy(requests->noted_modules, requests->seen.modules, sizeof(no_modules));
	for (size_t i = 0; i < EXO_MODULE_SLOTS; i++)
		if (requests->noted_modules[i] == EXO_MODULE_BOOTED)
			traps_follow_boot(requests->pulse->setup, true);
}

bool requests_hold_modules(const struct requests *requests)
{
	return memcmp(requests->noted_modules, no_modules, sizeof(no_modules)) != 0;
}

void requests_admit_modules(struct requests *requests)
{
	for (size_t i = 0; i < EXO_MODULE_SLOTS; i++)
		if (requests->noted_modules[i])
			region_store(shared_of(requests), REQUEST(modules[i]), 0);
	memcpy(requests->noted_modules, no_modules, sizeof(no_modules));
}
