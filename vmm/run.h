/* One run of vmm: what it holds from its start to its exit status. */
#pragma once

#include "vmm/control/server.h"
#include "vmm/options.h"
#include "vmm/waiting.h"
#include "vmm/watch.h"

enum {
	STATUS_DONE = 0,
	STATUS_FAILED = 1,
	STATUS_USAGE = 2,
	STATUS_PANIC = 3,
	STATUS_TIMEOUT = 4,
	STATUS_FAIL_ON = 5,
	STATUS_EXEC = 6,
	STATUS_SIGNAL = 128,
};

/* A notice that came before the start event, which has to be the first. */
struct early_notice {
	struct event event;
	char *kind;
	char *message;
};

struct run {
	const struct options *options;
	struct server_target target; /* the machine, the engine, the outputs and the kernel */
	struct server *server;
	struct machine_config config;
	struct buffer introduction; /* the configuration's `holder` */
	struct waiting waiting;
	int console; /* a file that we opened, or -1 */
	bool shows_notices; /* an output puts them where the user looks */
	bool terminal_is_taken; /* by the console or an output, so a progress line would disturb */

	uint64_t began_at;
	uint64_t armed_at;
	uint64_t waited_ns; /* for the first kernel, if it was not there at once */
	uint64_t progress_at; /* when these jobs are next due */
	uint64_t aside_at;
	const char *activity; /* what a long wait of the engine is for */

	bool arming;
	bool stopping;
	bool started; /* the start event is out */
	VECTOR(const struct tracer_info *) armed;
	VECTOR(struct early_notice) early_notices;
	size_t summaries;

	struct watch watch;
	struct watch_patterns fail_on_log;
	struct watch_patterns ignore_log;
	uint64_t log_read_at; /* the last time that it could be */
	bool log_is_unreadable; /* and the user has been told */
	bool reported;
	bool flight_is_frozen; /* later calls would push out those that led to the trouble */

	const char *reason; /* set once, when it is clear that the run ends */
	int status;
};

/* run.c */

/* Does what the options say, leaves the guest as it should be left, and gives the exit status. */
int run_main(const struct options *options);

/* Each of these decides how the run ends, unless that is decided already. */
void run_end(struct run *run, const char *reason, int status);
void run_end_in_error(struct run *run); /* by the present error */

/* Ends the run if a signal, a deadline or a client says so. Returns whether it is ending. */
bool run_should_end(struct run *run);

/* Writes the report that goes with a panic, a timeout or --fail-on, once. */
void run_report(struct run *run, struct kernel *kernel);

/* run_files.c */

int run_open_outputs(struct run *run);

/* Sets the configuration's descriptors. A file keeps its contents until run_claim_console(). */
int run_open_console(struct run *run, struct machine_config *config);
void run_claim_console(struct run *run);

/* run_events.c */

/* The engine's sink; `context` is the run. */
void run_send(void *context, const struct event *event);

/* Sends the start event and the notices that waited for it. */
void run_send_start(struct run *run);
void run_send_notice(struct run *run, const char *kind, const char *message);
void run_send_end(struct run *run);
void run_free_events(struct run *run);

/* run_guest.c */

/* Compiles --fail-on-log and --ignore-log. */
int run_prepare_watch(struct run *run);

/* Reads the kernel log, and ends the run once a report that counts has been printed. */
void run_check_log(struct run *run);

/* Acts on power-off, reboot, migration and the like. Returns whether the run is ending. */
bool run_check_machine(struct run *run);

/* Ends the run for a reboot that is not to be followed. */
void run_rebooted(struct run *run);

/* Begins to watch a kernel. With `skip_past`, only a panic counts among its old records. */
void run_watch_kernel(struct run *run, const struct kernel *kernel, bool skip_past);
void run_retire_kernel(struct run *run);

/* Reads the log of a kernel that is going, from within the engine; `context` is the run. */
void run_take_last_look(void *context);

/* run_loop.c */

/* For --wait. Returns whether there is a kernel now. Otherwise the run has ended. */
bool run_await_kernel(struct run *run);

/* Arms the command line's tracers and serves the guest and the clients until the run ends. */
void run_trace(struct run *run);

/* Lets a guest run to its end without an engine. Takes over `lean`, for its log; it may be NULL. */
void run_untraced(struct run *run, struct kernel *lean);

/* Waits that long at most, and serves the socket meanwhile. */
void run_wait(struct run *run, uint64_t wait_ns);

/* For the engine's long waits; `context` is the run. */
bool run_interrupted(void *context);

/* run_inspect.c */

/* Checks the output of --list, --ps and the like; gathers their text; writes it. */
int run_inspect_check(const struct options *options);
int run_inspect(struct run *run, struct buffer *text);
int run_inspect_write(const struct options *options, const struct buffer *text);
