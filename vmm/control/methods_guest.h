/* The methods that look at the guest, or stop and start it. */
#pragma once

#include "vmm/control/invocation.h"

#define PROTOCOL_VERSION 1

int method_status(struct invocation *call);
int method_guest_read(struct invocation *call);
int method_flight_dump(struct invocation *call);
int method_bpf_open(struct invocation *call);
int method_vm_pause(struct invocation *call);
int method_vm_resume(struct invocation *call);
int method_quit(struct invocation *call);
