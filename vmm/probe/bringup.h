/* Takes a kernel that has been checked to where sites can be turned on. */
#pragma once

#include "vmm/probe/probes.h"

/* May wait. After a failure it can be tried again. */
int bringup_advance(struct probes *probes);
