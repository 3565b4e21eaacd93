#include "vmm/output/output.h"

#include <errno.h>
#include <strings.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/output/flight.h"
#include "vmm/output/format.h"
#include "vmm/output/labels.h"
#include "vmm/output/report.h"
#include "vmm/output/wall_clock.h"

/*
 * A file that is written whole is also written now and then during the run, in case we are killed.
 * Tracing waits meanwhile, so that gets rarer as the file grows, and then stops. A file that grows
 * fast is written whenever it has doubled.
 */
#define CHECKPOINT_MAX_SIZE (64 << 20)
#define CHECKPOINT_BYTES_PER_SECOND (1 << 20)

static const struct format *const formats[] = {
	&format_text,	  &format_jsonl,  &format_perfetto,
	&format_tracedat, &format_folded, &format_openmetrics,
};

struct output {
	const struct format *format;
	void *state; /* NULL before the start */
	struct output_file file;
	struct undertaker undertaker;
	uint64_t written_at;
	uint64_t written_size;
	struct output *next;
};

struct outputs {
	struct output_options options;
	struct output *first;
	struct namer *namer;
	struct flight *flight;
	struct wall_clock clock;
	bool started;
};

static bool ends_with(const char *text, const char *ending)
{
	size_t length = strlen(text), wanted = strlen(ending);

	return length >= wanted && !strcasecmp(text + length - wanted, ending);
}

static const struct format *format_by_name(const char *name)
{
	AUTO_BUFFER names = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
		if (!strcmp(formats[i]->name, name))
			return formats[i];
		buffer_printf(&names, "%s%s", i ? ", " : "", formats[i]->name);
	}
	error_of(ERROR_USAGE, "unknown format '%s': choose one of %s", name, buffer_text(&names));
	return NULL;
}

static const struct format *format_by_path(const char *path)
{
	AUTO_BUFFER known = { 0 };

	if (file_names_stdout(path) || !strchr(basename(path), '.'))
		return &format_text;
	for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
		const char *const *endings = formats[i]->endings;

		for (size_t j = 0; j < ARRAY_SIZE(formats[i]->endings) && endings[j]; j++)
			if (ends_with(path, endings[j]))
				return formats[i];
		buffer_printf(&known, "%s%s", i ? ", " : "", endings[0]);
	}
	if (ends_with(path, ".json"))
		error_of(ERROR_USAGE,
			 "%s could be JSON lines or a Perfetto trace: add --format jsonl or "
			 "--format perfetto, or end the name in .jsonl or .perfetto.json",
			 path);
	else
		error_of(ERROR_USAGE,
			 "cannot tell the format of %s from its name: add --format, "
			 "or end the name in one of %s",
			 path, buffer_text(&known));
	return NULL;
}

static const struct format *format_find(const char *path, const char *name)
{
	return name ? format_by_name(name) : format_by_path(path);
}

int output_style(const char *path, const char *name, enum style *out)
{
	const struct format *format = format_find(path, name);

	if (!format)
		return -1;
	if (format == &format_jsonl)
		*out = STYLE_JSON;
	else if (format != &format_text)
		return error_of(ERROR_USAGE, "a listing cannot be written as %s: use text or jsonl",
				format->name);
	else if (file_names_stdout(path) && output_wants_color(STDOUT_FILENO))
		*out = STYLE_COLOR;
	else
		*out = STYLE_TEXT;
	return 0;
}

static inline void deliver(struct output *output, const struct record *record)
{
	if (output->file.failure)
		return;
	output->format->send(output->state, record);
	if (output->file.pending.size >= WRITE_AT)
		file_flush(&output->file);
}

static void deliver_from_flight(void *context, const struct record *record)
{
	struct outputs *outputs = context;

	for (struct output *output = outputs->first; output; output = output->next)
		if (!output->format->live)
			deliver(output, record);
}

struct outputs *outputs_create(const struct output_options *options)
{
	if (labels_check(&options->labels))
		return NULL;
	if (options->flight_size && options->flight_size < FLIGHT_MIN_SIZE) {
		error_of(ERROR_USAGE,
			 "--flight %llu is too small: the least is 1K, and 64M is usual",
			 (unsigned long long)options->flight_size);
		return NULL;
	}

	struct outputs *outputs = allocate(1, sizeof(*outputs));

	if (!outputs)
		return NULL;
	outputs->options = *options;
	outputs->options.clock = options->text.wall_clock ? &outputs->clock : NULL;
	outputs->namer = namer_create();
	if (options->flight_size)
		outputs->flight = flight_create(
			options->flight_size, (struct record_sink){ deliver_from_flight, outputs });
	if (outputs->namer && (outputs->flight || !options->flight_size))
		return outputs;
	outputs_close(outputs);
	return NULL;
}

static int check_destination(const struct outputs *outputs, const struct output *output)
{
	const struct output_file *file = &output->file;

	if (output->format->binary && isatty(file->descriptor))
		return error_of(ERROR_USAGE, "%s is binary and %s is a terminal: add -o FILE%s",
				output->format->name, file->name, output->format->endings[0]);
	for (const struct output *other = outputs->first; other; other = other->next)
		if (other->file.identity.st_dev == file->identity.st_dev &&
		    other->file.identity.st_ino == file->identity.st_ino &&
		    !S_ISCHR(file->identity.st_mode))
			return error_of(ERROR_USAGE,
					"two outputs would go to %s: give each its own",
					file->name);
	return 0;
}

static bool is_metrics_file(const struct output *output)
{
	return output->format->guest && output->file.real_path;
}

int outputs_add(struct outputs *outputs, const char *path, const char *name)
{
	const struct format *format = format_find(path, name);
	struct output *output = format ? allocate(1, sizeof(*output)) : NULL;
	struct output **end = &outputs->first;

	if (!output || file_open(&output->file, path)) {
		free(output);
		return -1;
	}
	output->format = format;
	if (check_destination(outputs, output) ||
	    (is_metrics_file(output) &&
	     undertaker_start(&output->undertaker, output->file.real_path,
			      &format->endings_of_file))) {
		file_finish(&output->file);
		free(output);
		return -1;
	}
	while (*end)
		end = &(*end)->next;
	*end = output;
	return 0;
}

static void start_output(const struct outputs *outputs, struct output *output)
{
	if (output->state || output->file.failure)
		return;
	/* A file that is written whole keeps its old contents until it is replaced. */
	file_claim(&output->file, !output->format->write_whole || !output->file.real_path);
	undertaker_engage(&output->undertaker);
	output->file.stale = true;
	output->state = output->format->create(&output->file, &outputs->options);
	if (!output->state)
		file_fail(&output->file, "write", ENOMEM);
}

static void start(struct outputs *outputs)
{
	outputs->started = true;
	for (struct output *output = outputs->first; output; output = output->next)
		start_output(outputs, output);
}

static inline bool is_private(const struct tracer_info *tracer)
{
	return tracer && tracer->spec.is_private;
}

void outputs_guest(struct outputs *outputs, bool up)
{
	for (struct output *output = outputs->first; output; output = output->next) {
		if (!is_metrics_file(output))
			continue;
		start_output(outputs, output);
		if (output->state)
			output->format->guest(output->state, up);
	}
}

bool outputs_have_metrics(const struct outputs *outputs)
{
	for (const struct output *output = outputs->first; output; output = output->next)
		if (is_metrics_file(output))
			return true;
	return false;
}

void outputs_send_to_metrics(struct outputs *outputs, const struct event *event)
{
	for (struct output *output = outputs->first; output; output = output->next) {
		if (!is_metrics_file(output) || !output->state)
			continue;
		output->file.stale = true;
		if (event && !is_private(event->tracer))
			deliver(output, &(struct record){ .event = event });
	}
}

void outputs_send(struct outputs *outputs, const struct event *event)
{
	struct record record;

	if (is_private(event->tracer))
		return;
	if (!outputs->started) {
		if (event->type != EVENT_START)
			return;
		start(outputs);
	}
	namer_resolve(outputs->namer, event, &record);
	if (outputs->options.clock)
		wall_clock_follow(&outputs->clock, event);
	if (outputs->flight)
		flight_send(outputs->flight, &record);
	for (struct output *output = outputs->first; output; output = output->next)
		if (!outputs->flight || output->format->live)
			deliver(output, &record);
}

void outputs_tracers(struct outputs *outputs, const struct tracer_info *const *tracers,
		     size_t count)
{
	for (struct output *output = outputs->first; output; output = output->next)
		for (size_t i = 0; output->state && output->format->update && i < count; i++)
			if (!is_private(tracers[i]))
				output->format->update(output->state, tracers[i]);
}

static void write_whole(struct output *output, bool last)
{
	file_begin_replacement(&output->file);
	output->format->write_whole(output->state, last);
	file_end_replacement(&output->file);
	output->written_at = now_ns();
	if (!last && output->format->whole_size)
		output->written_size = output->format->whole_size(output->state);
}

static bool checkpoint_is_due(const struct output *output)
{
	if (!output->format->whole_size || !output->written_at)
		return true;

	uint64_t size = output->format->whole_size(output->state);
	uint64_t seconds = 1 + size / CHECKPOINT_BYTES_PER_SECOND;

	if (size > CHECKPOINT_MAX_SIZE)
		return false;
	return size >= 2 * output->written_size + CHECKPOINT_BYTES_PER_SECOND ||
	       now_ns() - output->written_at >= seconds * NS_PER_SECOND;
}

static void flush(struct output *output, bool at_any_cost)
{
	if (!output->state || output->file.failure)
		return;
	if (output->format->release)
		output->format->release(output->state, at_any_cost);
	if (!output->format->write_whole)
		file_flush(&output->file);
	else if (output->file.stale && output->file.real_path &&
		 (at_any_cost || checkpoint_is_due(output)))
		write_whole(output, false);
}

static int flush_all(struct outputs *outputs, bool at_any_cost)
{
	int result = 0;

	for (struct output *output = outputs->first; output; output = output->next) {
		flush(output, at_any_cost);
		result = result ? result : file_check(&output->file);
	}
	return result;
}

int outputs_flush(struct outputs *outputs)
{
	return flush_all(outputs, false);
}

int64_t outputs_dump(struct outputs *outputs)
{
	if (!outputs->flight)
		return error_of(ERROR_USAGE,
				"there is no flight recorder: start vmm with --flight SIZE");

	uint64_t count = flight_dump(outputs->flight);

	return flush_all(outputs, true) ? -1 : (int64_t)count;
}

bool outputs_reader_left(const struct outputs *outputs)
{
	bool left = false;

	for (const struct output *output = outputs->first; output; output = output->next) {
		if (output->file.failure && output->file.failure != EPIPE)
			return false;
		left |= output->file.failure == EPIPE;
	}
	return left;
}

bool outputs_use_stdout(const struct outputs *outputs)
{
	for (const struct output *output = outputs->first; output; output = output->next)
		if (output->file.is_stdout)
			return true;
	return false;
}

int outputs_report(struct outputs *outputs, struct kernel *kernel, const char *reason)
{
	for (const struct output *output = outputs->first; output; output = output->next)
		if (output->file.real_path)
			return report_write(output->file.name, kernel, reason);
	return report_write(NULL, kernel, reason);
}

static int finish(struct output *output)
{
	if (output->state) {
		if (!output->format->write_whole)
			flush(output, true);
		else if (!output->file.failure && (output->file.stale || !output->file.real_path))
			write_whole(output, true);
		output->format->destroy(output->state);
	}

	int result = file_finish(&output->file);

	undertaker_end(&output->undertaker);
	free(output);
	return result;
}

int outputs_close(struct outputs *outputs)
{
	int result = 0;

	if (!outputs)
		return 0;
	if (outputs->flight)
		flight_dump(outputs->flight);
	for (struct output *output = outputs->first, *next; output; output = next) {
		next = output->next;
		result |= finish(output);
	}
	flight_destroy(outputs->flight);
	namer_destroy(outputs->namer);
	free(outputs);
	return result;
}
