#include "vmm/run/signals.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

#include "vmm/run/spool.h"

static atomic_int ending;
static atomic_bool suspend_asked;
static const struct launcher *_Atomic forwarded_to;

static void on_end(int number)
{
	int none = 0, saved_errno = errno;

	if (atomic_compare_exchange_strong(&ending, &none, number))
		spool_start_after(0);
	errno = saved_errno;
}

static void on_tools_signal(int number)
{
	const struct launcher *launcher = forwarded_to;
	int saved_errno = errno;

	if (launcher)
		launcher_signal(launcher, number);
	/* The tool cannot end while we are stuck in a write. */
	if (launcher && number == SIGINT)
		spool_start_after(0);
	else if (number != SIGUSR1 && number != SIGUSR2)
		on_end(number);
	errno = saved_errno;
}

static void on_suspend(int number)
{
	suspend_asked = true;
}

/* Not SIG_IGN, which QEMU would inherit. */
static void on_nothing(int number)
{
}

static void handle(int number, void (*handler)(int))
{
	struct sigaction action = { .sa_handler = handler, .sa_flags = SA_RESTART };

	sigaction(number, &action, NULL);
}

static bool is_ignored(int number)
{
	struct sigaction action;

	return !sigaction(number, NULL, &action) && action.sa_handler == SIG_IGN;
}

void signals_install(bool attached)
{
	spool_install();
	handle(SIGINT, on_end);
	handle(SIGTERM, on_end);
	handle(SIGQUIT, on_end);
	if (!is_ignored(SIGHUP))
		handle(SIGHUP, on_end);
	handle(SIGPIPE, on_nothing);
	handle(SIGXFSZ, on_nothing);
	if (!attached)
		return;
	handle(SIGTSTP, on_suspend);
	handle(SIGTTOU, SIG_IGN);
}

static void handle_for_tool(int number)
{
	handle(number, on_tools_signal);
}

void signals_forward(const struct launcher *launcher)
{
	forwarded_to = launcher;
	launcher_each_signal(handle_for_tool);
}

void signals_stop_forwarding(void)
{
	forwarded_to = NULL;
}

void signals_end_at_once(void)
{
	handle(SIGINT, SIG_DFL);
	handle(SIGTERM, SIG_DFL);
	handle(SIGQUIT, SIG_DFL);
	handle(SIGTSTP, SIG_DFL);
	if (!is_ignored(SIGHUP))
		handle(SIGHUP, SIG_DFL);
}

int signals_ending(void)
{
	return ending;
}

void signals_suspend_if_asked(void)
{
	if (!atomic_exchange(&suspend_asked, false))
		return;
	handle(SIGTSTP, SIG_DFL);
	raise(SIGTSTP);
	handle(SIGTSTP, on_suspend);
}
