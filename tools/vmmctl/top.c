/* vmmctl top. vmm measures and lays out each frame; this keeps the time and the screen. */
#include <signal.h>
#include <stdio.h>

#include "tools/vmmctl/command.h"
#include "vmm/base/error.h"
#include "vmm/client/screen.h"

struct showing {
	const struct command *command;
	struct connection *connection;
	struct screen screen;
	uint64_t frames;
	uint64_t frame_at; /* when the next is due */
	uint64_t end_at;
};

static volatile sig_atomic_t interrupted;

static void on_signal(int number)
{
	interrupted = 1;
}

static int before_wait(void *context)
{
	return interrupted ? error_of(ERROR_INTERRUPTED, "interrupted") : 0;
}

/* An interval of 0 gives the last frame again. */
static struct json_object *ask(const struct showing *showing, uint64_t interval)
{
	const struct screen *screen = &showing->screen;
	struct json_object *params = command_params(showing->command);

	command_add_view(showing->command, params);
	json_object_object_add(params, "interval",
			       json_object_new_double((double)interval / NS_PER_SECOND));
	if (screen->lines) {
		json_object_object_add(params, "format", json_object_new_string("text"));
		json_object_object_add(params, "sort",
				       json_object_new_string(screen_order_name(screen->order)));
		json_object_object_add(params, "columns", json_object_new_uint64(screen->columns));
		json_object_object_add(params, "lines", json_object_new_uint64(screen->lines));
	}
	return connection_call(showing->connection, "guest.top", params);
}

static int show(struct showing *showing, uint64_t interval)
{
	struct json_object *frame = ask(showing, interval);

	/* The guest is between two kernels. */
	if (!frame && error_kind() != ERROR_BUSY)
		return interrupted ? 0 : -1;
	if (showing->screen.state) {
		screen_show(&showing->screen, frame ? json_object_get_string(frame) :
						      "Waiting for the guest's kernel...");
	} else if (frame) {
		if (showing->frames && !showing->command->json && !showing->screen.lines)
			putchar('\n');
		command_print(frame);
	}
	showing->frames += frame != NULL;
	json_object_put(frame);
	return fflush(stdout) ? error_errno("cannot write standard output") : 0;
}

/*
 * vmm waits out the first interval, which takes two samples. We wait out the others, so as to see
 * keys meanwhile, and ask for a short one.
 */
static int show_next(struct showing *showing, uint64_t interval)
{
	uint64_t first = showing->screen.state ? MIN(interval, SCREEN_FIRST_INTERVAL_NS) : interval;

	if (showing->frames) {
		showing->frame_at = MAX(showing->frame_at + interval, now_ns());
		return show(showing, MIN(interval, SCREEN_POLL_NS));
	}
	showing->frame_at = now_ns() + first + interval;
	return show(showing, MIN(first, showing->command->duration ?: first));
}

static int follow(struct showing *showing)
{
	uint64_t interval = showing->command->interval ?: NS_PER_SECOND;
	struct screen *screen = &showing->screen;

	while (!interrupted && !screen->quit) {
		uint64_t now = now_ns(), due = MIN(showing->frame_at, showing->end_at);
		int result = 0;

		if (screen->state && screen_poll(screen) && showing->frames)
			result = show(showing, 0);
		else if (now < due)
			sleep_ns(MIN(due - now, SCREEN_POLL_NS));
		else if (showing->frame_at > showing->end_at)
			break;
		else
			result = show_next(showing, interval);
		if (result)
			return -1;
	}
	return 0;
}

int command_top(const struct command *command, struct connection *connection)
{
	struct showing showing = { command, connection, .end_at = UINT64_MAX };
	struct sigaction action = { .sa_handler = on_signal, .sa_flags = SA_RESTART };

	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	connection->before_wait = before_wait;
	showing.screen.order = command->sort ? screen_order_of("--sort", command->sort) : 0;
	if (!command->json && screen_is_possible() && screen_open(&showing.screen))
		return -1;
	/* A little over, for a last frame that is due at the very end. */
	if (command->duration)
		showing.end_at = now_ns() + command->duration + NS_PER_MS;

	int result = follow(&showing);
	bool leaves_frame = showing.screen.state && !showing.screen.quit && !interrupted;

	screen_close(&showing.screen);
	return !result && leaves_frame && showing.frames ? show(&showing, 0) : result;
}
