/* The methods that give what the flags of vmm with the same names print. */
#pragma once

#include "vmm/control/invocation.h"

int method_guest_ps(struct invocation *call);
int method_guest_top(struct invocation *call);
int method_guest_triage(struct invocation *call);
int method_guest_lsmod(struct invocation *call);
int method_guest_dmesg(struct invocation *call);
int method_guest_stacks(struct invocation *call);
