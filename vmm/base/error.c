#include "vmm/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define MESSAGE_SIZE 2048

static __thread char message[MESSAGE_SIZE];
static __thread enum error_kind current_kind;

static void compose(const char *cause, const char *format, va_list arguments)
{
	char text[MESSAGE_SIZE];
	int saved_errno = errno;

	vsnprintf(text, sizeof(text), format, arguments);

	size_t length = strlen(text);

	if (cause)
		snprintf(text + length, sizeof(text) - length, ": %.1800s", cause);
	memcpy(message, text, strlen(text) + 1);
	errno = saved_errno;
}

void error_record(enum error_kind kind, int number, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	compose(number ? strerror(number) : NULL, format, arguments);
	va_end(arguments);
	current_kind = kind;
}

void error_record_context(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	compose(message, format, arguments);
	va_end(arguments);
}

int error_current_errno(void)
{
	return errno;
}

const char *error_text(void)
{
	return message;
}

enum error_kind error_kind(void)
{
	return current_kind;
}

static const char no_memory[] = "out of memory";

struct saved_error error_save(void)
{
	return (struct saved_error){ current_kind, strdup(message) ?: no_memory };
}

void error_discard(struct saved_error *saved)
{
	if (saved->text != no_memory)
		free((char *)saved->text);
	*saved = (struct saved_error){ 0 };
}
