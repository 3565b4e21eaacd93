/* The helpers that take the kernel's stack. */
#pragma once

#include "vmm/bpf/program.h"

/* NULL for any other. */
helper_function *helper_of_stacks(uint32_t number);
