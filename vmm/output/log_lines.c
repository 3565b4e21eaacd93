#include "vmm/output/log_lines.h"

#include "vmm/output/text.h"

#define LEVEL_ERROR 3
#define LEVEL_WARNING 4

/* Further lines of a record are indented, so that none can pass for a record of its own. */
static void write_text(struct sheet *sheet, const struct printk_record *record)
{
	struct buffer *out = sheet->out;
	bool color = sheet->color && record->level <= LEVEL_WARNING;
	const char *line = record->text, *end = record->text + record->length, *newline;

	buffer_printf(out, "[%5llu.%06llu] ", record->ts / NS_PER_SECOND,
		      record->ts % NS_PER_SECOND / NS_PER_US);
	paint(out, color, record->level <= LEVEL_ERROR ? PAINT_RED : PAINT_YELLOW);
	for (; (newline = memchr(line, '\n', end - line)); line = newline + 1) {
		emit_escaped(out, ESCAPE_TEXT, line, newline - line);
		buffer_printf(out, "\n%15s", "");
	}
	emit_escaped(out, ESCAPE_TEXT, line, end - line);
	paint(out, color, PAINT_OFF);
	buffer_putc(out, '\n');
}

void log_lines_write(struct sheet *sheet, const struct printk_record *record, const char *report)
{
	struct buffer *out = sheet->out;

	if (!sheet->json) {
		write_text(sheet, record);
		return;
	}
	buffer_puts(out, "{\"type\":\"log\",\"ts\":");
	emit_unsigned(out, record->ts);
	emit_member_number(out, "sequence", record->sequence);
	emit_member_number(out, "level", record->level);
	emit_member_number(out, "facility", record->facility);
	emit_member_string(out, "report", report);
	buffer_puts(out, ",\"message\":");
	render_string(out, STYLE_JSON, record->text, record->length);
	sheet_end(sheet);
}
