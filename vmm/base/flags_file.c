/* Files that people write: @FILE as the value of a flag that takes a list, and files of flags. */
#include <stdio.h>
#include <string.h>

#include "vmm/base/buffer.h"
#include "vmm/base/error.h"
#include "vmm/base/flags.h"
#include "vmm/base/shell.h"

#define LARGEST_FILE (16 << 20)

/* It may be a pipe. */
static int read_text(const char *what, const char *path, struct buffer *text)
{
	char *room = buffer_room(text, LARGEST_FILE + 1);
	FILE *file = room ? fopen(path, "re") : NULL;

	if (!file)
		return error_errno("cannot read %s '%s'", what, path);
	text->size = fread(room, 1, LARGEST_FILE + 1, file);

	int result = ferror(file) ? error_errno("cannot read %s '%s'", what, path) : 0;

	fclose(file);
	if (result)
		return -1;
	if (memchr(room, '\0', text->size))
		return error_set("%s '%s' is binary or UTF-16; save it as UTF-8", what, path);
	if (text->size > LARGEST_FILE)
		return error_set("%s '%s' is over %d MiB", what, path, LARGEST_FILE >> 20);
	room[text->size] = '\0';
	return 0;
}

/* Cuts off the next line, which may end in LF, CRLF or CR. */
static char *next_line(char **rest)
{
	char *line = *rest, *end = line + strcspn(line, "\r\n");

	*rest = end + (*end != '\0') + !strncmp(end, "\r\n", 2);
	*end = '\0';
	return line;
}

/* An expression's strings and characters may hold a '#'. */
static void cut_comment(char *line)
{
	char quote = 0;

	for (; *line && (quote || *line != '#'); line++) {
		if (*line == '\\' && line[1])
			line++;
		else if (*line == quote)
			quote = 0;
		else if (!quote && (*line == '"' || *line == '\''))
			quote = *line;
	}
	*line = '\0';
}

static char *next_bare_line(char **rest)
{
	char *line = next_line(rest);

	/* Files that were joined have one in the middle. */
	if (!strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		line += strlen(BYTE_ORDER_MARK);
	cut_comment(line);
	return line;
}

/* A command that is pasted from a shell has one at the end of each line. */
static void cut_continuation(char *line)
{
	char *last = strrchr(line, '\\');

	if (last && !last[1 + strspn(last + 1, " \t")])
		*last = '\0';
}

int flags_read_words(const char *path, struct buffer *words)
{
	AUTO_BUFFER text = { 0 };

	if (read_text("the file of flags", path, &text))
		return error_of(ERROR_USAGE, "%s", error_text());

	char *rest = text.data;

	for (size_t number = 1; *rest; number++) {
		char *line = next_bare_line(&rest);

		cut_continuation(line);
		if (!shell_split(line, words))
			return error_of(ERROR_USAGE, "%s:%zu: a quote is not closed on this line",
					path, number);
	}
	return words->failed ? error_set("out of memory") : 0;
}

static int set_from_file(struct spec *spec, const struct spec_field *field, const char *path)
{
	AUTO_BUFFER text = { 0 };
	struct spec_problem problem = { 0 };
	bool any = false;

	if (read_text("the list", path, &text))
		return error_of(ERROR_USAGE, "%s", error_text());

	char *rest = text.data;

	for (size_t number = 1; *rest; number++) {
		char *line = next_bare_line(&rest);

		if (!line[strspn(line, " \t,")])
			continue;
		if (!spec_set(spec, field, line, &problem))
			return error_of(ERROR_USAGE, "%s:%zu: %s", path, number, problem.text);
		any = true;
	}
	return any ? 0 : error_of(ERROR_USAGE, "the list '%s' is empty", path);
}

int flags_set(struct spec *spec, const struct spec_field *field, const char *value)
{
	struct spec_problem problem = { 0 };

	if (field->kind == SPEC_LIST && value[0] == '@')
		return set_from_file(spec, field, value + 1);
	if (!spec_set(spec, field, value, &problem))
		return error_of(ERROR_USAGE, "%s", problem.text);
	return 0;
}
