/* The kernel's trace events: those that tracefs lists, and that are built into it or a module. */
#pragma once

#include "vmm/linux/modules.h"
#include "vmm/linux/prototype.h"
#include "vmm/linux/spelling.h"

#define SYSCALLS_SYSTEM "syscalls"

/* Its names last as long as the kernel, and equal names are equal pointers. */
struct trace_event {
	const char *system;
	const char *name;
	const char *module; /* NULL in the core kernel */
	gva_t call; /* its struct trace_event_call */
	gva_t tracepoint; /* 0 for the events of system calls */
};

/* Those of a module, or of the core kernel for NULL. Stops with the first result that is not 0. */
int events_each(struct kernel *kernel, const struct module *module,
		int (*each)(void *context, const struct trace_event *event), void *context);

/* The probe with which perf fills in the event's records; 0 unless it is still this event. */
gva_t event_formatter(const struct kernel *kernel, gva_t call, gva_t tracepoint);

/* How many argument words its probes get, with their own data; 0 if that is not known. */
uint32_t event_probe_words(struct kernel *kernel, const struct trace_event *event);

/* A malloc'ed prototype whose parameters are the event's own fields. */
struct prototype *event_prototype(struct kernel *kernel, struct spellings *spellings,
				  const struct trace_event *event);
