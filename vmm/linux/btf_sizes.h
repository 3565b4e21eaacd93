/* The sizes that types from a file give to structs, against what the guest tells of them. */
#pragma once

#include "vmm/linux/memory.h"

/* Each fails at the first struct that has another size. */
int sizes_check_variables(const struct kernel *kernel);
int sizes_check_slabs(const struct kernel *kernel);
