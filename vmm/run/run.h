/* One run of vmm: opens what the options name, runs the loop, and closes it all. */
#pragma once

#include "vmm/run/options.h"

/* Gives the exit status. */
int run_main(const struct options *options);
