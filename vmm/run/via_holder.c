#include "vmm/run/via_holder.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/client/session.h"
#include "vmm/output/file.h"
#include "vmm/output/labels.h"
#include "vmm/run/ending.h"
#include "vmm/run/signals.h"
#include "vmm/run/spool.h"

/* How long a holder may be silent once we have been told to end. Some tracers are slow to leave. */
#define PATIENCE_NS (30 * NS_PER_SECOND)
#define TOOL_POLL_NS (50 * NS_PER_MS)
#define AUTO_PUT __attribute__((cleanup(put_object))) struct json_object

struct visit {
	const struct options *options;
	const struct holder *holder;
	struct connection connection;
	struct session session;
	struct own_tool *tool;
	uint64_t began_at;

	enum style style;
	struct output_file file;
	bool started; /* until then the file is left alone, and events wait in `early` */
	struct buffer early;

	uint64_t ending_since;
	struct ending ending;
};

/* The holder's endings that are the guest's doing, and so are ours too. */
static const struct ending guest_endings[] = {
	{ "poweroff", .status = STATUS_DONE },	{ "reboot", .status = STATUS_DONE },
	{ "migration", .status = STATUS_DONE }, { "panic", .status = STATUS_PANIC },
	{ "lost", .status = STATUS_FAILED },
};

static void put_object(struct json_object **object)
{
	json_object_put(*object);
}

static const char *text_of(struct json_object *object, const char *key)
{
	return json_object_get_string(json_object_object_get(object, key)) ?: "";
}

static int refuse(const struct holder *holder, const char *what, const char *remedy)
{
	return error_of(
		ERROR_BUSY,
		"another vmm (process %d, socket %s) holds this guest, and cannot do %s for us: %s, or end that vmm first (for a service: systemctl stop exotrace@DOMAIN)",
		holder->vmm, holder->socket, what, remedy);
}

int via_holder_check(const struct options *options, const struct holder *holder)
{
	const char *path = options_first_output(options);
	AUTO_BUFFER output = { 0 };
	enum style style;

	if (options->holders_flag)
		return refuse(holder, options->holders_flag, "leave that flag out");
	if (!options->tracers.list.count && !options->bpf)
		return refuse(holder, "a run without --trace", "use vmmctl with that socket");
	if (options->outputs.count > 1)
		return refuse(holder, "a second -o", "give one output");
	if (!output_style(path, options->format, &style))
		return 0;
	buffer_printf(&output, "%s %s", options->format ? "--format" : "-o",
		      options->format ?: path);
	return refuse(holder, buffer_text(&output), "write text or JSON lines");
}

/* A failure counts also when the run was ending anyway, since results are missing then. */
static void end_in_error(struct visit *visit)
{
	visit->ending.reason = NULL;
	ending_fail(&visit->ending);
}

static void end_as_holder_does(struct visit *visit, const char *reason)
{
	for (size_t i = 0; i < ARRAY_SIZE(guest_endings); i++)
		if (!strcmp(guest_endings[i].reason, reason))
			ending_set(&visit->ending, guest_endings[i].reason,
				   guest_endings[i].status);
	if (visit->ending.reason)
		return;
	error_set("the vmm that held the guest has left (%s), and our tracers with it", reason);
	end_in_error(visit);
}

static void take_notice(struct visit *visit, struct json_object *notice)
{
	const char *kind = text_of(notice, "kind");

	if (visit->style == STYLE_JSON || !isatty(visit->file.descriptor))
		log_line("%s", text_of(notice, "message"));
	if (!visit->options->wait && (!strcmp(kind, "poweroff") || !strcmp(kind, "lost")))
		end_as_holder_does(visit, kind);
}

static void append_line(struct buffer *out, struct json_object *line)
{
	buffer_puts(out, json_object_to_json_string_ext(
				 line, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE));
	buffer_putc(out, '\n');
}

static void take_event(void *context, const char *type, struct json_object *params)
{
	struct visit *visit = context;
	struct buffer *out = visit->started ? &visit->file.pending : &visit->early;

	if (!strcmp(type, "notice"))
		take_notice(visit, params);
	if (!strcmp(type, "end"))
		end_as_holder_does(visit, text_of(params, "reason"));
	else if (visit->style == STYLE_JSON)
		append_line(out, params);
	else
		buffer_puts(out, text_of(params, "text"));
}

static int before_wait(void *context)
{
	struct visit *visit = context;

	file_flush(&visit->file);
	signals_suspend_if_asked();
	if (!signals_ending())
		return 0;
	if (!visit->ending_since)
		visit->ending_since = now_ns();
	if (now_ns() - visit->ending_since < PATIENCE_NS)
		return 0;
	return error_set("the vmm that holds the guest (process %d) does not answer",
			 visit->holder->vmm);
}

static int subscribe(struct visit *visit)
{
	static const char *const formats[] = {
		[STYLE_JSON] = "json", [STYLE_TEXT] = "text", [STYLE_COLOR] = "color"
	};
	struct json_object *params = json_object_new_object();

	json_object_object_add(params, "format", json_object_new_string(formats[visit->style]));
	if (visit->options->rows)
		json_object_object_add(params, "rows",
				       json_object_new_uint64(visit->options->rows));
	if (visit->options->wall_clock)
		json_object_object_add(params, "wall_clock", json_object_new_boolean(true));
	return session_subscribe(&visit->session, params);
}

/* Returns the number of its sites. */
static int attach(struct visit *visit, struct spec spec)
{
	spec.is_private = true;
	for (uint64_t since = now_ns();; sleep_ns(retry_period_ns(since))) {
		AUTO_PUT *result = session_attach(&visit->session, spec);

		if (result)
			return json_object_get_int(json_object_object_get(result, "sites"));
		if (error_kind() == ERROR_DENIED)
			return error_context("the vmm that holds the guest (process %d) refuses",
					     visit->holder->vmm);
		if (error_kind() != ERROR_BUSY || !visit->options->wait || signals_ending())
			return -1;
	}
}

static void add_labels(struct json_object *header, const struct spec_list *labels)
{
	struct json_object *object = labels->count ? json_object_new_object() : NULL;

	for (size_t i = 0; object && i < labels->count; i++) {
		const char *label = labels->items[i];
		AUTO_FREE char *key = strndup(label, label_key_length(label));

		if (key)
			json_object_object_add(object, key,
					       json_object_new_string(label + strlen(key) + 1));
	}
	if (object)
		json_object_object_add(header, "labels", object);
}

static int start(struct visit *visit)
{
	const struct flags_tracers *tracers = &visit->options->tracers;
	int sites = 0;

	visit->connection.descriptor = -1;
	if (!tracers->list.count)
		return 0;
	if (connection_open(&visit->connection, visit->holder->socket) || subscribe(visit))
		return -1;
	for (size_t i = 0; i < tracers->list.count; i++) {
		int own = attach(visit, tracers->list.items[i]);

		if (own < 0)
			return -1;
		sites += own;
	}

	AUTO_PUT *header = connection_call(&visit->connection, "events.header", NULL);

	if (!header)
		return -1;
	file_claim(&visit->file, true);
	visit->started = true;
	add_labels(header, &visit->options->labels);
	if (visit->style == STYLE_JSON)
		append_line(&visit->file.pending, header);
	file_write(&visit->file, visit->early.data, visit->early.size);
	log_line("tracing %d %s of Linux %s (%s), through the vmm at %s", sites,
		 sites == 1 ? "site" : "sites", text_of(header, "kernel"), text_of(header, "arch"),
		 visit->holder->socket);
	return 0;
}

/* The summaries come before a holder's `end`, and one that is leaving lists no tracers. */
static int learn_why_tracers_ended(struct visit *visit)
{
	const struct flags_tracers *tracers = &visit->options->tracers;
	AUTO_PUT *list = connection_call(&visit->connection, "tracer.list", NULL);

	if (visit->ending.reason)
		return 0;
	if (!list)
		return error_context("lost the vmm that holds the guest");
	for (size_t i = 0; i < tracers->list.count; i++)
		if (!tracers->list.items[i].limit)
			return error_set("another client of %s has detached our tracers",
					 visit->holder->socket);
	if (!visit->options->bpf)
		ending_set(&visit->ending, "limit", STATUS_DONE);
	return 0;
}

static int start_tool(struct visit *visit)
{
	struct connection connection = { .before_wait = before_wait, .context = visit };
	int result = connection_open(&connection, visit->holder->socket);

	for (uint64_t since = now_ns(); !result; sleep_ns(retry_period_ns(since))) {
		if (!launcher_visit(&visit->tool->launcher, &connection) ||
		    launcher_poll(&visit->tool->launcher) >= LAUNCHER_ENDED)
			break;
		if (error_kind() != ERROR_BUSY || !visit->options->wait)
			result = -1;
	}
	connection_close(&connection);
	return result;
}

/* Returns whether the run is to end. */
static bool check_wishes(struct visit *visit)
{
	uint64_t duration = visit->options->duration;

	if (signals_ending())
		ending_set(&visit->ending, "signal", STATUS_DONE);
	if (own_tool_settles(visit->tool, &visit->ending))
		visit->began_at = now_ns();
	if (duration && now_ns() - visit->began_at >= duration)
		ending_set(&visit->ending, "duration", STATUS_DONE);
	return visit->ending.reason;
}

/* Once there are no tracers to listen to. */
static void follow_tool(struct visit *visit)
{
	while (visit->options->bpf && !check_wishes(visit)) {
		file_flush(&visit->file);
		signals_suspend_if_asked();
		poll_ns(&(struct pollfd){ visit->tool->launcher.channel, POLLIN, 0 }, 1,
			TOOL_POLL_NS);
	}
	own_tool_finish(visit->tool, &visit->ending);
}

static int follow(struct visit *visit)
{
	visit->began_at = now_ns();
	while (visit->session.ids.count && !check_wishes(visit)) {
		if (visit->file.failure)
			ending_set(&visit->ending, "closed", STATUS_DONE);
		else if (session_is_over(&visit->session))
			return learn_why_tracers_ended(visit);
		else if (connection_listen(&visit->connection))
			return error_context("lost the vmm that holds the guest");
	}
	return session_detach(&visit->session);
}

static void write_end(struct visit *visit)
{
	struct renderer *renderer = renderer_create(visit->style);
	struct event event = { .type = EVENT_END,
			       .depth = -1,
			       .kind = visit->ending.reason,
			       .status = visit->ending.status };

	visit->file.pending.failed |= !renderer;
	if (renderer)
		render_event(renderer, &visit->file.pending, &event);
	renderer_destroy(renderer);
	file_flush(&visit->file);
}

int via_holder_run(const struct options *options, const struct holder *holder,
		   struct own_tool *tool)
{
	const char *path = options_first_output(options);
	struct visit visit = { .options = options, .holder = holder, .tool = tool };

	visit.session = (struct session){ .connection = &visit.connection,
					  .take = take_event,
					  .before_wait = before_wait,
					  .context = &visit };
	if (options_style(options, &visit.style) || file_open(&visit.file, path)) {
		end_in_error(&visit);
		own_tool_finish(tool, &visit.ending);
		return visit.ending.status;
	}
	if (path)
		spool_watch(path);
	if (start(&visit) || (options->bpf && start_tool(&visit)) || follow(&visit))
		end_in_error(&visit);
	connection_close(&visit.connection);
	follow_tool(&visit);
	if (visit.started)
		write_end(&visit);

	bool reader_left = visit.file.failure == EPIPE;

	if (file_finish(&visit.file) && !reader_left)
		end_in_error(&visit);
	session_free(&visit.session);
	buffer_free(&visit.early);
	return visit.ending.status;
}
