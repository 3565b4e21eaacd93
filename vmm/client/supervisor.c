/*
 * A signal from the terminal, or for the process group, reaches the tool by itself. One for our
 * parent alone has to be passed on, and the parent cannot tell which it has got. But we are in the
 * same group, and can. That matters: at a second SIGINT, bpftrace drops its maps.
 */
#include "vmm/client/supervisor.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/client/bundle.h"
#include "vmm/client/enclosure.h"
#include "vmm/client/filter.h"

#define REFRESH_PERIOD_NS (250 * NS_PER_MS)
/* timeout(1) signals its child and then the group, and means them as one. */
#define GRACE_NS (100 * NS_PER_MS)
#define ECHO_NS NS_PER_SECOND
#define PATIENCE_NS (30 * NS_PER_SECOND)
#define TICK_MS 50
#define SIGNAL_STATUS 128
#define CANNOT_EXECUTE 126

struct passing {
	uint64_t seen_at; /* by ourselves */
	bool is_unclaimed; /* and the parent has not told of it yet */
	uint64_t due_at;
};

struct supervisor {
	const char *program;
	char *const *command;
	mode_t umask;
	struct enclosure enclosure;
	int channel, link, signals; /* the first two are -1 unless open */

	pid_t tool; /* while it runs */
	bool is_over; /* it has ended, or will never start */
	bool has_failed; /* by our doing, or that of vmm */
	int status;
	int runs_status; /* tells of the guest's panic, say; else 0 */
	uint64_t ask_at;

	struct passing passings[NSIG];
	uint64_t interrupted_at; /* when the tool last got a signal that asks it to end */
	bool was_told_to_end; /* by a signal */
	uint64_t ending_since;
	uint64_t interrupt_at;
	bool pipe_has_overflowed;
};

void supervisor_signals(sigset_t *out)
{
	static const int signals[] = { SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2 };
	struct sigaction hangup;

	sigemptyset(out);
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		sigaddset(out, signals[i]);
	if (!sigaction(SIGHUP, NULL, &hangup) && hangup.sa_handler != SIG_IGN)
		sigaddset(out, SIGHUP);
}

static bool asks_to_end(int signal)
{
	return signal != SIGUSR1 && signal != SIGUSR2;
}

static void say(int link, enum link_kind kind)
{
	link_send(link, &(struct link_message){ .kind = kind }, -1);
}

/* vmm goes on to tell what the tool has missed, and then closes the link. */
static void conclude(struct supervisor *supervisor, int status)
{
	supervisor->status = status;
	supervisor->tool = 0;
	supervisor->is_over = true;
	say(supervisor->channel, LINK_ENDED);
	if (supervisor->link >= 0)
		shutdown(supervisor->link, SHUT_WR);
}

/* The failure counts even if the tool has just ended, and perhaps well in its own eyes. */
static void kill_tool(struct supervisor *supervisor, const char *why)
{
	if (supervisor->has_failed)
		return;
	if (why[0])
		log_line("%s", why);
	supervisor->has_failed = true;
	if (!supervisor->tool) {
		conclude(supervisor, 1);
		return;
	}
	kill(supervisor->tool, SIGKILL);
	enclosure_signal(&supervisor->enclosure, SIGKILL, 0, true);
}

static void note_interruption(struct supervisor *supervisor)
{
	supervisor->interrupted_at = now_ns();
	say(supervisor->link, LINK_SIGNAL);
}

/* As a terminal would: a script's children need it too. */
static void signal_tool(struct supervisor *supervisor, int signal)
{
	if (asks_to_end(signal)) {
		note_interruption(supervisor);
		enclosure_signal(&supervisor->enclosure, signal, supervisor->tool, false);
	}
	kill(supervisor->tool, signal);
}

static void begin_ending(struct supervisor *supervisor, const char *why)
{
	if (supervisor->is_over || supervisor->ending_since)
		return;
	if (why[0])
		log_line("%s: %s %s", why, supervisor->tool ? "interrupting" : "not starting",
			 supervisor->command[0]);
	supervisor->ending_since = now_ns();
	supervisor->interrupt_at = now_ns() + GRACE_NS;
	if (!supervisor->tool)
		conclude(supervisor, 1);
}

static void close_link(struct supervisor *supervisor)
{
	if (supervisor->link >= 0)
		close(supervisor->link);
	supervisor->link = -1;
}

static void take_parents_signal(struct supervisor *supervisor, int signal)
{
	struct passing *passing = &supervisor->passings[signal];
	bool was_seen = passing->is_unclaimed;
	bool is_echo = passing->seen_at && now_ns() - passing->seen_at < ECHO_NS;
	char why[64];

	passing->is_unclaimed = false;
	snprintf(why, sizeof(why), "got SIG%s", sigabbrev_np(signal));
	if (!supervisor->tool && !asks_to_end(signal))
		return;
	if (supervisor->is_over) {
		/* The vmm may take long over its last words, if its guest hangs. */
		if (!was_seen && !is_echo)
			close_link(supervisor);
	} else if (!supervisor->tool) {
		conclude(supervisor, SIGNAL_STATUS + signal);
	} else if (signal == SIGINT || !asks_to_end(signal)) {
		if (!was_seen && !is_echo && !passing->due_at)
			passing->due_at = now_ns() + GRACE_NS;
	} else if (supervisor->was_told_to_end && now_ns() - supervisor->ending_since > ECHO_NS) {
		kill_tool(supervisor, "told again to end: killing the tool");
	} else {
		supervisor->was_told_to_end = true;
		begin_ending(supervisor, why);
	}
}

static void take_own_signal(struct supervisor *supervisor, int signal)
{
	struct passing *passing = &supervisor->passings[signal];

	if (supervisor->is_over)
		return;
	*passing = (struct passing){ now_ns(), .is_unclaimed = true };
	if (!supervisor->tool && asks_to_end(signal))
		conclude(supervisor, SIGNAL_STATUS + signal);
	if (supervisor->tool && getpgid(supervisor->tool) != getpgrp())
		kill(supervisor->tool, signal);
	if (supervisor->tool && asks_to_end(signal))
		note_interruption(supervisor);
}

static void take_signals(struct supervisor *supervisor)
{
	struct signalfd_siginfo signal;
	int status;

	while (read(supervisor->signals, &signal, sizeof(signal)) == sizeof(signal))
		if (signal.ssi_signo != SIGCHLD)
			take_own_signal(supervisor, (int)signal.ssi_signo);
	if (supervisor->tool && waitpid(supervisor->tool, &status, WNOHANG) > 0)
		conclude(supervisor, WIFEXITED(status) ? WEXITSTATUS(status) :
							 SIGNAL_STATUS + WTERMSIG(status));
}

/* A SIGHUP that nohup has had ignored stays so. */
static void restore_signals(void)
{
	sigset_t none;

	for (int number = 1; number < NSIG; number++)
		if (number != SIGHUP)
			signal(number, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

static int become_tool(const struct supervisor *supervisor, pid_t parent)
{
	struct rlimit files;

	if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent)
		return 1;
	umask(supervisor->umask);
	/* The filter only pretends to raise it. */
	if (!getrlimit(RLIMIT_NOFILE, &files))
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });

	int listener = filter_install();

	if (listener < 0) {
		log_line("%s", error_text());
		return 1;
	}
	if (!link_send(supervisor->link, &(struct link_message){ .kind = LINK_USERS },
		       supervisor->enclosure.users) ||
	    !link_send(supervisor->link, &(struct link_message){ .kind = LINK_LISTENER }, listener))
		return 1;
	restore_signals();
	execvp(supervisor->program, supervisor->command);
	log_line("cannot run %s: %s", supervisor->program, strerror(errno));
	return CANNOT_EXECUTE;
}

static int start_tool(struct supervisor *supervisor, const struct link_message *first)
{
	pid_t parent = getpid();

	if (enclosure_fit(&supervisor->enclosure, first))
		return -1;
	/* A signal that has come meanwhile would miss the tool. */
	take_signals(supervisor);
	if (supervisor->is_over)
		return 0;

	pid_t tool = fork();

	if (!tool)
		_exit(become_tool(supervisor, parent));
	supervisor->tool = MAX(tool, 0);
	return tool < 0 ? error_errno("cannot start %s", supervisor->program) : 0;
}

static void take_files(struct supervisor *supervisor, const struct link_message *message,
		       int bundle)
{
	if (supervisor->is_over)
		return;
	if (bundle_unpack(bundle, supervisor->enclosure.tree, supervisor->tool) ||
	    (!supervisor->tool && start_tool(supervisor, message)))
		kill_tool(supervisor, error_text());
	supervisor->ask_at = now_ns() + REFRESH_PERIOD_NS;
}

static void feed_trace_pipe(struct supervisor *supervisor, const char *lines)
{
	if (write(supervisor->enclosure.trace_pipe, lines, strlen(lines)) >= 0 ||
	    supervisor->pipe_has_overflowed)
		return;
	supervisor->pipe_has_overflowed = true;
	log_line("trace_pipe is full, so lines of bpf_trace_printk() are lost");
}

static void take_from_vmm(struct supervisor *supervisor, const struct link_message *message,
			  int descriptor)
{
	if (message->kind == LINK_FILES)
		take_files(supervisor, message, descriptor);
	else if (message->kind == LINK_TELL)
		log_line("%s", message->text);
	else if (message->kind == LINK_PRINT)
		feed_trace_pipe(supervisor, message->text);
	else if (message->kind == LINK_SETTLED)
		say(supervisor->channel, LINK_SETTLED);
	else if (message->kind == LINK_END)
		begin_ending(supervisor, message->text);
	else if (message->kind == LINK_FAIL)
		kill_tool(supervisor, message->text);
	else if (message->kind == LINK_DONE && supervisor->is_over)
		close_link(supervisor);
	if (message->kind == LINK_END && message->number)
		supervisor->runs_status = message->number;
	if (descriptor >= 0)
		close(descriptor);
}

static void hear_vmm(struct supervisor *supervisor)
{
	struct link_message message;
	int descriptor;
	int result =
		supervisor->link < 0 ? 0 : link_receive(supervisor->link, &message, &descriptor);

	if (result > 0)
		take_from_vmm(supervisor, &message, descriptor);
	if (result >= 0)
		return;
	close_link(supervisor);
	kill_tool(supervisor, "the vmm that had the guest has gone, so the tool fails");
}

static void hear_parent(struct supervisor *supervisor)
{
	struct link_message message;
	int descriptor;
	int result = supervisor->channel < 0 ?
			     0 :
			     link_receive(supervisor->channel, &message, &descriptor);

	if (result < 0) {
		close(supervisor->channel);
		supervisor->channel = -1;
		kill_tool(supervisor, supervisor->link < 0 ? "" : "has died, so the tool fails");
		close_link(supervisor);
	} else if (result && message.kind == LINK_CONNECT) {
		supervisor->link = descriptor;
		say(supervisor->link, LINK_ASK);
		if (supervisor->is_over)
			close_link(supervisor);
	} else if (result && message.kind == LINK_SIGNAL) {
		take_parents_signal(supervisor, message.number);
	} else if (result) {
		begin_ending(supervisor, message.text);
	}
}

static bool has_come(uint64_t *time)
{
	if (!*time || now_ns() < *time)
		return false;
	*time = 0;
	return true;
}

static void keep_time(struct supervisor *supervisor)
{
	uint64_t now = now_ns();

	if (has_come(&supervisor->ask_at))
		say(supervisor->link, LINK_ASK);
	for (int signal = 1; signal < NSIG; signal++)
		if (has_come(&supervisor->passings[signal].due_at))
			signal_tool(supervisor, signal);
	if (has_come(&supervisor->interrupt_at) && !supervisor->passings[SIGINT].due_at &&
	    (!supervisor->interrupted_at || now_ns() - supervisor->interrupted_at > PATIENCE_NS))
		signal_tool(supervisor, SIGINT);
	if (!supervisor->ending_since)
		return;
	/* A pager may take any time over the tool's results. */
	if (!poll(&(struct pollfd){ STDOUT_FILENO, POLLOUT, 0 }, 1, 0))
		supervisor->ending_since = MAX(supervisor->ending_since, now - 2 * ECHO_NS);
	else if (now - supervisor->ending_since > PATIENCE_NS)
		kill_tool(supervisor, "the tool has not ended 30 s after the run: killing it");
}

static void supervise(struct supervisor *supervisor)
{
	while (!supervisor->is_over || supervisor->link >= 0) {
		struct pollfd entries[] = { { supervisor->signals, POLLIN, 0 },
					    { supervisor->channel, POLLIN, 0 },
					    { supervisor->link, POLLIN, 0 } };

		poll(entries, ARRAY_SIZE(entries), supervisor->tool ? TICK_MS : -1);
		take_signals(supervisor);
		hear_parent(supervisor);
		hear_vmm(supervisor);
		if (supervisor->tool)
			keep_time(supervisor);
	}
}

/* They wait in a descriptor from now on. A message of ours must not stop or end us either. */
static int block_signals(struct supervisor *supervisor)
{
	sigset_t signals;

	supervisor_signals(&signals);
	sigaddset(&signals, SIGCHLD);
	supervisor->signals = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
	sigaddset(&signals, SIGPIPE);
	sigaddset(&signals, SIGTTOU);
	sigprocmask(SIG_SETMASK, &signals, NULL);
	return supervisor->signals < 0 ? error_errno("cannot start the tool") : 0;
}

static int report(const struct supervisor *supervisor, int result)
{
	struct link_message message = link_text(LINK_READY, result ? error_text() : "");

	link_send(supervisor->channel, &message, -1);
	return result;
}

int supervisor_main(int channel, const char *program, char *const *command)
{
	struct supervisor supervisor = { program, command, umask(0), .channel = channel,
					 .link = -1 };

	prctl(PR_SET_NAME, "exotrace-bpf");
	if (report(&supervisor, block_signals(&supervisor) ?:
					filter_check()	   ?:
							     enclosure_enter()) ||
	    link_await_ready(channel) ||
	    report(&supervisor, enclosure_mount(&supervisor.enclosure)))
		return 1;
	supervise(&supervisor);
	return supervisor.has_failed ? 1 : supervisor.runs_status ?: supervisor.status;
}
