#include "vmm/bpf/standin.h"

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/bpf/calls.h"
#include "vmm/bpf/shortfall.h"

/* A tool that reads a map makes one call after another, and the loop's turn takes longer. */
#define NEXT_CALL_NS (100 * NS_PER_US)
#define TURN_NS (2 * NS_PER_MS)
#define SETTLING_NS (20 * NS_PER_MS)

struct standin {
	struct standin_host host;
	struct estate estate;
	struct shortfall told;
	enum standin_state state;
	int listener;
	int timer;
	uint64_t timer_at;
	pid_t last_caller;
	uint64_t called_at;
	struct buffer last_refusal;
};

static void destroy(struct standin *standin)
{
	close(standin->listener);
	close(standin->timer);
	estate_free(&standin->estate);
	buffer_free(&standin->last_refusal);
	free(standin);
}

static int watch(const struct standin *standin, int descriptor)
{
	return epoll_ctl(standin->estate.objects.events, EPOLL_CTL_ADD, descriptor,
			 &(struct epoll_event){ .events = EPOLLIN });
}

/* A tool has up to three descriptors for each probe, and we have one for each of those. */
static void allow_many_descriptors(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit))
		return;
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
}

struct standin *standin_open(int listener, int users, const struct standin_host *host)
{
	struct standin *standin = allocate(1, sizeof(*standin));

	if (!standin || !host->target->kernel) {
		if (standin)
			target_fail_without_kernel();
		free(standin);
		close(listener);
		close(users);
		return NULL;
	}

	struct estate *estate = &standin->estate;

	standin->host = *host;
	standin->listener = listener;
	standin->timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
	runner_prepare(&estate->runner, host->target->kernel, host->likeness, host->allow_writes);
	estate->runner.users.file = users;
	estate->objects.events = epoll_create1(EPOLL_CLOEXEC);
	estate->placements =
		(struct placements){ host->engine, host->target, .runner = &estate->runner };
	allow_many_descriptors();
	if (!watch(standin, listener) && !watch(standin, standin->timer))
		return standin;
	error_errno("cannot wait for the tool's system calls");
	destroy(standin);
	return NULL;
}

int standin_descriptor(const struct standin *standin)
{
	return standin->estate.objects.events;
}

static bool has_call(struct standin *standin, uint64_t patience)
{
	struct pollfd look = { standin->listener, POLLIN, 0 };

	if (ppoll(&look, 1, &(struct timespec){ .tv_nsec = (long)patience }, NULL) <= 0)
		return false;
	/* Nobody is left who could call. */
	if (!(look.revents & POLLIN))
		epoll_ctl(standin_descriptor(standin), EPOLL_CTL_DEL, standin->listener, NULL);
	return look.revents & POLLIN;
}

/* Returns whether the next call may follow at once. */
static bool serve_call(struct standin *standin)
{
	struct estate *estate = &standin->estate;
	struct caller caller;

	if (!caller_receive(standin->listener, &caller))
		return false;
	standin->last_caller = (pid_t)caller.request.pid;
	pthread_mutex_lock(&estate->runner.lock);
	estate_take_hang_ups(estate);

	int64_t result = calls_serve(estate, &caller);

	if (result == -EPERM && caller.memory < 0)
		runner_fail(&estate->runner, "%s", error_text());

	/* A tool that is about to be killed gets no answer, and so prints no half of a result. */
	bool is_doomed = estate->runner.failure[0];

	pthread_mutex_unlock(&estate->runner.lock);
	standin->called_at = now_ns();
	if (is_doomed && result != CALL_WAITS && caller.memory >= 0)
		close(caller.memory);
	else if (!is_doomed && result != CALL_WAITS)
		caller_answer(&caller, result);
	return !is_doomed && result != CALL_WAITS && !estate->refusals.size;
}

/* libbpf loads a program that has failed once more, for its log. */
static void tell_lines(struct standin *standin, struct buffer *lines)
{
	for (size_t at = 0; at < lines->size; at += strlen(lines->data + at) + 1) {
		if (!strcmp(lines->data + at, buffer_text(&standin->last_refusal)) &&
		    lines == &standin->estate.refusals)
			continue;
		standin->last_refusal.size = 0;
		buffer_puts(&standin->last_refusal, lines->data + at);
		standin->host.tell(standin->host.context, lines->data + at);
	}
	lines->size = 0;
}

static void set_timer(struct standin *standin)
{
	uint64_t at = placements_due_at(&standin->estate.placements);
	const struct itimerspec setting = { .it_value = { (time_t)(at / NS_PER_SECOND),
							  (long)(at % NS_PER_SECOND) } };

	if (at != standin->timer_at)
		timerfd_settime(standin->timer, TFD_TIMER_ABSTIME, &setting, NULL);
	standin->timer_at = at;
}

static bool has_settled(struct standin *standin)
{
	const struct placements *placements = &standin->estate.placements;
	bool has_program = false;

	for (size_t i = 0; i < placements->all.count; i++)
		has_program |= placements->all.items[i]->state == PLACEMENT_ON &&
			       !placements->all.items[i]->wish.loaded->is_empty;
	return has_program && !standin->estate.waiters.count &&
	       now_ns() - standin->called_at > SETTLING_NS && caller_sleeps(standin->last_caller) &&
	       !has_call(standin, 0);
}

/* Returns the lines that the user is to be told. */
static struct buffer tend(struct standin *standin)
{
	struct estate *estate = &standin->estate;
	struct buffer news = { 0 };
	size_t waiters = estate->waiters.count;

	pthread_mutex_lock(&estate->runner.lock);
	estate_take_hang_ups(estate);
	estate_wake(estate);
	placements_step(&estate->placements);
	shortfall_news(&standin->told, estate, &news);
	if (estate->runner.failure[0] && standin->state != STANDIN_FAILED) {
		buffer_append(&news, estate->runner.failure, strlen(estate->runner.failure) + 1);
		placements_end(&estate->placements, 0);
		standin->state = STANDIN_FAILED;
	}

	AUTO_BUFFER printed = estate->runner.printed;

	estate->runner.printed = (struct buffer){ 0 };
	pthread_mutex_unlock(&estate->runner.lock);
	if (printed.size && standin->host.print)
		standin->host.print(standin->host.context, printed.data, printed.size);
	if (waiters != estate->waiters.count)
		standin->called_at = now_ns();
	return news;
}

enum standin_state standin_step(struct standin *standin)
{
	uint64_t began = now_ns();

	for (uint64_t patience = 0;
	     now_ns() - began < TURN_NS && has_call(standin, patience) && serve_call(standin);)
		patience = NEXT_CALL_NS;

	AUTO_BUFFER news = tend(standin);

	tell_lines(standin, &standin->estate.refusals);
	tell_lines(standin, &news);
	set_timer(standin);
	if (standin->state == STANDIN_STARTING && has_settled(standin))
		standin->state = STANDIN_SETTLED;
	return standin->state;
}

void standin_note_signal(struct standin *standin)
{
	struct estate *estate = &standin->estate;

	pthread_mutex_lock(&estate->runner.lock);
	estate->signalled_at = estate->signalled_at ?: now_ns();
	pthread_mutex_unlock(&estate->runner.lock);
}

void standin_retire(struct standin *standin)
{
	struct estate *estate = &standin->estate;

	pthread_mutex_lock(&estate->runner.lock);
	estate->placements.retired = true;
	placements_end(&estate->placements, 0);
	pthread_mutex_unlock(&estate->runner.lock);
}

int standin_close(struct standin *standin)
{
	struct estate *estate = &standin->estate;

	standin_retire(standin);

	AUTO_BUFFER news = tend(standin);

	tell_lines(standin, &news);
	if (estate->placements.all.count) {
		set_timer(standin);
		has_call(standin, 0);
		return PROGRESS_WAITING;
	}
	shortfall_total(estate, &news);
	tell_lines(standin, &news);
	destroy(standin);
	return 0;
}
