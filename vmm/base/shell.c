#include "vmm/base/shell.h"

#include <ctype.h>

static const char *split_word(const char *at, struct buffer *words)
{
	char quote = 0;

	for (; *at && (quote || !strchr(" \t\n", *at)); at++) {
		if (*at == '\\' && at[1] && (!quote || (quote == '"' && strchr("\"\\$`", at[1]))))
			buffer_putc(words, *++at);
		else if (quote ? *at == quote : *at == '"' || *at == '\'')
			quote = quote ? 0 : *at;
		else
			buffer_putc(words, *at);
	}
	buffer_putc(words, '\0');
	return quote ? NULL : at;
}

bool shell_split(const char *text, struct buffer *words)
{
	while (text && *(text += strspn(text, " \t\n")))
		text = split_word(text, words);
	return text;
}

static bool is_plain(const char *word)
{
	for (const char *at = word; *at; at++)
		if (!isalnum((unsigned char)*at) && !strchr("%+,-./:=@_", *at))
			return false;
	return *word;
}

void shell_quote(struct buffer *out, const char *word)
{
	if (is_plain(word)) {
		buffer_puts(out, word);
		return;
	}
	buffer_putc(out, '\'');
	for (; *word; word++) {
		if (*word == '\'')
			buffer_puts(out, "'\"'\"");
		buffer_putc(out, *word);
	}
	buffer_putc(out, '\'');
}
