/*
 * A thread for each vCPU, and the stopping of them. A thread holds its lock exactly while it may be
 * in the guest, so one that serves a device or waits in a doorbell is stopped already.
 */
#pragma once

#include <pthread.h>

#include "vmm/machine/kvm/board.h"
#include "vmm/machine/kvm/clock.h"
#include "vmm/machine/kvm/doorbell.h"

/* The guest runs while none of these is set. */
enum stop_reason {
	STOP_PAUSED = 1,
	STOP_HELD = 2,
	STOP_REMAPPING = 4,
	STOP_ENDED = 8,
	STOP_EXITING = 16,
};

struct vcpu_thread;

struct runner {
	struct devices *devices;
	struct doorbell *doorbell;

	/* Of one boot: */
	struct board *board;
	struct guest_clock *clock;
	struct vcpu_thread *threads;
	_Atomic unsigned int count; /* of those that have been started */
	_Atomic unsigned int stop;
	pthread_mutex_t kicking;
	uint64_t stopped_at;
	pthread_mutex_t end_lock;
	_Atomic enum machine_state state;
	char reason[256]; /* for MACHINE_LOST */
};

void runner_init(struct runner *runner, struct devices *devices, struct doorbell *doorbell);

/* The vCPUs are left paused. Joining also cleans up after a failure, and forgets the boot. */
int runner_start(struct runner *runner, const struct vm *vm, struct board *board);
void runner_join(struct runner *runner);

/* For the main thread. The guest's clock leaves out all but the shortest stops. */
void runner_stop(struct runner *runner, enum stop_reason reason);
int runner_release(struct runner *runner, enum stop_reason reason);
int runner_run_slice(struct runner *runner);

/* From any thread: stops the guest for good. For MACHINE_LOST the error is the reason. */
void runner_end(struct runner *runner, enum machine_state state);
