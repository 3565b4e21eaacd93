/*
 * Finds the variables that are neither listed nor exported, in the code of functions that use them.
 * What is found is checked against the variable's type wherever that can tell anything.
 */
#pragma once

#include "vmm/linux/memory.h"

/*
 * Both add to the unlisted symbols. init_mm is found within the image alone, and leads the way to
 * all other memory, which the checks of the rest read.
 */
int recover_init_mm(struct kernel *kernel);
int recover_variables(struct kernel *kernel);
