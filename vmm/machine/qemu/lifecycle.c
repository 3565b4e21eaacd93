#include "vmm/machine/qemu/lifecycle.h"

#include "arch/paging.h"
#include "vmm/base/error.h"

#define REGISTERS "info registers"

static bool is_one_of(const char *word, const char *const *words)
{
	for (; *words; words++) {
		if (!strcmp(word, *words))
			return true;
	}
	return false;
}

/* 0 unless the report is of a completed migration. */
static uint64_t fingerprint(json_object *report)
{
	if (strcmp(reply_text(report, "status"), "completed") != 0)
		return 0;
	return 1 + (uint64_t)reply_number(report, "total-time") +
	       (uint64_t)reply_number(reply_member(report, "ram"), "transferred");
}

/* QEMU answers nobody while it takes a snapshot, so that shows only as a migration that is over. */
static void note_migration(struct lifecycle *lifecycle, json_object *report, bool is_event)
{
	static const char *const idle[] = { "", "none", "completed", "failed", "cancelled", NULL };

	uint64_t completed = fingerprint(report);

	lifecycle->saved |= completed && (is_event || completed != lifecycle->last_migration);
	lifecycle->migrating = lifecycle->saved || !is_one_of(reply_text(report, "status"), idle);
}

static void note_stop(struct lifecycle *lifecycle)
{
	lifecycle->stops++;
	if (lifecycle->own_stops_due)
		lifecycle->own_stops_due--;
	else if (!lifecycle->stopped_by_us)
		lifecycle->owner_stopped = true;
}

static void note_absence(struct lifecycle *lifecycle)
{
	if (lifecycle->hearing == HEARING_ALL)
		lifecycle->heard_until = now_ns();
	lifecycle->hearing = HEARING_NOTHING;
	lifecycle->migration_asked = false;
	lifecycle->own_stops_due = 0;
}

/* Stands in for the events that we may have missed. */
static void note_status(struct lifecycle *lifecycle, json_object *status)
{
	bool running = reply_flag(status, "running");

	lifecycle->stops += running || !lifecycle->owner_stopped;
	lifecycle->devices_changed = true;
	if (lifecycle->stopped_by_us && !running)
		return;
	lifecycle->overridden |= lifecycle->stopped_by_us && !lifecycle->own_stops_due;
	lifecycle->owner_stopped = !running;
	if (strcmp(reply_text(status, "status"), "shutdown") != 0)
		lifecycle->shutdown_time = 0;
	else if (!lifecycle->shutdown_time)
		lifecycle->shutdown_time = now_ns();
}

/*
 * A reset leaves no trace in QEMU but the state of the vCPUs. Firmware has its exception vectors at
 * low addresses. Those of arm64 are not shown, but there it also runs at low ones, and never at
 * EL0.
 */
static void note_registers(struct lifecycle *lifecycle, json_object *dump)
{
	const char *text = json_object_get_string(dump) ?: "";
	uint64_t address = reply_hex_after(dump, "IDT=") | reply_hex_after(dump, " stvec ") |
			   reply_hex_after(dump, "PC=");

	lifecycle->doubts += !address_is_kernel(address) && !strstr(text, " EL0t");
	if (lifecycle->hearing == HEARING_ASKED)
		lifecycle->hearing = HEARING_ALL;
}

void lifecycle_listen(void *context, const char *event, json_object *data)
{
	static const char *const hints[] = { "DEVICE_DELETED",	"MEMORY_DEVICE_SIZE_CHANGE",
					     "ACPI_DEVICE_OST", "RESET",
					     "SHUTDOWN",	NULL };
	struct lifecycle *lifecycle = context;

	lifecycle->devices_changed |= is_one_of(event, hints);
	if (!strcmp(event, "STOP")) {
		note_stop(lifecycle);
	} else if (!strcmp(event, "RESUME") || !strcmp(event, "WAKEUP")) {
		lifecycle->owner_stopped = false;
		lifecycle->overridden |= lifecycle->stopped_by_us && !lifecycle->own_stops_due;
	} else if (!strcmp(event, "RESET")) {
		lifecycle->resets++;
		lifecycle->shutdown_time = 0;
	} else if (!strcmp(event, "SHUTDOWN") && !lifecycle->shutdown_time) {
		lifecycle->shutdown_time = now_ns();
		lifecycle->wants_reset = !strcmp(reply_text(data, "reason"), "guest-reset");
		lifecycle->ended_by_host = !reply_flag(data, "guest");
	} else if (!strcmp(event, "MIGRATION")) {
		note_migration(lifecycle, data, true);
	} else if (!strcmp(event, "query-migrate")) {
		lifecycle->migration_asked = false;
		note_migration(lifecycle, data, false);
	} else if (!strcmp(event, MONITOR_AWAY)) {
		note_absence(lifecycle);
	} else if (!strcmp(event, MONITOR_BACK)) {
		lifecycle->hearing = HEARING_AGAIN;
	} else if (!strcmp(event, "query-status")) {
		note_status(lifecycle, data);
	} else if (!strcmp(event, REGISTERS)) {
		note_registers(lifecycle, data);
	}
}

/* A plain QEMU announces a migration only if its owner has asked for that. */
void lifecycle_poll(struct lifecycle *lifecycle, struct monitor *monitor)
{
	if (lifecycle->hearing == HEARING_NOTHING)
		return;
	if (!lifecycle->migration_asked)
		monitor_post(monitor, "query-migrate");
	lifecycle->migration_asked = true;
	if (lifecycle->hearing != HEARING_AGAIN)
		return;
	monitor_post(monitor, "query-status");
	monitor_post_human(monitor, REGISTERS);
	lifecycle->hearing = HEARING_ASKED;
}

int lifecycle_refresh(struct lifecycle *lifecycle, struct monitor *monitor)
{
	static const char *const in_transit[] = { "inmigrate", "finish-migrate", "postmigrate",
						  "save-vm",   "restore-vm",	 "colo",
						  NULL };
	AUTO_REPLY *status = monitor_query(monitor, "query-status", NULL);

	if (!status)
		return -1;
	if (!lifecycle->stopped_by_us)
		lifecycle->owner_stopped = !reply_flag(status, "running");
	if (!is_one_of(reply_text(status, "status"), in_transit))
		return 0;
	lifecycle->owner_stopped = lifecycle->migrating = true;
	return error_of(ERROR_BUSY, "the guest is being migrated or saved (QEMU's state is %s)",
			reply_text(status, "status"));
}

int lifecycle_learn_migration(struct lifecycle *lifecycle, struct monitor *monitor)
{
	AUTO_REPLY *report = monitor_query(monitor, "query-migrate", NULL);

	if (!report)
		return -1;
	lifecycle->last_migration = fingerprint(report);
	note_migration(lifecycle, report, false);
	return 0;
}
