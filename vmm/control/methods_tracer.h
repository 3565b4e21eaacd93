/* The methods that attach, detach, describe and follow tracers. */
#pragma once

#include "vmm/control/invocation.h"

int method_functions_list(struct invocation *call);
int method_tracer_attach(struct invocation *call);
int method_tracer_detach(struct invocation *call);
int method_tracer_list(struct invocation *call);
int method_tracer_read(struct invocation *call);
int method_callsites_list(struct invocation *call);
int method_events_subscribe(struct invocation *call);
int method_events_header(struct invocation *call);
