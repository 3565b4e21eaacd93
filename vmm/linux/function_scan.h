/* What neither symbols nor types tell can often be read from the code that uses it. */
#pragma once

#include "arch/code.h"
#include "vmm/linux/memory.h"

/* What the start of a core function refers to. Empty if there is no such function. */
void function_scan(const struct kernel *kernel, const char *name, struct code_facts *out);
