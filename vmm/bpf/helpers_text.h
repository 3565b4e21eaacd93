/* The helpers that format text. */
#pragma once

#include "vmm/bpf/program.h"

/* NULL for any other. */
helper_function *helper_of_text(uint32_t number);
