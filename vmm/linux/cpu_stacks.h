/* Where in the kernel each CPU is, found without a pause wherever the machine allows it. */
#pragma once

#include "vmm/linux/stacks.h"
#include "vmm/linux/vitals.h"

/*
 * Fills the `vcpus` and `frames` of a zeroed `out`, as a stack survey does, but with a stack only
 * for those CPUs that stay in the kernel for a moment. Each has the `task` that its CPU runs. Fails
 * with ERROR_UNSUPPORTED on a machine that would have to be paused.
 */
int cpu_stacks_peek(const struct kernel *kernel, const struct vitals *vitals, struct stacks *out);
