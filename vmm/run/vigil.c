#include "vmm/run/vigil.h"

#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/linux/debuginfo.h"

/* A report that has no closing line is over when the log has been quiet this long. */
#define REPORT_QUIET_NS (500 * NS_PER_MS)
#define REPORT_MOST_NS (5 * NS_PER_SECOND)
/* A restart wipes the log a little before the engine lets go of the kernel. */
#define UNREADABLE_NS (5 * NS_PER_SECOND)
#define BOOT_LOOK_NS (250 * NS_PER_MS)

static const char *const trouble_names[] = {
	[TROUBLE_MATCH] = "log",
	[TROUBLE_WARNING] = "warn",
	[TROUBLE_OOPS] = "oops",
	[TROUBLE_PANIC] = "panic",
};

static enum trouble threshold_of(const struct options *options)
{
	if (!options->fail_on)
		return TROUBLE_PANIC;
	return options->fail_on == FAIL_ON_WARN ? TROUBLE_WARNING : TROUBLE_OOPS;
}

int vigil_prepare(struct vigil *vigil)
{
	const struct options *options = vigil->options;

	if (watch_patterns_compile(&vigil->fail_on_log, "--fail-on-log", options->fail_on_log.items,
				   options->fail_on_log.count))
		return -1;
	return watch_patterns_compile(&vigil->ignore_log, "--ignore-log", options->ignore_log.items,
				      options->ignore_log.count);
}

void vigil_free(struct vigil *vigil)
{
	watch_patterns_free(&vigil->fail_on_log);
	watch_patterns_free(&vigil->ignore_log);
}

static void poll_log(struct vigil *vigil)
{
	if (!vigil->served->kernel || !watch_poll(&vigil->watch, vigil->served->kernel)) {
		vigil->read_at = now_ns();
		return;
	}
	if (vigil->unreadable_told || error_kind() == ERROR_GUEST_GONE ||
	    (vigil->feed->state == FEED_STARTED && now_ns() - vigil->read_at < UNREADABLE_NS))
		return;
	vigil->unreadable_told = true;
	if (options_fail_on_log(vigil->options) && vigil->feed->state != FEED_STARTED) {
		error_context("--fail-on and --fail-on-log need the kernel log");
		ending_fail(vigil->ending);
	} else {
		log_line("a panic may go unnoticed: %s", error_text());
	}
}

void vigil_watch_kernel(struct vigil *vigil, const struct kernel *kernel, bool skip_past)
{
	vigil->served->kernel = kernel;
	vigil->report_began_at = 0;
	feed_freeze_flight(vigil->feed, false);
	vigil->watch = (struct watch){ .threshold = TROUBLE_PANIC };
	if (skip_past)
		poll_log(vigil);
	vigil->watch.missed = 0;
	vigil->watch.threshold = threshold_of(vigil->options);
	vigil->watch.wanted = vigil->fail_on_log;
	vigil->watch.ignored = vigil->ignore_log;
	if (!skip_past)
		poll_log(vigil);
	vigil->served->panicked = skip_past && vigil->watch.found;
}

/* A sanitizer's headline ends with the frame that made the access. */
static void add_source(const struct vigil *vigil, struct buffer *message)
{
	const struct kernel *kernel = vigil->served->kernel;
	const char *line = vigil->watch.line;
	const struct source_lines *source =
		kernel && text_behind(line, "BUG: K") ? debuginfo_logged_lines(kernel, line) : NULL;

	for (size_t i = 0; source && i < source->count; i++)
		buffer_printf(message, "%s %s:%u", i ? ", inlined at" : " at",
			      source->items[i].file, source->items[i].line);
}

/* Takes the place of an ending that would say that all was well. */
static void end_for_trouble(struct vigil *vigil)
{
	const struct watch *watch = &vigil->watch;
	AUTO_BUFFER message = { 0 };
	bool panic = watch->found == TROUBLE_PANIC;

	if (vigil->ending->reason && vigil->ending->status != STATUS_DONE)
		return;
	buffer_printf(&message, "the guest %s: %s", panic ? "panicked" : "reported", watch->line);
	add_source(vigil, &message);
	feed_notice(vigil->feed, trouble_names[watch->found], buffer_text(&message));
	vigil->ending->reason = trouble_names[watch->found];
	vigil->ending->status = panic ? STATUS_PANIC : STATUS_FAIL_ON;
}

void vigil_take_last_look(struct vigil *vigil)
{
	if (vigil->feed->state != FEED_STARTED || !vigil->served->kernel)
		return;
	watch_poll(&vigil->watch, vigil->served->kernel);
	if (!vigil->watch.found)
		return;
	end_for_trouble(vigil);
	ending_report(vigil->ending, vigil->served->outputs, vigil->served->target->kernel);
}

void vigil_retire_kernel(struct vigil *vigil)
{
	vigil_take_last_look(vigil);
	vigil->served->kernel = NULL;
	vigil->served->panicked = false;
}

static void tell_of_overrun(struct vigil *vigil)
{
	struct watch *watch = &vigil->watch;
	char message[128];

	if (!watch->missed || !options_fail_on_log(vigil->options))
		return;
	snprintf(message, sizeof(message),
		 "%llu lines of the kernel log were overwritten unread; raise log_buf_len=",
		 (unsigned long long)watch->missed);
	watch->missed = 0;
	feed_notice(vigil->feed, "overrun", message);
}

/* Returns whether there is a report that counts. */
static bool look(struct vigil *vigil)
{
	uint64_t sequence = vigil->watch.sequence;

	/* A guest that had panicked before we came stays open to the socket's questions. */
	if (vigil->served->panicked && !vigil->report_began_at && vigil->feed->server &&
	    !vigil->options->tracers.list.count)
		return false;
	poll_log(vigil);
	tell_of_overrun(vigil);
	if (vigil->watch.sequence != sequence)
		vigil->last_record_at = now_ns();
	if (!vigil->watch.found || vigil->report_began_at)
		return vigil->watch.found;
	vigil->report_began_at = vigil->last_record_at = now_ns();
	vigil->served->panicked = vigil->watch.found == TROUBLE_PANIC;
	served_flush(vigil->served);
	feed_freeze_flight(vigil->feed, true);
	return true;
}

static void conclude(struct vigil *vigil)
{
	served_flush(vigil->served);
	if (vigil->ending->status == STATUS_TIMEOUT && !vigil->ending->reported)
		vigil->ending->reason = NULL;
	end_for_trouble(vigil);
}

/* The guest may be waiting for us in the middle of its report, so the loop has to go on. */
void vigil_check(struct vigil *vigil)
{
	if (look(vigil) && (vigil->watch.finished || !vigil->served->kernel ||
			    now_ns() - vigil->last_record_at >= REPORT_QUIET_NS ||
			    now_ns() - vigil->report_began_at >= REPORT_MOST_NS))
		conclude(vigil);
}

void vigil_settle(struct vigil *vigil)
{
	if (look(vigil))
		conclude(vigil);
}

/* So early, the log may yet be moved or be unreadable, so each look begins anew. */
static bool has_panicked(const struct kernel *kernel)
{
	struct watch watch = { .threshold = TROUBLE_PANIC };

	watch_poll(&watch, kernel);
	return watch.found;
}

void vigil_check_boot(struct vigil *vigil, const struct kernel *kernel, bool is_last)
{
	if (!vigil->served->kernel && !is_last && !is_due(&vigil->boot_look_at, BOOT_LOOK_NS))
		return;

	AUTO_SAVED_ERROR present = error_save();

	if (!vigil->served->kernel && has_panicked(kernel))
		vigil_watch_kernel(vigil, kernel, false);
	if (vigil->served->kernel && is_last)
		vigil_settle(vigil);
	else if (vigil->served->kernel)
		vigil_check(vigil);
	error_restore(&present);
}
