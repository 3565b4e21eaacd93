#include "vmm/bpf/tool.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/base/log.h"
#include "vmm/base/numbers.h"
#include "vmm/bpf/standin.h"
#include "vmm/client/link.h"

#define MOST_BUNDLE_SIZE (512 * MIB)
#define MOST_LETTERS 1024
#define MESSAGES_PER_STEP 8
#define FILES_WAIT_NS (2 * NS_PER_MS)
#define LINK_WAIT_NS (5 * NS_PER_MS)
#define NOTABLE_LAG_NS (1500 * NS_PER_MS)
#define CATCHING_UP_NS (5 * NS_PER_SECOND)
#define FAREWELL_NS (2 * NS_PER_SECOND)

enum tool_phase {
	TOOL_SERVED,
	TOOL_CLOSING, /* it has ended, and the stand-in has yet to */
	TOOL_LEAVING, /* the last letters are on their way */
	TOOL_OVER,
};

struct letter {
	struct link_message message;
	int descriptor;
};

struct tool {
	const struct toolbox_host *host;
	int link, wakers;
	enum tool_phase phase;
	uint64_t left_at;
	VECTOR(struct letter) outbox;
	bool has_dropped;

	uint64_t kernel_found_at;
	uint64_t settled_at; /* by the tool's clock */
	bool is_retired, has_settled, was_told_to_end, has_failed;

	struct likeness *likeness;
	bool is_asked, has_files;
	int bundle; /* in the making, or -1 */
	uint64_t bundle_size;
	int64_t told_lag;
	int users; /* until the stand-in takes it over; else -1 */
	struct standin *standin;
};

static void post(struct tool *tool, struct link_message message, int descriptor)
{
	if (vector_push(&tool->outbox, (struct letter){ message, descriptor }))
		file_close(&descriptor);
}

static void send_letters(struct tool *tool)
{
	size_t sent = 0;

	for (; sent < tool->outbox.count; sent++) {
		struct letter *letter = &tool->outbox.items[sent];

		/* That the launcher has gone shows when we read. */
		if (!link_send(tool->link, &letter->message, letter->descriptor) && errno == EAGAIN)
			break;
		file_close(&letter->descriptor);
	}
	tool->outbox.count -= sent;
	if (sent)
		memmove(tool->outbox.items, tool->outbox.items + sent,
			tool->outbox.count * sizeof(struct letter));
}

/* For a launcher that has been stopped. */
static bool has_room(struct tool *tool)
{
	if (tool->outbox.count < MOST_LETTERS)
		return true;
	if (!tool->has_dropped)
		post(tool, link_text(LINK_TELL, "messages or lines of trace_pipe are lost"), -1);
	tool->has_dropped = true;
	return false;
}

static void tell(void *context, const char *message)
{
	if (has_room(context))
		post(context, link_text(LINK_TELL, message), -1);
}

/* A message has whole lines where they fit, since the pipe takes it whole or not at all. */
static void print(void *context, const char *lines, size_t size)
{
	while (size && has_room(context)) {
		struct link_message message = { .kind = LINK_PRINT };
		size_t length = MIN(size, sizeof(message.text) - 1);
		const char *end = memrchr(lines, '\n', length);

		if (end)
			length = end + 1 - lines;
		memcpy(message.text, lines, length);
		post(context, message, -1);
		lines += length;
		size -= length;
	}
}

static void fail(struct tool *tool, const char *why)
{
	if (!tool->has_failed)
		post(tool, link_text(LINK_FAIL, why), -1);
	tool->has_failed = true;
}

void tool_end(struct tool *tool, const char *why, int status)
{
	struct link_message message = link_text(LINK_END, why);

	message.number = status;
	if (tool->phase == TOOL_SERVED)
		post(tool, message, -1);
	tool->was_told_to_end = true;
}

static int watch(const struct tool *tool, int operation, int descriptor)
{
	if (epoll_ctl(tool->wakers, operation, descriptor,
		      &(struct epoll_event){ .events = EPOLLIN }))
		return error_errno("cannot wait for the tool");
	return 0;
}

struct tool *tool_create(int link, const struct toolbox_host *host, int wakers)
{
	struct tool *tool = allocate(1, sizeof(*tool));

	if (!tool) {
		close(link);
		return NULL;
	}
	*tool = (struct tool){ host,
			       link,
			       wakers,
			       .kernel_found_at = host->target->found_at,
			       .likeness = likeness_create(),
			       .bundle = -1,
			       .users = -1 };
	if (tool->likeness && !watch(tool, EPOLL_CTL_ADD, link))
		return tool;
	tool_destroy(tool);
	return NULL;
}

/* A stand-in that cannot close at once keeps its likeness, until our process ends. */
void tool_destroy(struct tool *tool)
{
	if (!tool->standin || standin_close(tool->standin) <= 0)
		likeness_destroy(tool->likeness);
	for (size_t i = 0; i < tool->outbox.count; i++)
		file_close(&tool->outbox.items[i].descriptor);
	free(tool->outbox.items);
	file_close(&tool->bundle);
	file_close(&tool->users);
	close(tool->link);
	free(tool);
}

static const char *fate_of(const struct machine_status *status)
{
	if (status->state == MACHINE_POWERED_OFF)
		return "the guest has powered off";
	if (status->state == MACHINE_ALIVE || status->state == MACHINE_REBOOTING)
		return "the guest has left its kernel";
	return "the guest has gone";
}

static void follow_kernel(struct tool *tool)
{
	const struct target *target = tool->host->target;
	struct machine_status status;

	if (tool->is_retired)
		return;
	machine_status(target->machine, &status);
	if (status.state == MACHINE_ALIVE && target->state == TARGET_RUNNING &&
	    target->found_at == tool->kernel_found_at)
		return;
	tool->is_retired = true;
	if (tool->standin)
		standin_retire(tool->standin);
	tool_end(tool, fate_of(&status), 0);
}

static void open_standin(struct tool *tool, int listener)
{
	const struct toolbox_host *own = tool->host;
	const struct standin_host host = { .engine = own->engine,
					   .target = own->target,
					   .likeness = tool->likeness,
					   .allow_writes = own->allow_writes,
					   .tell = tell,
					   .print = print,
					   .context = tool };

	if (tool->is_retired) {
		close(listener);
		fail(tool, "the guest's kernel has ended before the tool began");
		return;
	}
	tool->standin = standin_open(listener, tool->users, &host);
	tool->users = -1;
	if (!tool->standin || watch(tool, EPOLL_CTL_ADD, standin_descriptor(tool->standin)))
		fail(tool, error_text());
}

static void begin_closing(struct tool *tool)
{
	watch(tool, EPOLL_CTL_DEL, tool->link);
	if (tool->standin)
		watch(tool, EPOLL_CTL_DEL, standin_descriptor(tool->standin));
	tool->phase = TOOL_CLOSING;
}

static void hear_launcher(struct tool *tool)
{
	struct link_message message;
	int descriptor, result = 1;

	for (size_t i = 0; i < MESSAGES_PER_STEP && result > 0; i++) {
		result = link_receive(tool->link, &message, &descriptor);
		tool->is_asked |= result > 0 && message.kind == LINK_ASK;
		if (result > 0 && message.kind == LINK_SIGNAL && tool->standin)
			standin_note_signal(tool->standin);
		if (descriptor >= 0 && message.kind == LINK_LISTENER && tool->has_files &&
		    !tool->standin)
			open_standin(tool, descriptor);
		else if (descriptor >= 0 && message.kind == LINK_USERS && tool->users < 0)
			tool->users = descriptor;
		else
			file_close(&descriptor);
	}
	if (result < 0)
		begin_closing(tool);
}

static int store(struct tool *tool, const struct buffer *files)
{
	tool->bundle_size += files->size;
	if (tool->bundle_size > MOST_BUNDLE_SIZE)
		return error_set("they take more than %llu MiB", MOST_BUNDLE_SIZE / MIB);
	if (tool->bundle < 0)
		tool->bundle = memfd_create("bundle", MFD_CLOEXEC);
	if (tool->bundle < 0 ||
	    write(tool->bundle, files->data, files->size) != (ssize_t)files->size)
		return error_errno("cannot store them");
	return 0;
}

/* Tools multiply counts of pages by what sysconf() says. */
static void compare_pages(struct tool *tool)
{
	uint64_t guest = kernel_page_size(tool->host->target->kernel);
	char text[192];

	snprintf(text, sizeof(text),
		 "the guest's pages have %" PRIu64
		 " bytes and this host's %d: a tool that turns pages into bytes will be wrong",
		 guest, getpagesize());
	if (guest != (uint64_t)getpagesize())
		tell(tool, text);
}

static void compare_clocks(struct tool *tool)
{
	int64_t lag = likeness_clock_lag(tool->likeness);
	char text[256];

	if (lag / 2 < tool->told_lag || lag < (int64_t)NOTABLE_LAG_NS)
		return;
	snprintf(
		text, sizeof(text),
		"the guest's clock has stood still for about %.0f s: as inside the guest, the times "
		"of hits leave that out, and so are behind the host's by that much",
		(double)lag / NS_PER_SECOND);
	tell(tool, text);
	tool->told_lag = lag;
}

static void send_bundle(struct tool *tool)
{
	struct link_message message =
		link_text(LINK_FILES, likeness_uname(tool->likeness)->release);

	if (!tool->has_files) {
		log_debug("the tool's files have %" PRIu64 " bytes", tool->bundle_size);
		compare_pages(tool);
	}
	compare_clocks(tool);
	likeness_clocks(tool->likeness, &message.monotonic_offset, &message.boot_offset);
	post(tool, message, tool->bundle);
	tool->bundle = -1;
	tool->bundle_size = 0;
	tool->is_asked = false;
	tool->has_files = true;
}

static uint64_t make_files(struct tool *tool)
{
	AUTO_BUFFER files = { 0 };

	if (!tool->is_asked || tool->was_told_to_end || tool->has_failed)
		return UINT64_MAX;

	int progress = likeness_step(tool->likeness, tool->host->target, &files);

	if (progress >= 0 && !store(tool, &files)) {
		if (!progress)
			send_bundle(tool);
		return progress == PROGRESS_WAITING ? FILES_WAIT_NS : 0;
	}
	error_context("cannot make the guest's files for the tool");
	if (tool->has_files) {
		error_set("%s; they stay as they are from now on", error_text());
		tell(tool, error_text());
	} else {
		fail(tool, error_text());
	}
	tool->is_asked = false;
	return 0;
}

/*
 * At its gate a guest counts time in ticks, and loses some. If it went on before it had made up
 * for those, its first events would be from before the tool's start.
 */
static uint64_t tell_of_settling(struct tool *tool)
{
	if (!tool->settled_at)
		tool->settled_at = likeness_now(tool->likeness);
	if (!tool->is_retired && engine_at_gate(tool->host->engine) &&
	    likeness_now(tool->likeness) - tool->settled_at < CATCHING_UP_NS &&
	    !likeness_guest_has_reached(tool->likeness, tool->settled_at))
		return FILES_WAIT_NS;
	post(tool, link_text(LINK_SETTLED, ""), -1);
	tool->has_settled = true;
	return UINT64_MAX;
}

static uint64_t serve(struct tool *tool)
{
	enum standin_state state = tool->standin ? standin_step(tool->standin) : STANDIN_STARTING;

	if (state == STANDIN_FAILED)
		fail(tool, "");
	return state == STANDIN_SETTLED && !tool->has_settled ? tell_of_settling(tool) : UINT64_MAX;
}

static void close_standin(struct tool *tool)
{
	int progress = tool->standin ? standin_close(tool->standin) : 0;

	if (progress > 0)
		return;
	tool->standin = NULL;
	if (progress)
		fail(tool, error_text());
	post(tool, link_text(LINK_DONE, ""), -1);
	tool->phase = TOOL_LEAVING;
	tool->left_at = now_ns();
}

uint64_t tool_step(struct tool *tool)
{
	uint64_t wait_ns = LINK_WAIT_NS;

	if (tool->phase <= TOOL_CLOSING)
		follow_kernel(tool);
	if (tool->phase == TOOL_SERVED) {
		wait_ns = serve(tool);
		hear_launcher(tool);
	}
	if (tool->phase == TOOL_SERVED) {
		uint64_t files_ns = make_files(tool);

		wait_ns = MIN(wait_ns, files_ns);
	}
	if (tool->phase == TOOL_CLOSING) {
		close_standin(tool);
		wait_ns = PROGRESS_POLL_NS;
	}
	send_letters(tool);
	if (tool->phase == TOOL_LEAVING &&
	    (!tool->outbox.count || now_ns() - tool->left_at > FAREWELL_NS))
		tool->phase = TOOL_OVER;
	return tool->outbox.count ? MIN(wait_ns, LINK_WAIT_NS) : wait_ns;
}

bool tool_is_over(const struct tool *tool)
{
	return tool->phase == TOOL_OVER;
}
