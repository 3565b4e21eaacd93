#include "vmm/output/view.h"

#include <ctype.h>
#include <strings.h>

#include "vmm/base/error.h"
#include "vmm/client/screen.h"
#include "vmm/output/text.h"

#define STATE_LETTERS "RSDTZIXP"
#define STATE_SEPARATORS ", |\t\r\n"
#define LABEL_WIDTH 8
#define LARGEST_FRACTION 1e15

static uint32_t states_of_word(const char *word, size_t length)
{
	static const struct {
		const char *name;
		char state;
	} names[] = {
		{ "running", 'R' },	  { "runnable", 'R' }, { "sleeping", 'S' },
		{ "interruptible", 'S' }, { "blocked", 'D' },  { "uninterruptible", 'D' },
		{ "stopped", 'T' },	  { "zombie", 'Z' },   { "idle", 'I' },
	};
	uint32_t states = 0;

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (strlen(names[i].name) == length && !strncasecmp(word, names[i].name, length))
			return task_state_bit(names[i].state);
	}
	for (size_t i = 0; i < length; i++) {
		if (!strchr(STATE_LETTERS, toupper((unsigned char)word[i])))
			return 0;
		states |= task_state_bit(word[i]);
	}
	return states;
}

int view_add_states(struct view *view, const char *flag, const char *text)
{
	const char *word = text + strspn(text, STATE_SEPARATORS);

	do {
		size_t length = strcspn(word, STATE_SEPARATORS);
		uint32_t states = states_of_word(word, length);

		if (!states)
			return error_of(
				ERROR_USAGE,
				"%s takes states such as D or D,R, not '%.60s': R is running, S sleeping, D blocked, T stopped, Z zombie, I idle",
				flag, text);
		view->states |= states;
		word += length + strspn(word + length, STATE_SEPARATORS);
	} while (*word);
	return 0;
}

int view_set_order(struct view *view, const char *flag, const char *text)
{
	int order = screen_order_of(flag, text);

	view->order = MAX(order, 0);
	return order < 0 ? -1 : 0;
}

struct sheet sheet_of(struct buffer *out, enum style style, const struct view *view)
{
	return (struct sheet){ .out = out,
			       .json = style == STYLE_JSON,
			       .color = style == STYLE_COLOR,
			       .columns = view->columns ?: TEXT_WIDTH };
}

void sheet_begin(struct sheet *sheet, const char *label)
{
	sheet->line_start = sheet->out->size;
	if (!label)
		return;
	paint(sheet->out, sheet->color, PAINT_BOLD);
	buffer_printf(sheet->out, "%-*s", LABEL_WIDTH, label);
	paint(sheet->out, sheet->color, PAINT_OFF);
}

void sheet_begin_object(struct sheet *sheet, const char *type)
{
	buffer_puts(sheet->out, "{\"type\":");
	emit_json_string(sheet->out, type);
}

/* The offset of the character in that column. */
static size_t offset_of_column(const struct buffer *out, size_t start, size_t column)
{
	bool in_code = false;

	for (size_t i = start; i < out->size; i++) {
		in_code |= out->data[i] == '\033';
		if (!in_code && (out->data[i] & 0xc0) != 0x80 && !column--)
			return i;
		in_code &= out->data[i] != 'm';
	}
	return out->size;
}

void sheet_end(struct sheet *sheet)
{
	struct buffer *out = sheet->out;

	if (sheet->json) {
		buffer_puts(out, "}\n");
		return;
	}
	if (offset_of_column(out, sheet->line_start, sheet->columns) < out->size) {
		out->size = offset_of_column(out, sheet->line_start, sheet->columns - 1);
		buffer_putc(out, '+');
		paint(out, sheet->color, PAINT_OFF);
	}
	buffer_putc(out, '\n');
}

void sheet_heading(struct sheet *sheet, const char *title)
{
	if (sheet->json)
		return;
	buffer_putc(sheet->out, '\n');
	sheet_begin(sheet, NULL);
	paint(sheet->out, sheet->color, PAINT_BOLD);
	buffer_puts(sheet->out, title);
	paint(sheet->out, sheet->color, PAINT_OFF);
	sheet_end(sheet);
}

void sheet_more(struct sheet *sheet, size_t count, const char *what)
{
	if (count && !sheet->json)
		buffer_printf(sheet->out, "-- and %zu more %s\n", count, what);
}

void sheet_unreadable(struct sheet *sheet, const char *message)
{
	if (sheet->json) {
		sheet_begin_object(sheet, "notice");
		emit_member_string(sheet->out, "kind", "unreadable");
		emit_member_string(sheet->out, "message", message);
		sheet_end(sheet);
		return;
	}
	/* It is never cut, since the cause comes last. */
	buffer_puts(sheet->out, "-- unreadable: ");
	emit_name(sheet->out, ESCAPE_TEXT, message);
	buffer_putc(sheet->out, '\n');
}

void emit_fraction(struct buffer *out, double number, unsigned int places)
{
	emit_fixed(out, (uint64_t)(MIN(number, LARGEST_FRACTION) * (places == 1 ? 10 : 100) + 0.5),
		   places);
}

void emit_size(struct buffer *out, int64_t bytes)
{
	double amount = (double)bytes / 1024;
	const char *unit = "KMGTPE";

	if (bytes <= 0) {
		buffer_putc(out, bytes ? '?' : '0');
		return;
	}
	for (; amount >= 999.5; unit++)
		amount /= 1024;
	if (amount < 99.95 && *unit != 'K')
		emit_fraction(out, amount, 1);
	else
		emit_unsigned(out, (uint64_t)(amount + 0.5));
	buffer_putc(out, *unit);
}

void emit_span(struct buffer *out, int64_t nanoseconds)
{
	long long seconds = nanoseconds / (int64_t)NS_PER_SECOND, minutes = seconds / 60;

	if (nanoseconds < 0)
		buffer_putc(out, '?');
	else if (!minutes)
		buffer_printf(out, "%lld.%02llus", seconds,
			      nanoseconds % NS_PER_SECOND / (10 * NS_PER_MS));
	else if (minutes < 60)
		buffer_printf(out, "%lldm%02llds", minutes, seconds % 60);
	else if (minutes / 60 < 24)
		buffer_printf(out, "%lldh%02lldm", minutes / 60, minutes % 60);
	else
		buffer_printf(out, "%lldd%02lldh", minutes / 60 / 24, minutes / 60 % 24);
}

void emit_count(struct buffer *out, uint64_t count, const char *one, const char *many)
{
	emit_unsigned(out, count);
	buffer_putc(out, ' ');
	buffer_puts(out, count == 1 ? one : many);
}

static void emit_key(struct buffer *out, const char *key)
{
	buffer_puts(out, ",\"");
	buffer_puts(out, key);
	buffer_puts(out, "\":");
}

void emit_member_known(struct buffer *out, const char *key, int64_t number)
{
	emit_key(out, key);
	if (number < 0)
		buffer_puts(out, "null");
	else
		emit_unsigned(out, number);
}

void emit_member_fraction(struct buffer *out, const char *key, double number, unsigned int places)
{
	emit_key(out, key);
	if (number < 0)
		buffer_puts(out, "null");
	else
		emit_fraction(out, number, places);
}
