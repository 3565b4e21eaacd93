/* Whether our code suits this kernel, and relocating it. Nothing here writes to the guest. */
#pragma once

#include "vmm/probe/runtime/runtime.h"

/* Refuses a kernel that we cannot trace safely. */
int runtime_check(struct runtime *runtime, gva_t sample_site, gva_t sample_function);

/* A copy of the runtime's image with all that depends on the kernel alone filled in. */
struct exo_runtime *runtime_relocate_image(struct runtime *runtime);
