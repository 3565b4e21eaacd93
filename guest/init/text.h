/* Strings and messages. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define PATH_SIZE 4096
#define PARTS(...) ((const char *const[]){ __VA_ARGS__, NULL })

size_t text_length(const char *text);

/* What follows `start` in a text that begins with it, or in its first place; else NULL. */
const char *text_behind(const char *text, const char *start);
const char *text_find(const char *text, const char *part);
bool text_equals(const char *first, const char *second);

unsigned long text_to_number(const char *text);
/* Valid until the next call. */
const char *text_of_number(unsigned long number);
/* For what a system call has returned. */
const char *text_of_error(long result);

/* Both fill an array with as much as fits, and return it. */
#define JOIN(array, ...) ((array)[0] = '\0', APPEND(array, __VA_ARGS__))
#define APPEND(array, ...) text_append(array, sizeof(array), PARTS(__VA_ARGS__))
char *text_append(char *to, size_t size, const char *const *parts);

/* One line on standard error. */
#define SAY(...) text_say(PARTS(__VA_ARGS__))
void text_say(const char *const *parts);

/* The reason for the last failure. FAIL() sets it, and is -1. */
extern char text_problem[1000];
#define FAIL(...) (JOIN(text_problem, __VA_ARGS__), -1)

/* The compiler may call these. */
void *memcpy(void *to, const void *from, size_t size);
void *memset(void *to, int byte, size_t size);
