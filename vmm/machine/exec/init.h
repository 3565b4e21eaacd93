/* The programs built from guest/init. */
#pragma once

#include "arch/arch.h"

const char *exec_init(const struct arch *arch, size_t *size);
