#include "vmm/machine/qemu/debugger.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/machine/qemu/wire.h"

#define INTERRUPT 3
#define PACKET_LIMIT 4095 /* the stub drops a longer one without a word */
#define INPUT_LIMIT (1 << 20)
#define CLIENT_PATIENCE (2 * NS_PER_SECOND)
/* A step takes longer only into an instruction that waits for an interrupt. */
#define STEP_PATIENCE NS_PER_SECOND

#define STOP_INTERRUPTED "T02"
#define STOP_SHUT_DOWN "T03"

int debugger_link_open(struct debugger_link *link)
{
	void *page = mmap(NULL, sizeof(*link->wishes), PROT_READ | PROT_WRITE,
			  MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (page == MAP_FAILED)
		return error_errno("cannot prepare for --gdb");
	*link = (struct debugger_link){ page, { -1, -1 } };
	return wire_pair(link->door);
}

int debugger_link_invite(struct debugger_link *link, int listener, bool waits)
{
	link->wishes->holds = waits;
	if (wire_send_descriptor(link->door[0], "", 1, listener))
		return error_errno("cannot serve --gdb");
	return 0;
}

void debugger_link_close(struct debugger_link *link)
{
	if (!link->wishes)
		return;
	munmap(link->wishes, sizeof(*link->wishes));
	file_close(&link->door[0]);
	file_close(&link->door[1]);
}

struct debugger debugger_create(const struct debugger_link *link, struct gdb *stub, bool native)
{
	return (struct debugger){ link->wishes,
				  stub,
				  native,
				  .door = link->door[1],
				  .listener = -1,
				  .client = -1,
				  .breakpoints.value_size = sizeof(size_t) };
}

static void set_text(struct buffer *buffer, const char *text)
{
	buffer->size = 0;
	buffer_puts(buffer, text);
}

/* A client that does not read is hung up on, which the next poll notices. */
static void send_to_client(struct debugger *debugger, const void *bytes, size_t size)
{
	if (!wire_send(debugger->client, bytes, size, now_ns() + CLIENT_PATIENCE))
		shutdown(debugger->client, SHUT_RDWR);
}

static void answer_bytes(struct debugger *debugger, const char *bytes, size_t size)
{
	AUTO_BUFFER packet = { 0 };

	gdb_frame(&packet, bytes, size);
	send_to_client(debugger, packet.data, packet.size);
}

static void answer(struct debugger *debugger, const char *text)
{
	answer_bytes(debugger, text, strlen(text));
}

/* The client still acknowledges that, and would see an error if we had hung up. */
static void answer_last(struct debugger *debugger, const char *text)
{
	answer(debugger, text);
	wire_wait(debugger->client, POLLIN, now_ns() + CLIENT_PATIENCE);
	shutdown(debugger->client, SHUT_RDWR);
}

/* A client takes the thread of a stop for the chosen one. */
static void report_stop(struct debugger *debugger, const char *reply)
{
	const char *thread = strstr(reply, "thread:");

	debugger->wishes->holds = true;
	debugger->resumption.size = debugger->thread.size = 0;
	debugger->disturbed = true;
	if (thread) {
		thread += strlen("thread:");
		buffer_printf(&debugger->thread, "Hg%.*s", (int)strcspn(thread, ";"), thread);
	}
	answer(debugger, reply);
}

/* `by_us` says that an interrupt was our own doing. True if a step has to be made again. */
static bool pass_stop_on(struct debugger *debugger, bool by_us)
{
	bool is_awaited = debugger->resumption.size;
	bool was_skipped = is_awaited && step_was_skipped(&debugger->step, debugger->stub);
	const char *reply = buffer_text(&debugger->stub->stop);

	if (is_awaited && !was_skipped && *reply == 'T' && !text_behind(reply, STOP_SHUT_DOWN) &&
	    !(by_us && text_behind(reply, STOP_INTERRUPTED)))
		report_stop(debugger, reply);
	debugger->stub->stop.size = 0;
	return was_skipped;
}

int debugger_release(struct debugger *debugger, bool is_to_run)
{
	if (!debugger->wishes)
		return is_to_run ? gdb_continue(debugger->stub) : 0;
	pass_stop_on(debugger, true);
	if (debugger->wishes->holds || (!is_to_run && !debugger->has_meddled))
		return 0;
	debugger->has_meddled = debugger->client >= 0 || !is_to_run;

	const char *packet = debugger->resumption.size ? buffer_text(&debugger->resumption) : "c";
	int result;

	do
		result = gdb_continue_as(debugger->stub, packet);
	while (pass_stop_on(debugger, false));
	return result;
}

static void let_run(struct debugger *debugger, const char *resumption, bool paused)
{
	set_text(&debugger->resumption, resumption);
	debugger->wishes->holds = false;
	if (!paused)
		debugger_release(debugger, false);
}

/* gdb gives up at a stop of a thread that it has not resumed. -1 stands for all. */
static void name_resumed_thread(struct debugger *debugger, struct buffer *out)
{
	const char *colon = strchr(buffer_text(&debugger->resumption), ':');
	size_t length = colon ? strcspn(colon + 1, ";") : 0;

	if (length && !memchr(colon + 1, '-', length))
		buffer_append(out, colon + 1, length);
	else
		buffer_puts(out, text_behind(buffer_text(&debugger->stub->reply), "QC") ?: "1");
}

/* The stub says nothing if vmm has the guest stopped already, so the report is ours. */
static void interrupt(struct debugger *debugger)
{
	AUTO_BUFFER reply = { 0 };

	if (!debugger->resumption.size)
		return;
	gdb_queue(debugger->stub, "qC");
	if (gdb_flush(debugger->stub))
		return;
	buffer_puts(&reply, STOP_INTERRUPTED "thread:");
	name_resumed_thread(debugger, &reply);
	buffer_putc(&reply, ';');
	pass_stop_on(debugger, true);
	if (debugger->resumption.size)
		report_stop(debugger, buffer_text(&reply));
}

static void count_breakpoint(struct debugger *debugger, const char *packet)
{
	size_t *count = map_get(&debugger->breakpoints, packet + 1, strlen(packet));

	if (count && (*packet == 'Z' || *count))
		*count += *packet == 'Z' ? 1 : -1;
}

static void remove_breakpoints(struct debugger *debugger)
{
	struct map *all = &debugger->breakpoints;

	for (size_t i = 0; i < all->entries.count; i++)
		for (size_t *count = map_value(all, i); *count; --*count)
			gdb_queue(debugger->stub, "z%s", map_key(all, count));
	gdb_stop(debugger->stub);
	map_free(all);
}

/* A real detach would leave the stub without a CPU for us. */
static void dismiss(struct debugger *debugger, bool paused)
{
	file_close(&debugger->client);
	debugger->input.size = debugger->thread.size = debugger->address_mode.size = 0;
	debugger->resumption.size = 0;
	remove_breakpoints(debugger);
	debugger->stub->stop.size = 0;
	if (!debugger->wishes->kills)
		let_run(debugger, "", paused);
}

static void restore_state(struct debugger *debugger)
{
	if (debugger->disturbed && debugger->thread.size)
		gdb_queue_bytes(debugger->stub, debugger->thread.data, debugger->thread.size);
	if (debugger->disturbed && debugger->address_mode.size)
		gdb_queue_bytes(debugger->stub, debugger->address_mode.data,
				debugger->address_mode.size);
	debugger->disturbed = false;
}

static void pass_on(struct debugger *debugger, char *packet)
{
	if (debugger->native && (text_behind(packet, "Z0") || text_behind(packet, "z0")))
		packet[1] = '1';
	restore_state(debugger);
	gdb_queue_bytes(debugger->stub, packet, strlen(packet));
	if (gdb_flush(debugger->stub))
		return;
	if (text_behind(packet, "Hg") && !debugger->stub->refused)
		set_text(&debugger->thread, packet);
	if ((*packet == 'Z' || *packet == 'z') && !debugger->stub->refused)
		count_breakpoint(debugger, packet);
	if (text_behind(packet, "Qqemu.PhyMemMode"))
		set_text(&debugger->address_mode, packet);
	answer_bytes(debugger, debugger->stub->reply.data, debugger->stub->reply.size);
}

/* Whether the stub gives exactly one reply, and stays as we need it. The monitor can do anything.
 */
static bool is_plain_question(const char *packet)
{
	if (!*packet || text_behind(packet, "qRcmd") || text_behind(packet, "QStartNoAckMode"))
		return false;
	return strchr("gGpPmMHTzZqQ!", *packet) || !strcmp(packet, "vCont?");
}

static void obey(struct debugger *debugger, char *packet, bool paused)
{
	bool is_whole = strlen(packet) <= PACKET_LIMIT && !strpbrk(packet, "$}*");

	/* Any packet would stop the guest. A client that waits for a stop sends none. */
	interrupt(debugger);
	if (is_whole && is_plain_question(packet)) {
		pass_on(debugger, packet);
	} else if (is_whole && *packet &&
		   (strchr("csCS", *packet) || text_behind(packet, "vCont;"))) {
		if (!debugger->native)
			step_begin(&debugger->step, debugger->stub, packet);
		debugger->disturbed = true;
		restore_state(debugger);
		let_run(debugger, packet, paused);
	} else if (*packet == '?') {
		remove_breakpoints(debugger);
		gdb_ask_for_report(debugger->stub);
		report_stop(debugger, buffer_text(&debugger->stub->stop));
		debugger->stub->stop.size = 0;
	} else if (*packet == 'D' || *packet == 'k' || text_behind(packet, "vKill")) {
		answer_last(debugger, "OK");
		debugger->wishes->kills = *packet != 'D';
	} else {
		answer(debugger, "");
	}
}

/* A Unix socket corrupts nothing, so checksums and acknowledgements mean nothing. */
static void read_client(struct debugger *debugger, bool paused)
{
	struct buffer *input = &debugger->input;
	size_t at = 0;

	if (wire_take(debugger->client, input) < 0 || input->size > INPUT_LIMIT) {
		dismiss(debugger, paused);
		return;
	}
	for (; at < input->size; at++) {
		char *start = input->data + at;

		if (*start == INTERRUPT)
			interrupt(debugger);
		if (*start != '$')
			continue;

		char *end = memchr(start, '#', input->size - at);

		if (!end || end + 2 >= input->data + input->size)
			break;
		*end = '\0';
		send_to_client(debugger, "+", 1);
		obey(debugger, start + 1, paused);
		at = end + 2 - input->data;
	}
	buffer_consume(input, at);
}

static void admit(struct debugger *debugger)
{
	int client = accept4(debugger->listener, NULL, NULL, SOCK_CLOEXEC);

	if (client < 0 || debugger->client >= 0) {
		file_close(&client);
		return;
	}
	debugger->client = client;
	debugger->has_meddled = debugger->wishes->holds = true;
	gdb_stop(debugger->stub);
	debugger->stub->stop.size = 0;
}

void debugger_end(struct debugger *debugger)
{
	if (debugger->wishes && debugger->resumption.size)
		answer_last(debugger, "W00");
	debugger->wishes = NULL;
	file_close(&debugger->client);
	file_close(&debugger->listener);
}

static void read_stub(struct debugger *debugger, bool paused)
{
	if (gdb_listen(debugger->stub))
		debugger_end(debugger);
	else if (pass_stop_on(debugger, false) && !paused)
		debugger_release(debugger, false);
}

void debugger_serve(struct debugger *debugger, int fd, bool paused)
{
	struct pollfd watched[] = { { fd, POLLIN, 0 }, [1 ... 3] = { -1, POLLIN, 0 } };
	bool saw_stop = debugger->stub->saw_stop;

	while (debugger->wishes && !watched[0].revents) {
		watched[1].fd = debugger->stub->fd;
		watched[2].fd = debugger->client;
		watched[3].fd = debugger->listener >= 0 ? debugger->listener : debugger->door;
		if (poll(watched, ARRAY_SIZE(watched), -1) <= 0)
			continue;
		if (watched[1].revents)
			read_stub(debugger, paused);
		else if (watched[2].revents)
			read_client(debugger, paused);
		else if (watched[3].revents && debugger->listener >= 0)
			admit(debugger);
		else if (watched[3].revents)
			debugger->listener = wire_take_descriptor(debugger->door);
	}
	debugger->stub->saw_stop = saw_stop;
}

/* A step that we broke into would be made again, and so perhaps twice. */
void debugger_give_way(struct debugger *debugger)
{
	const char *resumption = buffer_text(&debugger->resumption);
	bool steps = *resumption == 's' || strstr(resumption, ";s");

	if (debugger->wishes && steps)
		wire_wait(debugger->stub->fd, POLLIN, now_ns() + STEP_PATIENCE);
}

void debugger_take_back(struct debugger *debugger)
{
	debugger->disturbed = true;
	if (debugger->wishes)
		pass_stop_on(debugger, true);
}
