/*
 * Makes code that the host wrote into guest RAM visible to the instruction fetch of vCPUs that run
 * on the host's own CPUs. KVM notices no such write. With all vCPUs paused: write the bytes, call
 * icache_clean() on each range, then icache_finish() once. On an x86-64 host both do nothing.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* `written` lies in a shared, writable mapping of guest RAM. */
int icache_clean(void *written, size_t size);

/* `own_vcpus` says that the vCPUs are threads of this process. */
int icache_finish(bool own_vcpus);
