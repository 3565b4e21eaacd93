#pragma once

#include "vmm/expr/value.h"

/* Prints a value in every way, and aborts unless that is one clean line and, as JSON, parses. */
void check_printing(const struct value *value);
