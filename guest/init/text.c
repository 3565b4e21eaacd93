#include "guest/init/text.h"

#include "guest/init/system.h"

char text_problem[1000];

size_t text_length(const char *text)
{
	size_t length = 0;

	while (text[length])
		length++;
	return length;
}

const char *text_behind(const char *text, const char *start)
{
	while (*start)
		if (*text++ != *start++)
			return NULL;
	return text;
}

const char *text_find(const char *text, const char *part)
{
	for (; *text; text++)
		if (*text == *part && text_behind(text, part))
			return text_behind(text, part);
	return NULL;
}

bool text_equals(const char *first, const char *second)
{
	const char *rest = text_behind(first, second);

	return rest && !*rest;
}

unsigned long text_to_number(const char *text)
{
	unsigned long number = 0;

	while (*text >= '0' && *text <= '9')
		number = number * 10 + (*text++ - '0');
	return number;
}

const char *text_of_number(unsigned long number)
{
	static char digits[24];
	char *at = digits + sizeof(digits) - 1;

	do
		*--at = (char)('0' + number % 10);
	while (number /= 10);
	return at;
}

const char *text_of_error(long result)
{
	static const char *const texts[] = {
		[EPERM] = "Operation not permitted",
		[ENOENT] = "No such file or directory",
		[ENOEXEC] = "Exec format error",
		[ENOMEM] = "Cannot allocate memory",
		[EACCES] = "Permission denied",
		[EBUSY] = "Device or resource busy",
		[EEXIST] = "File exists",
		[ENODEV] = "No such device",
		[ENOTDIR] = "Not a directory",
		[EINVAL] = "Invalid argument",
		[ENOSPC] = "No space left on device",
		[ENOSYS] = "Function not implemented",
	};
	static char other[32];
	size_t number = -result;

	if (number < ARRAY_SIZE(texts) && texts[number])
		return texts[number];
	return JOIN(other, "errno ", text_of_number(number));
}

char *text_append(char *to, size_t size, const char *const *parts)
{
	size_t length = text_length(to);

	for (; *parts; parts++)
		for (const char *at = *parts; *at && length < size - 1; at++)
			to[length++] = *at;
	to[length] = '\0';
	return to;
}

void text_say(const char *const *parts)
{
	char line[2048];

	line[0] = '\0';
	text_append(line, sizeof(line) - 1, parts);
	APPEND(line, "\n");
	call(CALL_WRITE, 2, line, text_length(line));
}

void *memcpy(void *to, const void *from, size_t size)
{
	for (size_t i = 0; i < size; i++)
		((char *)to)[i] = ((const char *)from)[i];
	return to;
}

void *memset(void *to, int byte, size_t size)
{
	for (size_t i = 0; i < size; i++)
		((char *)to)[i] = (char)byte;
	return to;
}
