/* The helpers that tell of the guest. Their `host` is a struct firing. */
#pragma once

#include "vmm/bpf/firing.h"

/* Any helper that we have, those of maps too. NULL, with the error set, for the rest. */
helper_function *helper_of_guest(uint32_t number);

/* Does it tell of the code that was running? */
bool helper_asks_for_task(uint32_t number);

bool firing_read_kernel(void *firing, uint64_t address, void *to, size_t size);
