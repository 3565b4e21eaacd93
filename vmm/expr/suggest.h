/* Offers the names that a mistyped one may have meant. */
#pragma once

#include "vmm/base/nearest.h"
#include "vmm/linux/types.h"

void suggest_members(struct nearest *nearest, struct type record);
void suggest_globals(struct nearest *nearest, const struct kernel *kernel);
void suggest_types(struct nearest *nearest, const struct kernel *kernel);
