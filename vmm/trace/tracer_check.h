/* What can be told about a tracer without a guest, whichever way it was asked for. */
#pragma once

#include "proto/spec.h"

/* Fails for an expression that does not parse, or with ERROR_DENIED for a forbidden write. */
int tracer_check(const struct spec *spec, bool allow_writes);

/* The length of FILE in FILE[:ARG]. */
size_t tracer_handler_length(const char *handler);

/* A copy of that FILE, for the caller to free, or NULL. */
char *tracer_handler_file(const char *handler);
