/* Delivers the guest's hypercalls to the tracer, on the thread of the vCPU that made them. */
#pragma once

#include "vmm/machine/machine.h"

#define CACHE_LINE_ALIGNED __attribute__((aligned(128)))

struct kvm_run;

struct doorbell {
	_Atomic unsigned int lines; /* 0 while closed */
	void (*ring)(void *context, unsigned int line);
	void *context;

	/* The write-protected page of EXO_DOORBELL_STORE. It changes only while all vCPUs stand. */
	gpa_t page;
	uint64_t page_size;

	/* The guest chooses the line, so two vCPUs may name the same one. */
	struct doorbell_line {
		_Atomic unsigned int taken;
	} CACHE_LINE_ALIGNED *line;
	unsigned int prepared; /* the others are left untouched, so that they take no memory */
};

int doorbell_create(struct doorbell *doorbell);
void doorbell_destroy(struct doorbell *doorbell);

/* For a closed doorbell, and at most EXO_MAX_CPUS lines. */
void doorbell_open(struct doorbell *doorbell, const struct machine_doorbell *wanted);

/* Waits for the calls of `ring` that are under way. */
void doorbell_close(struct doorbell *doorbell);

/* Whether the exit was a doorbell of either kind. If so it is answered, and `line` is set. */
bool doorbell_recognise(const struct doorbell *doorbell, struct kvm_run *run, uint64_t *line);

/* Does nothing for a line that does not exist. */
void doorbell_ring(struct doorbell *doorbell, uint64_t line);
