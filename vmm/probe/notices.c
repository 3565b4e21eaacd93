#include "vmm/probe/notices.h"

#include <stdarg.h>
#include <stdio.h>

void notices_add(struct notices *notices, const char *kind, const char *format, ...)
{
	struct notice notice = { .kind = kind };
	va_list arguments;

	va_start(arguments, format);
	if (vasprintf(&notice.message, format, arguments) >= 0 &&
	    vector_push(&notices->waiting, notice))
		free(notice.message);
	va_end(arguments);
}

void notices_add_damage(struct notices *notices, const char *what)
{
	notices->damaged = notices->damaged ?: what;
	notices->damages++;
}

void notices_clear(struct notices *notices)
{
	for (size_t i = 0; i < notices->waiting.count; i++)
		free(notices->waiting.items[i].message);
	free(notices->waiting.items);
	*notices = (struct notices){ 0 };
}
