#include "vmm/machine/qemu/arguments.h"

static const char *word_after(const struct buffer *line, const char *word)
{
	word += strlen(word) + 1;
	return word < line->data + line->size ? word : NULL;
}

const char *arguments_next(const struct buffer *line, const char *option, const char *previous)
{
	for (const char *word = previous ?: line->data; (word = word_after(line, word));)
		if (!strcmp(word + !strncmp(word, "--", 2), option))
			return word_after(line, word);
	return NULL;
}

/* A comma ends a property, and two stand for one. Returns where the next one begins. */
static const char *read_property(const char *at, struct buffer *out)
{
	for (out->size = 0; *at && (*at != ',' || at[1] == ','); at++) {
		at += *at == ',';
		buffer_putc(out, *at);
	}
	return at + (*at == ',');
}

char *arguments_property(const char *value, const char *key)
{
	AUTO_BUFFER property = { 0 };

	while (value && *value) {
		value = read_property(value, &property);

		const char *text = buffer_text(&property);

		if (!key)
			return duplicate(text);
		if (!strcmp(text, key))
			return duplicate("on");
		if (!strncmp(text, key, strlen(key)) && text[strlen(key)] == '=')
			return duplicate(text + strlen(key) + 1);
	}
	return NULL;
}

static bool property_is(const char *value, const char *key, const char *wanted)
{
	AUTO_FREE char *found = arguments_property(value, key);

	return found && !strcmp(found, wanted);
}

static bool listens(const char *value)
{
	return property_is(value, "server", "on") || property_is(value, "server", "yes") ||
	       property_is(value, "server", "true");
}

static const char *find_chardev(const struct buffer *line, const char *id)
{
	const char *value = NULL;

	while ((value = arguments_next(line, "-chardev", value)) && !property_is(value, "id", id))
		;
	return value;
}

bool arguments_have_chardev(const struct buffer *line, const char *id)
{
	return find_chardev(line, id);
}

static char *path_of_chardev(const struct buffer *line, const char *id)
{
	const char *device = id ? find_chardev(line, id) : NULL;

	return device && listens(device) ? arguments_property(device, "path") : NULL;
}

static char *path_of_qmp(const struct buffer *line, const char *value)
{
	if (!strncmp(value, "chardev:", strlen("chardev:")))
		return path_of_chardev(line, value + strlen("chardev:"));
	if (strncmp(value, "unix:", strlen("unix:")) != 0 || !listens(value))
		return NULL;
	value += strlen("unix:");
	return arguments_property(value, "path") ?: arguments_property(value, NULL);
}

static char *path_of_monitor(const struct buffer *line, const char *value)
{
	AUTO_FREE char *id =
		arguments_property(value, "chardev") ?: arguments_property(value, NULL);

	return property_is(value, "mode", "control") ? path_of_chardev(line, id) : NULL;
}

char *arguments_qmp_path(const struct buffer *line)
{
	const char *value = NULL;
	char *path = NULL;

	while (!path && (value = arguments_next(line, "-qmp", value)))
		path = path_of_qmp(line, value);
	while (!path && (value = arguments_next(line, "-mon", value)))
		path = path_of_monitor(line, value);
	return path;
}
