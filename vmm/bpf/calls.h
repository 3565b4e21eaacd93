/*
 * A tool's system calls. Each function serves some, with the runner's lock held, and returns the
 * call's result, a negative errno, CALL_GOES_ON or CALL_WAITS.
 */
#pragma once

#include "vmm/bpf/estate.h"

int64_t calls_of_maps(struct estate *estate, struct caller *caller, int command,
		      const union bpf_attr *attributes);
int64_t calls_load_program(struct estate *estate, struct caller *caller,
			   const union bpf_attr *attributes);
int64_t calls_open_event(struct estate *estate, struct caller *caller);
int64_t calls_control_event(struct estate *estate, struct caller *caller);
/* With the owner and the cookie in `wish`. */
int64_t calls_attach_to_event(struct estate *estate, struct caller *caller,
			      const struct object *event, int program, struct wish wish);

int64_t calls_bpf(struct estate *estate, struct caller *caller);

/* Any that the launcher's filter sends us. */
int64_t calls_serve(struct estate *estate, struct caller *caller);
