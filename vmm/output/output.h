/*
 * The outputs of a run: files, or standard output, each in one format. For the main thread, which
 * must ignore SIGPIPE and SIGXFSZ. Call order:
 *
 *	outputs_create, outputs_add..., outputs_send (EVENT_START first), outputs_close.
 *
 * No file is changed before EVENT_START, so a run that fails to start destroys nothing. The one
 * exception is outputs_guest().
 */
#pragma once

#include "vmm/output/render.h"

struct outputs;
struct wall_clock;

/* The strings must outlive the outputs. */
struct output_options {
	struct spec_list labels; /* each "KEY=VALUE"; of two with one key, the later wins */
	uint64_t flight_size; /* 0 writes every event as it comes */
	bool no_color; /* otherwise text on a terminal has colour, unless NO_COLOR is set */
	struct text_options text;
	const struct wall_clock *clock; /* for the formats: outputs_create() sets it in its copy */
};

/* Fails with ERROR_USAGE for a bad label or a flight size that is too small. */
struct outputs *outputs_create(const struct output_options *options);

/*
 * Checks that `path` can be written, and changes nothing in it. NULL and "-" are standard output.
 * `name` is the format's; if NULL, the path decides, and an unclear ending is ERROR_USAGE.
 */
int outputs_add(struct outputs *outputs, const char *path, const char *name);

/*
 * Sends an event to every output, unless its tracer is private. The first write error waits for
 * outputs_flush or _close.
 */
void outputs_send(struct outputs *outputs, const struct event *event);

/*
 * Hands what was sent so far to the system, and replaces a metrics file whose figures have changed.
 * It is cheap when nothing is new: call it whenever the engine is idle and at least a few times a
 * second. For --interval, call outputs_tracers, send each tracer's aggregate, then call this.
 *
 * Fails once an output has (a full disk, a closed pipe). The other outputs carry on.
 */
int outputs_flush(struct outputs *outputs);

/* Gives the metrics the tracers' present counters and muted state, and names new tracers. */
void outputs_tracers(struct outputs *outputs, const struct tracer_info *const *tracers,
		     size_t count);

/*
 * Tells the metrics whether a guest is being traced, which EVENT_START and EVENT_END do too. Before
 * EVENT_START, it makes the next flush replace a metrics file with one that says only that.
 */
void outputs_guest(struct outputs *outputs, bool up);

/* Is a metrics file among the outputs? */
bool outputs_have_metrics(const struct outputs *outputs);

/* Sends an aggregate to those files alone. With NULL, only has them written afresh. */
void outputs_send_to_metrics(struct outputs *outputs, const struct event *event);

/*
 * Writes the flight recorder's events and forgets them. Returns their number, or -1; without a
 * recorder that is ERROR_USAGE. EVENT_RETIRE and EVENT_END do the same by themselves.
 */
int64_t outputs_dump(struct outputs *outputs);

/* Is the only failure so far that the reader of a pipe went away, as `| head` does? */
bool outputs_reader_left(const struct outputs *outputs);

bool outputs_use_stdout(const struct outputs *outputs);

/*
 * Writes the kernel log and the vCPUs' stacks to FILE.report.jsonl beside the first output that is
 * a regular file, and logs where; or else as text to standard error. `kernel` may be NULL.
 */
int outputs_report(struct outputs *outputs, struct kernel *kernel, const char *reason);

/*
 * Finishes every file and frees everything, also when it fails. Unless EVENT_END was sent, it needs
 * the kernel and the engine of the last events to be still there. Accepts NULL.
 */
int outputs_close(struct outputs *outputs);

/* The style in which --list, --ps and the like go to `path`: ERROR_USAGE for other formats. */
int output_style(const char *path, const char *name, enum style *out);
