/* A guest in a QEMU that someone else has started, and that must outlive us. */
#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/machine/launch.h"
#include "vmm/machine/qemu/claim.h"
#include "vmm/machine/qemu/glance.h"
#include "vmm/machine/qemu/leases.h"
#include "vmm/machine/qemu/proc.h"
#include "vmm/machine/qemu/qemu.h"
#include "vmm/machine/qemu/reach.h"
#include "vmm/machine/qemu/stub.h"

#define LOOK_INTERVAL (50 * NS_PER_MS)
#define LONG_ABSENCE NS_PER_SECOND
/* libvirt reboots a guest by shutting it down and resetting it. */
#define RESET_GRACE (2 * NS_PER_SECOND)
#define LAST_EVENTS_GRACE (200 * NS_PER_MS)

struct attached {
	struct qemu qemu;
	struct claim claim;
	struct stub stub;
	uint64_t next_look;
	uint64_t stops_waited_out;
	uint64_t absence_told; /* when the last one began that the user was told of */
	bool has_stub; /* its lock, that is */
	bool has_paused; /* at any time */
	bool exited;
};

static struct attached *attached_of(struct qemu *qemu)
{
	return container_of(qemu, struct attached, qemu);
}

/* libvirt resumes the guest at a migration's destination, however it has arrived. */
static int learn_migration_speed(struct qemu *qemu, struct farewell *farewell)
{
	if (qemu->monitor.relay)
		return 0;

	AUTO_REPLY *report = monitor_query(&qemu->monitor, "query-migrate", NULL);

	if (!report)
		return -1;
	lifecycle_listen(&qemu->lifecycle, "query-migrate", report);
	if (!qemu->lifecycle.migrating || qemu->lifecycle.saved)
		return 0;

	AUTO_REPLY *parameters = monitor_query(&qemu->monitor, "query-migrate-parameters", NULL);

	farewell->migrating = true;
	farewell->bandwidth = reply_number(parameters, "max-bandwidth");
	return parameters ? 0 : -1;
}

/* Whether the guest runs is asked last, since the answer ages. */
static int prepare_stop(struct pauser *pauser)
{
	struct qemu *qemu = container_of(pauser, struct qemu, pauser);
	struct attached *attached = attached_of(qemu);
	struct keeper_request request = { .action = KEEPER_CONNECT,
					  .farewell.leased = qemu->pauser.leased };

	if (claim_lock_stub(&attached->claim))
		return -1;
	attached->has_stub = attached->has_paused = true;
	if ((qemu->pauser.leased && leases_before_stop(&qemu->monitor)) ||
	    stub_listen(&attached->stub, &qemu->monitor) ||
	    keeper_ask(&qemu->keeper, (struct keeper_request){ .action = KEEPER_RESERVE }) ||
	    learn_migration_speed(qemu, &request.farewell) ||
	    lifecycle_refresh(&qemu->lifecycle, &qemu->monitor))
		return -1;
	if (attached->stub.abandoned && qemu->lifecycle.owner_stopped)
		log_line(
			"the guest is paused, and an older vmm was killed here without a record of "
			"whose pause that is; if it is not yours, resume the guest");
	request.farewell.resume = !qemu->lifecycle.owner_stopped;
	memcpy(request.farewell.owners_stub, attached->stub.displaced, FAREWELL_DEVICE_SIZE);
	return keeper_ask(&qemu->keeper, request);
}

static int begin_stop(struct pauser *pauser)
{
	struct qemu *qemu = container_of(pauser, struct qemu, pauser);

	return stub_start(&attached_of(qemu)->stub, &qemu->monitor);
}

static int finish_stop(struct pauser *pauser)
{
	struct qemu *qemu = container_of(pauser, struct qemu, pauser);
	struct attached *attached = attached_of(qemu);
	int result = 0;

	stub_finish(&attached->stub, &qemu->monitor);
	if (qemu->pauser.leased && attached->has_stub) {
		result = leases_after_stop(&qemu->monitor);
		if (!result)
			keeper_ask(&qemu->keeper,
				   (struct keeper_request){ .action = KEEPER_RESUMED });
	}
	attached->has_stub = false;
	claim_unlock_stub(&attached->claim);
	return result;
}

static const struct stop_hooks stop_hooks = { prepare_stop, begin_stop, finish_stop };

static void tell_of_absence(struct attached *attached)
{
	uint64_t since = attached->qemu.lifecycle.heard_until;

	if (attached->qemu.lifecycle.hearing != HEARING_NOTHING ||
	    now_ns() - since < LONG_ABSENCE || attached->absence_told == since)
		return;
	attached->absence_told = since;
	log_line("another client keeps QEMU's monitor, and vmm waits for it to leave; "
		 "give QEMU a second -qmp socket for clients that stay");
}

static void look_around(struct attached *attached)
{
	struct qemu *qemu = &attached->qemu;
	bool may_look = now_ns() >= attached->next_look || qemu->lifecycle.hearing == HEARING_AGAIN;

	if (!may_look || attached->exited)
		return;
	attached->next_look = now_ns() + LOOK_INTERVAL;
	if (!qemu->monitor.relay)
		lifecycle_poll(&qemu->lifecycle, &qemu->monitor);

	bool has_tracer = qemu->monitor.seat && !qemu->ram.writable && claim_is_taken(qemu->pid);

	qemu->monitor.is_aloof = has_tracer && qemu->machine.needs_no_news;
	if (has_tracer)
		attached->absence_told = qemu->lifecycle.heard_until;
	tell_of_absence(attached);
	/* Where we do not speak to QEMU itself, its end does not close our connection. */
	if (qemu->monitor.relay || qemu->lifecycle.hearing == HEARING_NOTHING)
		attached->exited = strchr("ZX", proc_state(qemu->pid));
	if (attached->exited && !qemu->lifecycle.shutdown_time)
		monitor_drain(&qemu->monitor, now_ns() + LAST_EVENTS_GRACE);
}

/*
 * A stop is all that announces a revert to a snapshot. QEMU answers nobody until the RAM is loaded,
 * so after an answer, the caller finds either the old guest or the new one, and not a mixture.
 */
static void wait_out_revert(struct attached *attached)
{
	struct qemu *qemu = &attached->qemu;

	if (!qemu->lifecycle.owner_stopped || qemu->lifecycle.hearing != HEARING_ALL ||
	    attached->stops_waited_out == qemu->lifecycle.stops)
		return;
	attached->stops_waited_out = qemu->lifecycle.stops;
	monitor_command(&qemu->monitor, "query-status", NULL);
}

static bool has_exited(const struct attached *attached)
{
	return attached->exited || (!attached->qemu.monitor.relay && attached->qemu.monitor.closed);
}

static const char *loss_reason(const struct attached *attached)
{
	const struct qemu *qemu = &attached->qemu;

	if (qemu->lifecycle.shutdown_time)
		return "the guest's QEMU was told to quit";
	if (has_exited(attached))
		return "the guest's QEMU has ended";
	return qemu->monitor.closed ? "libvirt has closed the connection" :
				      "QEMU's gdbstub does not answer, or " KEEPER_NAME
				      " was killed";
}

static bool has_powered_off(const struct attached *attached, bool gone)
{
	const struct qemu *qemu = &attached->qemu;
	uint64_t shutdown_time = qemu->lifecycle.shutdown_time;

	if (!shutdown_time)
		return qemu->vcpus.exits_silently && has_exited(attached);
	return !qemu->lifecycle.ended_by_host && (gone || now_ns() - shutdown_time > RESET_GRACE);
}

static void attached_status(struct machine *machine, struct machine_status *out)
{
	struct qemu *qemu = qemu_of(machine);
	struct attached *attached = attached_of(qemu);
	const struct lifecycle *lifecycle = &qemu->lifecycle;

	monitor_drain(&qemu->monitor, 0);
	look_around(attached);
	wait_out_revert(attached);
	if (lifecycle->hearing == HEARING_ALL) {
		pauser_yield_hold(&qemu->pauser);
		hotplug_follow(&qemu->hotplug);
	}

	bool gone = qemu->monitor.closed || attached->exited || qemu->keeper.lost;

	out->resets = lifecycle->resets;
	out->stops = lifecycle->stops;
	out->held = qemu->pauser.held || lifecycle->owner_stopped;
	out->migrating = lifecycle->migrating;
	out->unwatched = lifecycle->hearing != HEARING_ALL && !gone;
	out->doubts = lifecycle->doubts;
	if (has_powered_off(attached, gone)) {
		out->state = MACHINE_POWERED_OFF;
	} else if (gone) {
		out->state = MACHINE_LOST;
		out->reason = loss_reason(attached);
		out->out_of_reach = !lifecycle->shutdown_time && !has_exited(attached);
	}
}

static int attached_glance(struct machine *machine, unsigned int count, struct vcpu_registers *out)
{
	struct qemu *qemu = qemu_of(machine);

	/* A tracer compares these registers with later ones. */
	if (qemu->ram.writable)
		return error_of(ERROR_UNSUPPORTED, "this guest's registers are read in a pause");
	return glance_take(&qemu->vcpus, count, out);
}

static int only_when_launched(struct machine *machine)
{
	return error_of(ERROR_UNSUPPORTED, "vmm does not steer the boot of an attached guest");
}

/*
 * An event that reaches libvirt's daemon just as its last listener leaves stays in its queue, and
 * holds up all later ones, for every client. After an answer, those of our last pause are through.
 */
static void await_own_events(struct attached *attached)
{
	struct qemu *qemu = &attached->qemu;

	if (qemu->monitor.relay && attached->has_paused && !qemu->monitor.closed &&
	    !attached->exited && !qemu->keeper.lost)
		monitor_command(&qemu->monitor, "query-status", NULL);
}

static void attached_destroy(struct machine *machine)
{
	struct qemu *qemu = qemu_of(machine);
	struct attached *attached = attached_of(qemu);

	qemu_doorbell_close(machine);
	if (qemu->lifecycle.stopped_by_us) {
		qemu->pauser.held = false;
		qemu_resume(machine);
	}
	keeper_end(&qemu->keeper);
	stub_discard(&attached->stub);
	claim_release(&attached->claim);
	await_own_events(attached);
	qemu_release(qemu);
	free(attached);
}

static const struct machine_ops attached_ops = {
	QEMU_COMMON_OPS,
	.hold = qemu_hold,
	.run_briefly = qemu_run_in_turns,
	.glance = attached_glance,
	.status = attached_status,
	.restart = only_when_launched,
	.destroy = attached_destroy,
};

static int learn_arch(struct qemu *qemu)
{
	AUTO_REPLY *target = monitor_query(&qemu->monitor, "query-target", NULL);

	if (!target)
		return -1;
	qemu->machine.arch = arch_find(reply_text(target, "arch"));
	if (!qemu->machine.arch)
		return error_of(ERROR_UNSUPPORTED,
				"this QEMU emulates %s; vmm traces arm64, riscv64 and x86-64",
				reply_text(target, "arch"));
	return 0;
}

/* NSpid ends with a thread's number in its own namespace, which is the one that QEMU reports. */
static bool is_boot_thread(void *context, int thread)
{
	char numbers[128];

	if (!proc_status(thread, "NSpid", numbers, sizeof(numbers)))
		return false;
	return atoi(strrchr(numbers, '\t') ?: numbers) ==
	       ((struct qemu *)context)->vcpus.boot_thread;
}

/* The socket's maker is not QEMU if it has handed the socket over, or is a relay. */
static int find_process(struct qemu *qemu, pid_t peer)
{
	if (peer > 0 && proc_find(peer, "task", is_boot_thread, qemu))
		qemu->pid = peer;
	else
		qemu->pid = (pid_t)proc_number(qemu->vcpus.boot_thread, "Tgid");
	if (qemu->pid > 0)
		return 0;
	return error_of(
		ERROR_UNSUPPORTED,
		"cannot see QEMU's process: run vmm on its host, as root or its user, and not in a container of its own");
}

/* libvirt's QEMU may write only to its domain's folder, where its monitor's socket lies. */
static int prepare_stub(struct attached *attached)
{
	struct qemu *qemu = &attached->qemu;
	AUTO_REPLY *devices = monitor_query(&qemu->monitor, "query-chardev", NULL);
	const char *monitor = strstr(stub_find_device(devices, "charmonitor"), "unix:/");
	char place[sizeof(attached->stub.path)] = "/tmp";

	if (!devices)
		return -1;
	if (*stub_find_device(devices, "exotrace-stub"))
		return error_of(ERROR_BUSY,
				"another vmm (process %ld) has launched this guest: use its socket",
				proc_number(qemu->pid, "PPid"));
	if (monitor) {
		qemu->pauser.leased = leases_are_kept(qemu->pid);
		monitor += strlen("unix:");
		snprintf(place, sizeof(place), "%.*s", (int)(strrchr(monitor, '/') - monitor),
			 monitor);
	}
	if (!stub_prepare(&attached->stub, qemu->pid, place, monitor))
		return 0;
	/* A container may have no /tmp to write to. */
	stub_discard(&attached->stub);
	return monitor ? -1 : stub_prepare(&attached->stub, qemu->pid, "/dev/shm", false);
}

static int refuse_migration(struct qemu *qemu)
{
	if (lifecycle_refresh(&qemu->lifecycle, &qemu->monitor) ||
	    lifecycle_learn_migration(&qemu->lifecycle, &qemu->monitor))
		return -1;
	if (!qemu->lifecycle.migrating)
		return 0;
	return error_of(
		ERROR_BUSY,
		"the guest is being migrated or snapshotted: attach when that has finished");
}

/* While another vmm has the stub, the pause is its own. */
static int end_abandoned_pause(struct attached *attached)
{
	struct qemu *qemu = &attached->qemu;

	if (!qemu->pauser.leased || !claim_try_stub(&attached->claim))
		return 0;

	int result = leases_after_stop(&qemu->monitor);

	claim_unlock_stub(&attached->claim);
	return result ?: lifecycle_refresh(&qemu->lifecycle, &qemu->monitor);
}

static int start_keeper(struct attached *attached)
{
	struct qemu *qemu = &attached->qemu;
	struct keeper_setup setup = qemu_keeper_setup(qemu);

	setup.folder = attached->stub.folder;
	setup.folder_parent = attached->stub.parent;
	setup.name = attached->stub.name;
	setup.locks[0] = attached->claim.tracing;
	setup.locks[1] = attached->claim.stub;
	setup.note = attached->claim.note;
	return keeper_start(&qemu->keeper, &setup);
}

static int attach(struct attached *attached, const struct machine_config *config)
{
	struct qemu *qemu = &attached->qemu;
	pid_t peer = 0;

	if (config->qmp ? reach_by_socket(&qemu->monitor, config->qmp, &peer) :
			  reach_by_libvirt(&qemu->monitor, config->connect, config->domain))
		return -1;
	if (learn_arch(qemu) || refuse_migration(qemu) || vcpus_learn(&qemu->vcpus) ||
	    find_process(qemu, peer) || claim_take(&attached->claim, qemu->pid, config) ||
	    qemu_open_ram(qemu, !config->read_only) || prepare_stub(attached) ||
	    end_abandoned_pause(attached))
		return -1;
	return start_keeper(attached);
}

struct machine *qemu_attach(const struct machine_config *config)
{
	AUTO_FREE char *path = config->qmp ? reach_socket_path(config->qmp) : NULL;
	struct machine_config plain = *config;

	if (config->qmp && !path)
		return NULL;
	plain.qmp = path;

	struct attached *attached = allocate(1, sizeof(*attached));

	if (!attached)
		return NULL;
	qemu_init(&attached->qemu, &attached_ops);
	attached->qemu.pauser.hooks = &stop_hooks;
	attached->claim = (struct claim){ -1, -1, -1 };
	attached->stub = (struct stub){ .parent = -1, .folder = -1 };
	if (!attach(attached, &plain))
		return &attached->qemu.machine;
	attached_destroy(&attached->qemu.machine);
	return NULL;
}
