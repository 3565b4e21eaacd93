#include "vmm/machine/qemu/gdb.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/socket.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/machine/qemu/wire.h"

#define INPUT_LIMIT (1 << 20)

/* Waking us for each reply would cost QEMU more than the packet does. */
#define MANY_REPLIES 8
#define NAP_NS (100 * NS_PER_US)

/*
 * A stub that awaits an acknowledgement drops an interrupt, and one whose guest runs takes any
 * byte for an interrupt, though QEMU 10 reports only a true one. These three bytes leave it
 * stopped and listening from every state, and make it report if the guest ran.
 */
#define OPENING "\x03+\x03$"

static size_t open_packet(struct gdb *gdb)
{
	buffer_puts(&gdb->output, OPENING);
	return gdb->output.size;
}

static void put_checksum(struct buffer *out, size_t start)
{
	uint8_t sum = 0;

	for (size_t i = start; out->data && i < out->size; i++)
		sum += out->data[i];
	buffer_printf(out, "#%02x", sum);
}

void gdb_frame(struct buffer *out, const char *bytes, size_t size)
{
	buffer_putc(out, '$');

	size_t start = out->size;

	buffer_append(out, bytes, size);
	put_checksum(out, start);
}

static void close_packet(struct gdb *gdb, size_t start)
{
	put_checksum(&gdb->output, start);
	gdb->owed_acknowledgements++;
	gdb->owed_replies++;
}

void gdb_queue_bytes(struct gdb *gdb, const char *bytes, size_t size)
{
	size_t start = open_packet(gdb);

	buffer_append(&gdb->output, bytes, size);
	close_packet(gdb, start);
}

void gdb_queue(struct gdb *gdb, const char *format, ...)
{
	char text[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	gdb_queue_bytes(gdb, text, strlen(text));
}

static void put_hex(struct buffer *output, const void *bytes, size_t size)
{
	static const char digits[] = "0123456789abcdef";
	char *room = buffer_room(output, 2 * size);

	for (size_t i = 0; room && i < size; i++) {
		uint8_t byte = ((const uint8_t *)bytes)[i];

		room[2 * i] = digits[byte >> 4];
		room[2 * i + 1] = digits[byte & 15];
	}
	output->size += room ? 2 * size : 0;
}

void gdb_queue_write(struct gdb *gdb, uint64_t address, const void *bytes, size_t size)
{
	size_t start = open_packet(gdb);

	buffer_printf(&gdb->output, "M%" PRIx64 ",%zx:", address, size);
	put_hex(&gdb->output, bytes, size);
	close_packet(gdb, start);
}

void gdb_queue_monitor(struct gdb *gdb, const char *format, ...)
{
	size_t start = open_packet(gdb);
	char line[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	buffer_puts(&gdb->output, "qRcmd,");
	put_hex(&gdb->output, line, strlen(line));
	close_packet(gdb, start);
}

static void settle(size_t *owed)
{
	*owed -= *owed > 0;
}

static void take_packet(struct gdb *gdb, const char *text, size_t size)
{
	if (size && (text[0] == 'T' || text[0] == 'S' || text[0] == 'W' || text[0] == 'X')) {
		gdb->saw_stop = true;
		gdb->stop.size = 0;
		buffer_append(&gdb->stop, text, size);
		return;
	}
	settle(&gdb->owed_replies);
	gdb->refused |= !size || text[0] == 'E';
	gdb->reply.size = 0;
	buffer_append(&gdb->reply, text, size);
}

/* A Unix socket corrupts nothing, so checksums are not checked. */
static void take_input(struct gdb *gdb)
{
	const char *data = gdb->input.data;
	size_t at = 0, size = gdb->input.size;

	for (; at < size; at++) {
		if (data[at] == '+' || data[at] == '-')
			settle(&gdb->owed_acknowledgements);
		if (data[at] == '-')
			take_packet(gdb, "", 0);
		if (data[at] != '$')
			continue;

		const char *end = memchr(data + at, '#', size - at);

		if (!end || end + 2 >= data + size)
			break;
		take_packet(gdb, data + at + 1, end - (data + at + 1));
		at = end + 2 - data;
	}
	buffer_consume(&gdb->input, at);
}

static int gone(void)
{
	return error_of(ERROR_GUEST_GONE, "QEMU has closed its gdbstub");
}

int gdb_listen(struct gdb *gdb)
{
	if (wire_take(gdb->fd, &gdb->input) < 0 || gdb->input.size > INPUT_LIMIT)
		return gone();
	take_input(gdb);
	return 0;
}

/* Sends and receives at once: QEMU stalls on a full socket. */
static int exchange_some(struct gdb *gdb, size_t *sent)
{
	if (*sent < gdb->output.size) {
		ssize_t put = send(gdb->fd, gdb->output.data + *sent, gdb->output.size - *sent,
				   MSG_DONTWAIT | MSG_NOSIGNAL);

		if (put < 0 && errno != EAGAIN)
			return gone();
		*sent += MAX(put, 0);
	}
	if (gdb->owed_replies >= MANY_REPLIES)
		sleep_ns(NAP_NS);
	if (!wire_wait(gdb->fd, *sent < gdb->output.size ? POLLIN | POLLOUT : POLLIN,
		       now_ns() + gdb->patience))
		return error_set("QEMU's gdbstub does not answer");
	return gdb_listen(gdb);
}

int gdb_flush(struct gdb *gdb)
{
	size_t sent = 0;
	int result = gdb->output.failed ? error_set("out of memory for gdb packets") : 0;

	gdb->refused = false;
	while (!result &&
	       (sent < gdb->output.size || gdb->owed_replies || gdb->owed_acknowledgements))
		result = exchange_some(gdb, &sent);
	buffer_consume(&gdb->output, sent);
	return result;
}

void gdb_knock(struct gdb *gdb)
{
	gdb_queue(gdb, "qAttached");
	if (wire_send(gdb->fd, gdb->output.data, gdb->output.size, 0))
		gdb->output.size = 0;
}

int gdb_stop(struct gdb *gdb)
{
	gdb_queue(gdb, "qAttached");
	return gdb_flush(gdb);
}

/* Unlike a detach, this leaves the stub able to report, and has no reply. */
int gdb_continue(struct gdb *gdb)
{
	return gdb_continue_as(gdb, "c");
}

int gdb_continue_as(struct gdb *gdb, const char *packet)
{
	gdb_queue_bytes(gdb, packet, strlen(packet));
	gdb->owed_replies--;
	return gdb_flush(gdb);
}

int gdb_ask_for_report(struct gdb *gdb)
{
	gdb_queue(gdb, "?");
	gdb->owed_replies--;
	return gdb_stop(gdb);
}

int gdb_continue_alone(struct gdb *gdb, const char *thread)
{
	gdb_queue(gdb, "vCont;c:%.32s", thread);
	gdb->owed_replies--;
	return gdb_flush(gdb);
}

/* The first '$' either is taken for an interrupt, or makes the second one spoil the checksum. */
static void queue_if_running(struct gdb *gdb, const char *command, const char *argument)
{
	buffer_puts(&gdb->output, "$$");

	size_t start = gdb->output.size;

	buffer_printf(&gdb->output, "%s%.32s", command, argument);
	close_packet(gdb, start);
}

int gdb_stop_if_running(struct gdb *gdb)
{
	queue_if_running(gdb, "qAttached", "");
	return gdb_flush(gdb);
}

int gdb_switch_if_running(struct gdb *gdb, const char *thread)
{
	queue_if_running(gdb, "vCont;c:", thread);
	gdb->owed_replies--;
	return gdb_flush(gdb);
}

void gdb_close(struct gdb *gdb)
{
	file_close(&gdb->fd);
	buffer_free(&gdb->output);
	buffer_free(&gdb->input);
	buffer_free(&gdb->reply);
	buffer_free(&gdb->stop);
	*gdb = (struct gdb){ .fd = -1, .patience = gdb->patience };
}
