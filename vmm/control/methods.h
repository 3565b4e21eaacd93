/* The table of methods, and what they all have in common: parameters, styles and results. */
#pragma once

#include "vmm/control/invocation.h"

/* Sets the error if there is none. */
const struct method *method_find(const char *name);
enum service_level method_level(const struct method *method);

/* Checks the parameters' names, and sets the style. */
int method_prepare(const struct method *method, struct invocation *call);

/* May wait. At its end, appends the result to `json`. */
int method_serve(const struct method *method, struct invocation *call, struct buffer *json);
