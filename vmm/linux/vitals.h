/* A guest as a whole at one moment: its clocks, load, taint, memory and CPUs. */
#pragma once

#include "vmm/linux/cpu_times.h"
#include "vmm/linux/memory_use.h"

/* Each can be unreadable by itself. */
enum vital {
	VITAL_CLOCK,
	VITAL_LOAD,
	VITAL_TAINT,
	VITAL_MEMORY,
	VITAL_CPUS,
	VITALS,
};

struct cpu_vitals {
	struct runqueue queue;
	struct cpu_times times;
};

#define VITALS_TEXT_SIZE 200

struct vitals {
	char problems[VITALS][VITALS_TEXT_SIZE]; /* "" for a part that has been read */
	uint64_t read_at; /* by the host's clock */
	char hostname[65];
	bool panicked;

	/* The guest's clocks as it last set them, which it does not while all its CPUs sleep: */
	uint64_t monotonic;
	uint64_t uptime;
	uint64_t log_clock; /* that of its log; it goes with VITAL_CPUS */

	double load[3];
	uint64_t taint;
	struct memory_use memory;
	VECTOR(struct cpu_vitals) cpus; /* by number, up to the last possible one */
};

static inline bool vitals_have(const struct vitals *vitals, enum vital part)
{
	return !vitals->problems[part][0];
}

size_t vitals_cpus_online(const struct vitals *vitals);

/* Finds out once where a kernel keeps all that. It can be closed after the kernel, and as NULL. */
struct vitals_reader *vitals_reader_open(const struct kernel *kernel);
void vitals_reader_close(struct vitals_reader *reader);

/* `out` is zeroed or has been filled before. The caller frees its `cpus`. */
void vitals_read(struct vitals_reader *reader, struct vitals *out);

/* Just `monotonic` and `uptime`. */
int vitals_read_clocks(struct vitals_reader *reader, uint64_t *monotonic, uint64_t *uptime);
