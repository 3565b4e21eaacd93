/*
 * BPF programs, interpreted. There is no verifier: each access is checked as it happens, and time
 * and depth are bounded. A program sees the host's memory only through tagged pointers. A load from
 * any other address reads the guest, and gives 0 where that fails.
 */
#pragma once

#include "vmm/bpf/maps.h"

/* Kernel functions that programs may call are numbered as helpers from here on. */
#define HELPER_FIRST_KFUNC 0x10000
#define HELPER_MAP_SUM_ELEM_COUNT HELPER_FIRST_KFUNC

/* Of one run, with what its helpers spend. */
#define PROGRAM_MOST_STEPS (8 << 20)
#define PROGRAM_MOST_CPU_MS 100

struct program;
struct execution;

/* What a program's instructions name. */
struct program_names {
	void *context;
	struct bpfmap *(*map)(void *context, int descriptor); /* NULL if it is none */
	uint64_t (*address)(void *context, uint32_t btf_id, int btf_descriptor); /* or 0 */
	uint32_t (*kfunc)(void *context, uint32_t btf_id); /* a helper's number, or 0 */
};

/*
 * Checks and copies the instructions, and holds their maps. Returns 0, or a negative errno with the
 * error set. A helper that we lack is no reason, since programs hold calls that are never reached.
 */
int program_load(const struct bpf_insn *instructions, size_t count,
		 const struct program_names *names, struct program **out);
void program_free(struct program *program);

/* Returns 0, or -1 with the error set, which ends the program. */
typedef int helper_function(struct execution *execution, const uint64_t arguments[5],
			    uint64_t *result);

/* What a program runs in. */
struct surroundings {
	void *host; /* for the functions below, and for helpers */
	/* NULL, with the error set, ends the program. */
	helper_function *(*helper)(uint32_t number);
	bool (*read_guest)(void *host, uint64_t address, void *to, size_t size);

	const void *context; /* the program's argument, which it may only read */
	size_t context_size;
	/* A part of the context that it must not read, and why. */
	size_t hidden_at, hidden_size;
	const char *hidden_because;
	uint32_t cpu;
};

/* Returns 0, or -1 with the error set if the program has done what it must not. */
int program_run(const struct program *program, const struct surroundings *surroundings,
		uint64_t *result);

/* For helpers. */
const struct surroundings *execution_surroundings(const struct execution *execution);
/* Is it a tagged pointer, valid or not? */
bool execution_owns(uint64_t address);
/* Counts work that takes as long as so many instructions. -1, with the error set, if it is too
 * much. */
int execution_spend(struct execution *execution, uint64_t steps);
/*
 * These give NULL, with the error set, for what the program has no right to. Only for the hidden
 * part of the context is it of ERROR_UNSUPPORTED.
 */
void *execution_memory(struct execution *execution, uint64_t address, size_t size, bool writes);
struct bpfmap *execution_map(struct execution *execution, uint64_t handle);

/* The helpers that need no guest: of maps, buffers, callbacks and strings. NULL for any other. */
helper_function *helper_of_maps(uint32_t number);
