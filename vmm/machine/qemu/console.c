#include "vmm/machine/qemu/console.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <time.h>
#include <unistd.h>

#include "proto/exec.h"
#include "vmm/machine/child.h"

/* QEMU stalls whole on a serial port that is not read, so a slow reader gets this much slack. */
#define PENDING_LIMIT (16 << 20)
#define BACKGROUND_LOOK_MS 200
#define FINISH_SECONDS 5
/* QEMU sends each character by itself, and waking us for each would slow a boot down. */
#define TRICKLE 64
#define GATHER_NS NS_PER_MS

/* The guest's serial driver drops what has come before it was ready. */
static void look_for_greeting(struct qemu_console *console, const char *bytes, size_t size)
{
	for (size_t i = 0; i < size && *console->awaited; i++) {
		if (bytes[i] != *console->awaited)
			console->awaited = EXEC_SHELL_GREETING;
		if (bytes[i] == *console->awaited)
			console->awaited++;
	}
}

static bool may_write(const struct qemu_console *console, const struct console_flow *flow)
{
	return flow->pending.size &&
	       (flow != &console->typed || !console->awaited || !*console->awaited);
}

static void fill(struct qemu_console *console, struct console_flow *flow)
{
	char bytes[PIPE_BUF];
	ssize_t got = read(flow->from, bytes, sizeof(bytes));

	if (got < 0 && (errno == EAGAIN || errno == EINTR))
		return;
	if (got <= 0) {
		flow->from = -1;
		/* A serial line has no end of file. */
		if (flow == &console->typed && console->awaited)
			buffer_puts(&flow->pending, "\nexit\n");
		return;
	}
	if (flow == &console->shown && console->awaited)
		look_for_greeting(console, bytes, got);
	if (flow == &console->typed)
		got = (ssize_t)terminal_filter(&console->terminal, bytes, got);
	if (flow->to >= 0)
		buffer_append(&flow->pending, bytes, got);
	if (flow == &console->shown && got < TRICKLE)
		sleep_ns(GATHER_NS);
}

/* After poll(), a pipe takes PIPE_BUF bytes without blocking. */
static void empty(struct console_flow *flow)
{
	ssize_t put = write(flow->to, flow->pending.data, MIN(flow->pending.size, PIPE_BUF));

	if (put >= 0) {
		buffer_consume(&flow->pending, put);
	} else if (errno != EAGAIN && errno != EINTR) {
		flow->to = -1;
		flow->pending.size = 0;
	}
}

static bool is_finished(const struct console_flow *flow)
{
	return flow->from < 0 && !flow->pending.size;
}

static void carry_some(struct qemu_console *console)
{
	struct console_flow *flows[] = { &console->typed, &console->shown, &console->messages };
	struct pollfd watched[2 * ARRAY_SIZE(flows)];
	bool background = console->typed.from >= 0 && terminal_in_background(console->typed.from);

	for (size_t i = 0; i < ARRAY_SIZE(flows); i++) {
		size_t pending = flows[i]->pending.size;

		watched[2 * i] =
			(struct pollfd){ pending < PENDING_LIMIT ? flows[i]->from : -1, POLLIN, 0 };
		watched[2 * i + 1] =
			(struct pollfd){ may_write(console, flows[i]) ? flows[i]->to : -1, POLLOUT,
					 0 };
	}
	if (background)
		watched[0].fd = -1;
	if (poll(watched, ARRAY_SIZE(watched), background ? BACKGROUND_LOOK_MS : -1) <= 0)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(flows); i++) {
		if (watched[2 * i].revents)
			fill(console, flows[i]);
		if (watched[2 * i + 1].revents)
			empty(flows[i]);
	}
}

static void *carry(void *argument)
{
	struct qemu_console *console = argument;

	while (!is_finished(&console->shown) || !is_finished(&console->messages))
		carry_some(console);
	return NULL;
}

void qemu_console_expect_shell(struct qemu_console *console)
{
	console->awaited = EXEC_SHELL_GREETING;
	console->terminal.is_for_shell = true;
}

int qemu_console_start(struct qemu_console *console, int serial, int messages, int in, int out)
{
	console->typed = (struct console_flow){ .from = in, .to = serial };
	console->shown = (struct console_flow){ .from = serial, .to = out };
	console->messages = (struct console_flow){ .from = messages, .to = STDERR_FILENO };
	if (terminal_take(&console->terminal, in) ||
	    child_thread(&console->thread, "console", carry, console))
		return -1;
	console->running = true;
	return 0;
}

void qemu_console_finish(struct qemu_console *console)
{
	struct timespec deadline = { .tv_sec = time(NULL) + FINISH_SECONDS };

	if (console->running && pthread_timedjoin_np(console->thread, NULL, &deadline)) {
		pthread_cancel(console->thread);
		pthread_join(console->thread, NULL);
	}
	console->running = false;
	terminal_release(&console->terminal);
	buffer_free(&console->typed.pending);
	buffer_free(&console->shown.pending);
	buffer_free(&console->messages.pending);
}
