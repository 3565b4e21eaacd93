/* Compares types from a file with the guest's own, by their names. */
#pragma once

#include "vmm/linux/btf.h"

/* Fails if something that both describe differs. They may be numbered otherwise. */
int types_compare(const struct types *given, const struct types *own);
