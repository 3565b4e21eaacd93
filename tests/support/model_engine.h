/* The engine's path from a hit to an event, on the model kernel. The caller plays the guest. */
#pragma once

#include "tests/support/model.h"
#include "vmm/output/output.h"
#include "vmm/trace/intake.h"

#define MODEL_CPUS 2
#define MODEL_RING_SIZE (512 << 10)
#define MODEL_SITES 4
#define MODEL_STACK_SIZE 16384
#define MODEL_STACKS 0xffffc90000000000

struct model_engine {
	struct target target;
	struct probes probes;
	struct roster roster;
	struct intake intake;
};

/* One at a time. Its rings are empty, and its events go to `outputs`, from EVENT_START on. */
struct model_engine *model_engine_open(struct outputs *outputs);

/* Detaches the tracers, and sends EVENT_END. */
void model_engine_close(struct model_engine *engine);

/* The tracer is a JSON object as for tracer.attach, in which single quotes will do. */
const struct tracer *model_engine_attach(struct model_engine *engine, const char *text);

/* Delivers all that is in the rings and queues, and reads no counter. */
void model_engine_flush(struct model_engine *engine);

/* Guest memory. */
char *model_ring(unsigned int cpu);
struct exo_cpu *model_cpu(unsigned int cpu);

/*
 * Sets the tag, the preempt count, the caller and comm for a call of site `number` % MODEL_SITES.
 */
void model_record(struct exo_record *record, uint64_t number, unsigned int kind);
