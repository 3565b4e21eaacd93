#include "vmm/machine/qemu/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/machine/child.h"
#include "vmm/machine/qemu/batch.h"
#include "vmm/machine/qemu/leases.h"
#include "vmm/machine/qemu/proc.h"
#include "vmm/machine/qemu/registers.h"
#include "vmm/machine/qemu/seat.h"
#include "vmm/machine/qemu/turns.h"
#include "vmm/machine/qemu/wire.h"

/* A stop ends when vmm is found stopped at one of these looks, or has been silent for too long. */
#define LOOK_INTERVAL (20 * NS_PER_MS)
#define SILENCE_LIMIT (3 * NS_PER_SECOND)
/* Between two tries to have libvirt resume a domain while it is busy with a job. */
#define JOB_INTERVAL NS_PER_SECOND

/* A QEMU that is merely slow will still stop its guest, so the keeper waits longer than vmm. */
#define VMM_PATIENCE (60 * NS_PER_SECOND)
#define KEEPER_PATIENCE (3600 * NS_PER_SECOND)

struct message {
	struct keeper_request request;
	size_t batch_size;
};

struct answer {
	int result;
	enum error_kind kind;
	char error[512];
	struct vcpu_registers registers;
	struct keeper_turns turns;
};

enum stop_state {
	STOP_NONE,
	STOP_CONNECTED, /* to a socket that may have no stub behind it yet */
	STOP_MADE,
	STOP_AWAITS_LIBVIRT, /* the stub is gone, and a domain with leases is yet to be resumed */
};

struct keeping {
	const struct keeper_setup *setup;
	pid_t vmm;
	int channel;
	int qemu; /* a pidfd, for a launched guest */
	bool launched;
	struct gdb gdb;
	struct register_map registers;
	struct buffer input;
	struct usher usher;
	struct turns turns;
	struct debugger debugger;

	enum stop_state state;
	bool unlimited;
	struct farewell farewell;
};

static bool has_stub(const struct keeping *keeping)
{
	return keeping->state == STOP_CONNECTED || keeping->state == STOP_MADE;
}

/* The guest stops when vmm puts the stub on this socket, and that may be any moment from now. */
static int connect_to_stub(struct keeping *keeping, const struct farewell *farewell)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/self/fd/%d/%s", keeping->setup->folder,
		 keeping->setup->name);
	keeping->gdb.fd = wire_connect(path);
	if (keeping->gdb.fd < 0)
		return error_errno("cannot connect to QEMU's gdbstub");
	if (farewell_deposit(farewell, path)) {
		gdb_close(&keeping->gdb);
		return -1;
	}
	farewell_open(farewell, &keeping->gdb);
	keeping->farewell = *farewell;
	keeping->state = STOP_CONNECTED;
	keeping->unlimited = false;
	return 0;
}

static int stop_guest(struct keeping *keeping, const struct keeper_request *request)
{
	/* vmm has stalled since it connected. It learns of that when it tries to use the stop. */
	if (keeping->gdb.fd < 0)
		return 0;
	if (keeping->state == STOP_NONE)
		debugger_give_way(&keeping->debugger);
	keeping->state = STOP_MADE;
	keeping->farewell.resume = request->resume;
	keeping->unlimited = request->unlimited || keeping->launched;

	int result = gdb_stop(&keeping->gdb);

	keeping->gdb.saw_stop = false;
	return result;
}

static int release_guest(struct keeping *keeping)
{
	bool was_made = keeping->state == STOP_MADE;

	if (!has_stub(keeping))
		return 0;
	keeping->state = STOP_NONE;
	turns_end(&keeping->turns, &keeping->gdb);
	keeping->farewell.resume &= keeping->turns.state != TURNS_CUT_SHORT;
	keeping->turns.state = TURNS_NONE;
	/* If the guest's owner has resumed it meanwhile, our packets have stopped it again. */
	keeping->farewell.resume |= keeping->gdb.saw_stop;
	if (keeping->launched)
		return debugger_release(&keeping->debugger, keeping->farewell.resume);
	/* A stub that comes later finds the farewell that is deposited. */
	if (was_made)
		farewell_say(&keeping->farewell, &keeping->gdb);
	if (was_made && keeping->farewell.leased && keeping->farewell.resume)
		keeping->state = STOP_AWAITS_LIBVIRT;
	gdb_close(&keeping->gdb);
	return 0;
}

/* QEMU flushes the guest's disks as it stops it, so the stub's first answer can take long. */
static void await_stub(struct keeping *keeping, uint64_t deadline)
{
	if (keeping->state == STOP_CONNECTED && wire_wait(keeping->gdb.fd, POLLIN, deadline))
		keeping->state = STOP_MADE;
}

/* Ends a stop in vmm's place. Its command to start the stub may still be on its way to QEMU. */
static void step_in(struct keeping *keeping)
{
	if (keeping->farewell.leased)
		await_stub(keeping, now_ns() + SILENCE_LIMIT);
	release_guest(keeping);
	if (keeping->state != STOP_AWAITS_LIBVIRT)
		return;
	if (leases_resume_by_virsh(keeping->setup->relay))
		keeping->state = STOP_NONE;
	else
		sleep_ns(JOB_INTERVAL);
}

static int check_unbroken(struct keeping *keeping)
{
	if (!has_stub(keeping))
		return error_of(ERROR_BUSY,
				"vmm stalled while the guest was paused, so the guest was resumed");
	if (turns_end(&keeping->turns, &keeping->gdb) || gdb_stop(&keeping->gdb))
		return -1;
	if (keeping->gdb.saw_stop && !keeping->launched)
		return error_of(ERROR_BUSY,
				"someone else resumed the guest while vmm had it paused");
	return 0;
}

/*
 * However loaded the host, a vCPU cannot run on for long while the two threads that are to stop it
 * wait for the same host CPU.
 */
static int run_slice(struct keeping *keeping, uint64_t duration)
{
	pid_t threads[] = { 0, keeping->setup->qemu, keeping->setup->boot_thread };
	cpu_set_t before[ARRAY_SIZE(threads)], here;
	bool pinned[ARRAY_SIZE(threads)];
	int cpu = sched_getcpu();

	CPU_ZERO(&here);
	CPU_SET(MAX(cpu, 0), &here);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		pinned[i] = !sched_getaffinity(threads[i], sizeof(before[i]), &before[i]) &&
			    !sched_setaffinity(threads[i], sizeof(here), &here);

	int result = gdb_continue(&keeping->gdb);

	sleep_ns(duration);
	result = result ?: gdb_stop(&keeping->gdb);
	keeping->gdb.saw_stop = false;
	for (size_t i = ARRAY_SIZE(threads); i--;) {
		if (pinned[i])
			sched_setaffinity(threads[i], sizeof(before[i]), &before[i]);
	}
	return result;
}

static int take_turns(struct keeping *keeping, struct keeper_turns *report)
{
	if ((keeping->turns.state != TURNS_RUNNING && check_unbroken(keeping)) ||
	    turns_take(&keeping->turns, &keeping->gdb, &report->taken))
		return -1;
	report->cut_short = keeping->turns.state == TURNS_CUT_SHORT;
	return 0;
}

static int go(struct keeping *keeping, const struct keeper_request *request)
{
	usher_reserve(&keeping->usher, false);
	if (!has_stub(keeping))
		return 0;
	keeping->farewell.resume = request->resume;

	int result = release_guest(keeping);

	request->turns->cut_short = request->resume && !keeping->farewell.resume;
	return result;
}

static int set_layout(struct guest_ram *ram, const struct buffer *pieces)
{
	const struct ram_layout layout = { .items = (void *)pieces->data,
					   .count = pieces->size / sizeof(struct ram_piece) };

	return ram_set_layout(ram, &layout);
}

static int act(struct keeping *keeping, const struct keeper_request *request)
{
	switch (request->action) {
	case KEEPER_RESERVE:
		usher_reserve(&keeping->usher, true);
		return 0;
	case KEEPER_CONNECT:
		return connect_to_stub(keeping, &request->farewell);
	case KEEPER_STOP:
		return stop_guest(keeping, request);
	case KEEPER_LIMIT:
		keeping->unlimited = request->unlimited || keeping->launched;
		return check_unbroken(keeping);
	case KEEPER_GO:
		return go(keeping, request);
	case KEEPER_RESUMED:
		keeping->state = STOP_NONE;
		return 0;
	case KEEPER_SLICE:
		return run_slice(keeping, request->duration);
	case KEEPER_TURNS:
		return take_turns(keeping, request->turns);
	case KEEPER_WRITE:
		return check_unbroken(keeping) ?:
			       batch_apply(request->batch, &keeping->gdb, keeping->setup->ram,
					   keeping->setup->native);
	case KEEPER_LAYOUT:
		return set_layout(keeping->setup->ram, request->batch);
	case KEEPER_REGISTERS:
		return check_unbroken(keeping) ?:
			       registers_read(&keeping->registers, &keeping->gdb, request->cpu,
					      request->registers);
	}
	return error_set("unknown request");
}

/* Waits for so many bytes from vmm, and meanwhile watches over a stop. False if vmm is gone. */
static bool await_input(struct keeping *keeping, size_t size)
{
	uint64_t heard = now_ns();

	while (keeping->input.size < size) {
		bool watching = has_stub(keeping) ? !keeping->unlimited :
						    keeping->state == STOP_AWAITS_LIBVIRT;
		uint64_t usher_due = usher_step(&keeping->usher);
		uint64_t look_due = watching ? now_ns() + LOOK_INTERVAL : WIRE_FOREVER;

		/* A debugger's packet would cut a vCPU's turn short. */
		if (keeping->turns.state == TURNS_NONE)
			debugger_serve(&keeping->debugger, keeping->channel, has_stub(keeping));
		if (wire_wait(keeping->channel, POLLIN, MIN(look_due, usher_due))) {
			if (wire_take(keeping->channel, &keeping->input) < 0)
				return false;
			heard = now_ns();
			continue;
		}
		if (!watching)
			continue;
		/* vmm is not to blame for QEMU's time. */
		if (keeping->state == STOP_CONNECTED)
			heard = now_ns();
		await_stub(keeping, 0);
		if (proc_state(keeping->vmm) == 'T' || now_ns() - heard > SILENCE_LIMIT)
			step_in(keeping);
	}
	return true;
}

static bool serve_one(struct keeping *keeping)
{
	struct answer answer = { 0 };
	struct message message;

	if (!await_input(keeping, sizeof(message)))
		return false;
	memcpy(&message, keeping->input.data, sizeof(message));
	if (!await_input(keeping, sizeof(message) + message.batch_size))
		return false;
	message.request.batch = &(struct buffer){ .data = keeping->input.data + sizeof(message),
						  .size = message.batch_size };
	message.request.registers = &answer.registers;
	message.request.turns = &answer.turns;
	answer.result = act(keeping, &message.request);
	answer.kind = error_kind();
	snprintf(answer.error, sizeof(answer.error), "%s", error_text());
	debugger_take_back(&keeping->debugger);
	keeping->input.size = 0;
	if (message.batch_size)
		buffer_free(&keeping->input);
	return wire_send(keeping->channel, &answer, sizeof(answer), WIRE_FOREVER);
}

static void leave(struct keeping *keeping)
{
	const struct keeper_setup *setup = keeping->setup;

	if (keeping->launched) {
		debugger_end(&keeping->debugger);
		syscall(SYS_pidfd_send_signal, keeping->qemu, SIGKILL, NULL, 0);
		return;
	}
	do
		step_in(keeping);
	while (keeping->state == STOP_AWAITS_LIBVIRT);
	usher_leave(&keeping->usher);
	unlinkat(setup->folder, setup->name, 0);
	unlinkat(setup->folder_parent, setup->name, AT_REMOVEDIR);
}

static void keep(const struct keeper_setup *setup, pid_t vmm, int channel)
{
	struct keeping keeping = {
		.setup = setup,
		.vmm = vmm,
		.channel = channel,
		.qemu = (int)syscall(SYS_pidfd_open, setup->qemu, 0),
		.launched = setup->stub >= 0,
		.gdb = { .fd = setup->stub, .patience = KEEPER_PATIENCE },
		.registers.target = target_of(setup->arch),
		.usher = { .handover = setup->handover, .connection = -1, .qemu = setup->qemu },
	};

	keeping.debugger = debugger_create(&setup->debugger, &keeping.gdb, setup->native);
	/* The monitor is vmm's. */
	setup->ram->on_miss = NULL;
	if (setup->note >= 0 && fcntl(KEEPER_NOTE_FD, F_GETFD) < 0)
		dup2(setup->note, KEEPER_NOTE_FD);
	while (serve_one(&keeping))
		;
	leave(&keeping);
	_exit(0);
}

int keeper_start(struct keeper *keeper, const struct keeper_setup *setup)
{
	pid_t vmm = getpid();
	int pair[2];

	if (wire_pair(pair))
		return -1;

	int kept[] = { pair[1],
		       setup->ram->process,
		       setup->stub,
		       setup->folder,
		       setup->folder_parent,
		       setup->note,
		       setup->locks[0],
		       setup->locks[1],
		       setup->handover,
		       setup->debugger.wishes ? setup->debugger.door[1] : -1 };
	pid_t pid = child_fork(KEEPER_NAME, kept, ARRAY_SIZE(kept));

	if (!pid)
		keep(setup, vmm, pair[1]);
	close(pair[1]);
	if (pid < 0) {
		close(pair[0]);
		return -1;
	}
	*keeper = (struct keeper){ .pid = pid, .channel = pair[0] };
	/* Its first answer shows that it has left our session, and that others can find it. */
	return keeper_ask(keeper, (struct keeper_request){ .action = KEEPER_GO });
}

/* Each step has its own deadline, so that time which vmm spent stopped does not count. */
static bool converse(int channel, const struct message *message, struct answer *answer)
{
	const struct buffer *batch = message->request.batch;

	return wire_send(channel, message, sizeof(*message), WIRE_FOREVER) &&
	       (!batch || wire_send(channel, batch->data, batch->size, WIRE_FOREVER)) &&
	       wire_receive(channel, answer, sizeof(*answer), now_ns() + VMM_PATIENCE);
}

int keeper_ask(struct keeper *keeper, struct keeper_request request)
{
	struct message message = { request, request.batch ? request.batch->size : 0 };
	struct answer answer;

	if (keeper->lost || !converse(keeper->channel, &message, &answer)) {
		keeper->lost = true;
		file_close(&keeper->channel);
		return error_of(ERROR_GUEST_GONE,
				"QEMU's gdbstub does not answer, or " KEEPER_NAME " was killed");
	}
	if (request.registers)
		*request.registers = answer.registers;
	if (request.turns)
		*request.turns = answer.turns;
	return answer.result ? error_of(answer.kind, "%s", answer.error) : 0;
}

void keeper_end(struct keeper *keeper)
{
	if (!keeper->pid)
		return;
	file_close(&keeper->channel);
	child_wait(keeper->pid, 10 * NS_PER_SECOND, NULL);
	keeper->pid = 0;
}
