/* The host's side of a tracer's coming and going, and of sites that do. Writes to no guest. */
#pragma once

#include "vmm/trace/intake.h"

/* Reads the sites again, and gives those that are new to the tracers. None may be TRACER_BOUND. */
int attach_refresh_sites(struct intake *intake);

/* Binds a new tracer, or refuses it. */
int attach_bind(struct intake *intake, struct tracer *tracer);

/* Sends the last events of one that has left its sites, unless it was refused, and retires it. */
void attach_end(struct intake *intake, struct tracer *tracer);

/* Before a kernel is forgotten, and when its successor has its sites. */
void attach_unbind_all(struct intake *intake);
int attach_rebind_all(struct intake *intake);
