/* The reads of vmm/linux that go in steps, each taken to its end. */
#pragma once

#include "vmm/linux/stacks.h"

int read_all_tasks(const struct kernel *kernel, struct tasks *out);
int read_all_stacks(const struct kernel *kernel, enum stacks_scope scope, struct stacks *out);
