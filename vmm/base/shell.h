/* Words as a shell reads them. Nothing is ever expanded. */
#pragma once

#include "vmm/base/buffer.h"

/* Appends each word with a NUL behind it. False if a quote is not closed. */
bool shell_split(const char *text, struct buffer *words);

/* Appends a word, in quotes if it needs them. */
void shell_quote(struct buffer *out, const char *word);
