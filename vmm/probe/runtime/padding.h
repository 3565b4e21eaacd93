/* Spare executable bytes in the kernel's own text, within a branch's reach of every core site. */
#pragma once

#include "vmm/linux/kernel.h"

/* The address of `size` bytes that the linker only filled in, or 0 with the error set. */
gva_t padding_find(const struct kernel *kernel, size_t size);
