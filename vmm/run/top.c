#include "vmm/run/top.h"

#include <errno.h>

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/output/emit.h"
#include "vmm/output/overview.h"
#include "vmm/run/spool.h"

#define DEFAULT_INTERVAL_NS NS_PER_SECOND
#define STEP_NS (10 * NS_PER_MS)

static struct target *target_of(const struct top *top)
{
	return top->vigil->served->target;
}

int top_prepare(struct top *top)
{
	const struct options *options = top->vigil->options;
	const char *path = options_first_output(options);

	if (options_style(options, &top->style) || file_open(&top->file, path))
		return -1;
	if (path)
		spool_watch(path);
	top->has_file = true;
	top->uses_screen =
		top->style != STYLE_JSON && file_names_stdout(path) && screen_is_possible();
	top->screen.order = options->view.order;
	top->follower.target = target_of(top);
	return 0;
}

/* The latest one that has rates, or NULL. */
static const struct sample *frame_of(const struct top *top)
{
	const struct sample *sample = top->sampler ? sampler_latest(top->sampler) : NULL;

	return sample && sample->interval ? sample : NULL;
}

static int draw(struct top *top)
{
	const struct sample *sample = frame_of(top);
	struct view view = { .rows = top->vigil->options->rows,
			     .order = top->screen.order,
			     .columns = top->screen.columns,
			     .lines = top->screen.lines };
	AUTO_BUFFER text = { 0 };

	if (!sample)
		buffer_puts(&text,
			    top->sampler ? "Measuring..." : "Waiting for the guest's kernel...");
	else if (overview_write_frame(&text, STYLE_TEXT, sample, &view))
		return -1;
	screen_show(&top->screen, buffer_text(&text));
	return 0;
}

/* A reader that has had enough is no failure. */
static void flush(struct top *top)
{
	file_flush(&top->file);
	if (top->file.failure)
		ending_set(top->vigil->ending, top->file.failure == EPIPE ? "closed" : "error",
			   top->file.failure == EPIPE ? STATUS_DONE : STATUS_FAILED);
}

static int print(struct top *top, const struct view *view)
{
	if (!top->frames++)
		file_claim(&top->file, true);
	else if (top->style != STYLE_JSON && !top->uses_screen)
		buffer_putc(&top->file.pending, '\n');
	if (overview_write_frame(&top->file.pending, top->style, frame_of(top), view))
		return -1;
	flush(top);
	return 0;
}

static int show_frame(struct top *top)
{
	struct view view = options_view(top->vigil->options);

	if (top->uses_screen)
		return draw(top);
	if (target_of(top)->machine->dump)
		ending_set(top->vigil->ending, "done", STATUS_DONE);
	return print(top, &view);
}

static void drop_sampler(struct top *top)
{
	sampler_close(top->sampler);
	top->sampler = NULL;
	top->is_sampling = false;
}

static int leave_kernel(struct top *top)
{
	static const char message[] = "the guest has restarted; looking for its new kernel";
	struct sheet sheet = { .out = &top->file.pending, .json = true };

	drop_sampler(top);
	vigil_retire_kernel(top->vigil);
	target_forget(target_of(top));
	if (!options_follow_reboots(top->vigil->options)) {
		log_line("the guest rebooted; --on-reboot continue would have followed it");
		ending_set(top->vigil->ending, "reboot", STATUS_DONE);
		return 0;
	}
	if (top->uses_screen)
		return draw(top);
	log_line("%s", message);
	if (top->style != STYLE_JSON || !top->frames)
		return 0;
	sheet_begin_object(&sheet, "notice");
	emit_member_string(sheet.out, "kind", "restarting");
	emit_member_string(sheet.out, "message", message);
	sheet_end(&sheet);
	flush(top);
	return 0;
}

/* A panic ends a launched guest's run, as always. An attached guest is still worth a look. */
static int meet_kernel(struct top *top)
{
	const struct options *options = top->vigil->options;
	struct target *target = target_of(top);

	top->sampler = sampler_open(target->kernel);
	top->sample_at = now_ns();
	if (!top->end_at)
		top->end_at = options->duration ? top->sample_at + options->duration : UINT64_MAX;
	if (target->machine->launched)
		vigil_watch_kernel(top->vigil, target->kernel, false);
	return top->sampler ? 0 : -1;
}

/* A duration that is shorter than the interval still gets its frame. */
static void plan_next_sample(struct top *top)
{
	uint64_t interval = top->vigil->options->interval ?: DEFAULT_INTERVAL_NS;

	if (target_of(top)->machine->dump) {
		top->sample_at = frame_of(top) ? UINT64_MAX : 0;
		return;
	}
	if (top->uses_screen && !frame_of(top))
		interval = MIN(interval, SCREEN_FIRST_INTERVAL_NS);
	top->sample_at += interval;
	if (top->sample_at < now_ns())
		top->sample_at = now_ns() + interval;
	if (!frame_of(top))
		top->sample_at = MIN(top->sample_at, top->end_at);
}

static int take_sample(struct top *top)
{
	uint64_t deadline = now_ns() + STEP_NS;
	enum progress progress;

	do
		progress = sampler_step(top->sampler);
	while (progress == PROGRESS_MORE && now_ns() < deadline);
	top->is_sampling = progress == PROGRESS_MORE;
	if (progress != PROGRESS_DONE)
		return progress < 0 ? -1 : 0;
	/* What was read while the guest went is of no use. Its end shows in the next step. */
	if (target_memory_has_gone(target_of(top))) {
		drop_sampler(top);
		return 0;
	}
	if (follower_sees_reset(&top->follower) ||
	    follower_sees_successor(&top->follower, sampler_latest(top->sampler)))
		return leave_kernel(top);
	plan_next_sample(top);
	return frame_of(top) ? show_frame(top) : 0;
}

static int follow_guest(struct top *top)
{
	struct target *target = target_of(top);
	int progress = target->kernel ? 0 : follower_search(&top->follower);

	if (progress)
		return progress < 0 ? -1 : 0;
	if (follower_sees_reset(&top->follower))
		return leave_kernel(top);
	if (!top->sampler && meet_kernel(top))
		return -1;
	if (top->is_sampling || (top->sample_at <= now_ns() && top->sample_at <= top->end_at))
		return take_sample(top);
	return 0;
}

static int attend_screen(struct top *top, bool is_outdated)
{
	bool is_new = !top->screen.state;

	if (is_new) {
		log_progress(NULL);
		if (screen_open(&top->screen))
			return -1;
	}
	if (!screen_poll(&top->screen) && !is_new && !is_outdated)
		return 0;
	if (top->screen.quit)
		ending_set(top->vigil->ending, "quit", STATUS_DONE);
	return draw(top);
}

uint64_t top_step(struct top *top)
{
	struct ending *ending = top->vigil->ending;
	/* Under --wait, the guest may have gone since the last step. */
	bool has_gone = top->sampler && !target_of(top)->kernel;

	if (has_gone)
		drop_sampler(top);
	if ((top->uses_screen && attend_screen(top, has_gone)) ||
	    (!ending->reason && follow_guest(top)))
		ending_fail(ending);

	uint64_t now = now_ns(), due = top->sampler ? top->sample_at : UINT64_MAX;

	if (top->is_sampling)
		return 0;
	if (top->end_at && now >= top->end_at && due > top->end_at)
		ending_set(ending, "duration", STATUS_DONE);
	due = MIN(due, top->end_at ?: UINT64_MAX);
	return MIN(due - MIN(due, now), SCREEN_POLL_NS);
}

/* A screen that goes by itself leaves its last frame behind. */
void top_leave_screen(struct top *top)
{
	struct view view = options_view(top->vigil->options);
	const char *reason = top->vigil->ending->reason;

	if (!top->screen.state)
		return;
	view.order = top->screen.order;
	view.lines = top->screen.lines;
	view.columns = top->screen.columns;
	screen_close(&top->screen);
	if (reason && !strcmp(reason, "duration") && frame_of(top) && print(top, &view))
		ending_fail_late(top->vigil->ending);
}

void top_finish(struct top *top)
{
	struct ending *ending = top->vigil->ending;

	drop_sampler(top);
	if (!top->has_file)
		return;
	if (top->style == STYLE_JSON && top->frames) {
		buffer_printf(&top->file.pending,
			      "{\"type\":\"end\",\"reason\":\"%s\",\"status\":%d}\n",
			      ending->reason, ending->status);
		file_flush(&top->file);
	}

	bool reader_left = top->file.failure == EPIPE;

	if (file_finish(&top->file) && !reader_left)
		ending_fail_late(ending);
}
