#include "vmm/machine/kvm/runner.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/machine/child.h"
#include "vmm/machine/kvm/exits.h"

#define KICK_SIGNAL (SIGRTMIN + 1)

/* Shorter stops look like ordinary scheduling, and hiding them would only make the clock drift. */
#define HIDDEN_STOP_NS (20 * NS_PER_MS)

/*
 * Hardware takes 10 ms or more from paging to the first initcall. An emulated host needs longer
 * than the shortest slice just to enter the guest, so slices grow with the cost of a system call
 * into KVM.
 */
#define SLICE_MIN_NS (300 * NS_PER_US)
#define SLICE_MAX_NS (10 * NS_PER_MS)
#define SLICE_IN_CALLS 500
#define SLICE_PATIENCE_NS (250 * NS_PER_MS)

struct vcpu_thread {
	struct runner *runner;
	struct vcpu vcpu;
	pthread_t id;
	timer_t timer;

	pthread_mutex_t lock;
	pthread_cond_t changed;
	bool ringing;
	bool slice; /* it may run for one slice, though paused */
	uint64_t slice_length;
	uint64_t slice_end; /* 0 until the slice has begun */
} CACHE_LINE_ALIGNED;

static __thread struct kvm_run *own_run;

/* A signal that comes just before KVM_RUN would be missed without this. */
static void on_kick(int signal)
{
	if (own_run)
		__atomic_store_n(&own_run->immediate_exit, 1, __ATOMIC_RELAXED);
}

static struct timespec to_timespec(uint64_t time)
{
	return (struct timespec){ (time_t)(time / NS_PER_SECOND), (long)(time % NS_PER_SECOND) };
}

static void set_timer(struct vcpu_thread *thread, uint64_t end)
{
	struct itimerspec setting = { .it_value = to_timespec(end) };

	thread->slice_end = end;
	timer_settime(thread->timer, TIMER_ABSTIME, &setting, NULL);
}

static void end_slice(struct vcpu_thread *thread)
{
	if (thread->slice_end)
		set_timer(thread, 0);
	thread->slice = false;
	pthread_cond_broadcast(&thread->changed);
}

/* The vCPU times its own slice, so that no other thread's delay can lengthen it. */
static bool slice_goes_on(struct vcpu_thread *thread, unsigned int stop)
{
	if (!thread->slice_end)
		set_timer(thread, now_ns() + thread->slice_length);
	if (stop == STOP_PAUSED && now_ns() < thread->slice_end)
		return true;
	end_slice(thread);
	return false;
}

/* Returns false when the thread is to end. */
static bool await_turn(struct vcpu_thread *thread)
{
	for (;;) {
		__atomic_store_n(&thread->vcpu.run->immediate_exit, 0, __ATOMIC_RELAXED);
		__atomic_signal_fence(__ATOMIC_SEQ_CST);

		unsigned int stop = thread->runner->stop;

		if (!stop || (thread->slice && slice_goes_on(thread, stop)))
			return true;
		if (stop & STOP_EXITING)
			return false;
		pthread_cond_wait(&thread->changed, &thread->lock);
	}
}

static void ring(struct vcpu_thread *thread, uint64_t line)
{
	struct runner *runner = thread->runner;

	if (thread->slice)
		end_slice(thread);
	thread->ringing = true;
	pthread_mutex_unlock(&thread->lock);
	/*
	 * Take a kick that is on its way now, or it would cut short a sleep in the user's handler.
	 */
	if (runner->stop) {
		pthread_mutex_lock(&runner->kicking);
		pthread_mutex_unlock(&runner->kicking);
	}
	doorbell_ring(runner->doorbell, line);
	pthread_mutex_lock(&thread->lock);
	thread->ringing = false;
}

static void run_once(struct vcpu_thread *thread)
{
	struct runner *runner = thread->runner;
	int failure = ioctl(thread->vcpu.fd, KVM_RUN, 0) ? errno : 0;
	uint64_t line;

	if (failure == EINTR || failure == EAGAIN)
		return;
	if (!failure && doorbell_recognise(runner->doorbell, thread->vcpu.run, &line)) {
		ring(thread, line);
		return;
	}
	pthread_mutex_unlock(&thread->lock);

	enum machine_state state =
		exits_serve(runner->board, runner->devices, &thread->vcpu, failure);

	if (state != MACHINE_ALIVE)
		runner_end(runner, state);
	pthread_mutex_lock(&thread->lock);
}

static int prepare_thread(struct vcpu_thread *thread)
{
	struct sigevent event = { .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = KICK_SIGNAL };
	sigset_t signals;

	own_run = thread->vcpu.run;
	sigemptyset(&signals);
	sigaddset(&signals, KICK_SIGNAL);
	pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
	event._sigev_un._tid = gettid();
	if (timer_create(CLOCK_MONOTONIC, &event, &thread->timer))
		return error_errno("cannot create a timer for vCPU %u", thread->vcpu.index);
	return 0;
}

/* The fastest of several calls, since a slow one may only mean that we were preempted. */
static uint64_t measure_slice(const struct vcpu_thread *thread)
{
	uint64_t fastest = SLICE_MAX_NS;

	thread->vcpu.run->immediate_exit = 1;
	for (int i = 0; i < 16; i++) {
		uint64_t start = now_ns();

		ioctl(thread->vcpu.fd, KVM_RUN, 0);

		uint64_t cost = now_ns() - start;

		fastest = MIN(fastest, cost);
	}
	return MIN(MAX(fastest * SLICE_IN_CALLS, SLICE_MIN_NS), SLICE_MAX_NS);
}

static void *run_thread(void *argument)
{
	struct vcpu_thread *thread = argument;

	if (prepare_thread(thread)) {
		runner_end(thread->runner, MACHINE_LOST);
		return NULL;
	}
	pthread_mutex_lock(&thread->lock);
	thread->slice_length = measure_slice(thread);
	log_debug("kvm: a slice of vCPU %u lasts %" PRIu64 " ns", thread->vcpu.index,
		  thread->slice_length);
	while (await_turn(thread))
		run_once(thread);
	pthread_mutex_unlock(&thread->lock);
	timer_delete(thread->timer);
	return NULL;
}

static void note_stop(struct runner *runner)
{
	runner->stopped_at = now_ns();
	guest_clock_save(runner->clock);
}

static int hide_stop(struct runner *runner)
{
	return now_ns() - runner->stopped_at < HIDDEN_STOP_NS ? 0 :
								guest_clock_restore(runner->clock);
}

void runner_init(struct runner *runner, struct devices *devices, struct doorbell *doorbell)
{
	*runner = (struct runner){ .devices = devices, .doorbell = doorbell, .stop = STOP_PAUSED };
	pthread_mutex_init(&runner->kicking, NULL);
	pthread_mutex_init(&runner->end_lock, NULL);
}

static int start_thread(struct runner *runner, const struct vcpu *vcpu)
{
	struct vcpu_thread *thread = &runner->threads[vcpu->index];
	char name[16];

	*thread = (struct vcpu_thread){ .runner = runner, .vcpu = *vcpu };
	pthread_mutex_init(&thread->lock, NULL);
	pthread_cond_init(&thread->changed, NULL);
	snprintf(name, sizeof(name), "vcpu%u", vcpu->index);
	return child_thread(&thread->id, name, run_thread, thread);
}

int runner_start(struct runner *runner, const struct vm *vm, struct board *board)
{
	struct sigaction action = { .sa_handler = on_kick, .sa_flags = SA_RESTART };

	if (sigaction(KICK_SIGNAL, &action, NULL))
		return error_errno("cannot handle the signal that stops a vCPU");
	runner->board = board;
	runner->clock = guest_clock_create(vm);
	runner->threads =
		aligned_alloc(_Alignof(struct vcpu_thread), vm->cpus * sizeof(struct vcpu_thread));
	if (!runner->clock || !runner->threads)
		return error_set("out of memory");
	note_stop(runner);
	for (; runner->count < vm->cpus; runner->count++)
		if (start_thread(runner, &vm->vcpus[runner->count]))
			return -1;
	return 0;
}

/* Returns the reasons that were set before. */
static unsigned int kick_all(struct runner *runner, enum stop_reason reason)
{
	pthread_mutex_lock(&runner->kicking);

	unsigned int before = atomic_fetch_or(&runner->stop, reason);

	/* Once exiting, a thread may have been joined, and must not be named any more. */
	for (unsigned int i = 0; i < runner->count && !(before & STOP_EXITING); i++) {
		struct vcpu_thread *thread = &runner->threads[i];

		if (pthread_mutex_trylock(&thread->lock))
			pthread_kill(thread->id, KICK_SIGNAL);
		else
			pthread_mutex_unlock(&thread->lock);
	}
	pthread_mutex_unlock(&runner->kicking);
	return before;
}

static void lock_all(struct runner *runner)
{
	for (unsigned int i = 0; i < runner->count; i++)
		pthread_mutex_lock(&runner->threads[i].lock);
}

static void unlock_all(struct runner *runner, bool wake)
{
	for (unsigned int i = 0; i < runner->count; i++) {
		if (wake)
			pthread_cond_broadcast(&runner->threads[i].changed);
		pthread_mutex_unlock(&runner->threads[i].lock);
	}
}

void runner_stop(struct runner *runner, enum stop_reason reason)
{
	unsigned int before = kick_all(runner, reason);

	lock_all(runner);
	unlock_all(runner, false);
	if (!before)
		note_stop(runner);
}

int runner_release(struct runner *runner, enum stop_reason reason)
{
	bool last = runner->stop == reason;

	if (!(runner->stop & reason))
		return 0;

	int result = last ? hide_stop(runner) : 0;

	/* Locks first: a vCPU that is back in the guest would keep its own. */
	lock_all(runner);
	runner->stop &= ~reason;
	unlock_all(runner, last);
	return result;
}

/* We hold the lock whenever we wake, so a vCPU that outlasts our patience is not in the guest. */
static void await_slice(struct vcpu_thread *thread)
{
	struct timespec deadline = to_timespec(now_ns() + SLICE_PATIENCE_NS);

	pthread_mutex_lock(&thread->lock);
	while (thread->slice)
		if (pthread_cond_clockwait(&thread->changed, &thread->lock, CLOCK_MONOTONIC,
					   &deadline))
			end_slice(thread);
	pthread_mutex_unlock(&thread->lock);
}

int runner_run_slice(struct runner *runner)
{
	if (runner->stop != STOP_PAUSED)
		return 0;
	if (hide_stop(runner))
		return -1;
	lock_all(runner);
	for (unsigned int i = 0; i < runner->count; i++)
		runner->threads[i].slice = !runner->threads[i].ringing;
	unlock_all(runner, true);
	for (unsigned int i = 0; i < runner->count; i++)
		await_slice(&runner->threads[i]);
	note_stop(runner);
	return 0;
}

void runner_end(struct runner *runner, enum machine_state state)
{
	kick_all(runner, STOP_ENDED);
	/* The guest's last words come before whatever is said about its end. */
	console_drain(&runner->devices->serial.console);
	pthread_mutex_lock(&runner->end_lock);
	if (runner->state == MACHINE_ALIVE) {
		snprintf(runner->reason, sizeof(runner->reason), "%s",
			 state == MACHINE_LOST ? error_text() : "");
		runner->state = state;
	}
	pthread_mutex_unlock(&runner->end_lock);
}

static void join_threads(struct runner *runner)
{
	struct console *console = &runner->devices->serial.console;

	/* A vCPU may be waiting for the console's reader. */
	console_set_impatient(console, true);
	kick_all(runner, STOP_EXITING);
	lock_all(runner);
	unlock_all(runner, true);
	for (unsigned int i = 0; i < runner->count; i++)
		pthread_join(runner->threads[i].id, NULL);
	console_set_impatient(console, false);
}

void runner_join(struct runner *runner)
{
	if (runner->count)
		join_threads(runner);
	free(runner->threads);
	free(runner->clock);
	runner_init(runner, runner->devices, runner->doorbell);
}
