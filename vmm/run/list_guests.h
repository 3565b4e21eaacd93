/* --guests. */
#pragma once

#include "vmm/run/options.h"

/* A libvirt that cannot be reached is a failure only if --connect names it. */
int list_guests(const struct options *options);
