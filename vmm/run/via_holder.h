/* A run on a guest that another vmm holds: our tracers go into that one, through its socket. */
#pragma once

#include "vmm/machine/holder.h"
#include "vmm/run/options.h"
#include "vmm/run/own_tool.h"

/* Can the holder do all that the options ask for? If not, the error names what it cannot. */
int via_holder_check(const struct options *options, const struct holder *holder);

/* Gives the exit status, and has logged any error. The caller has installed the signals. */
int via_holder_run(const struct options *options, const struct holder *holder,
		   struct own_tool *tool);
