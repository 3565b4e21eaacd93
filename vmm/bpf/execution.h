/* One run of a program: the memory that it may reach, and the time that it may take. */
#pragma once

#include "vmm/bpf/instructions.h"

#define FRAME_SIZE 512

struct window {
	uint8_t *bytes; /* NULL while it is closed */
	uint32_t size;
	bool is_writable;
};

struct execution {
	const struct program *program;
	const struct surroundings *surroundings;
	struct window windows[WINDOW_COUNT];
	struct outlet *reserved_in[MOST_RESERVATIONS];
	unsigned int depth; /* frames in use */
	unsigned int cleared_frames;
	bool has_named_instruction; /* in the error */

	int64_t steps_to_check; /* until the limits are looked at again */
	uint64_t steps;
	uint64_t cpu_deadline_ns;

	_Alignas(uint64_t) uint8_t frames[MOST_FRAMES][FRAME_SIZE];
};

void execution_begin(struct execution *execution, const struct program *program,
		     const struct surroundings *surroundings);
/* Discards what is still reserved. */
void execution_end(struct execution *execution);

/* For when `steps_to_check` has fallen below 0. */
int execution_check_limits(struct execution *execution);

/* The new frame's top; or 0, with the error set. */
uint64_t execution_enter_frame(struct execution *execution);
void execution_leave_frame(struct execution *execution);

/* As execution_memory(), without spending steps. `size` is not 0. */
void *execution_reach(struct execution *execution, uint64_t address, size_t size, bool writes);

/* A pointer to one of the values of a map, whose handle is valid. */
uint64_t execution_value_pointer(const struct execution *execution, uint64_t handle, size_t value);

/* Lets the callbacks of the present frame read a key, until it is called with NULL. */
uint64_t execution_lend_key(struct execution *execution, const void *key, size_t size);

/* `pointer` is 0 if the ring buffer has no room. */
int execution_reserve(struct execution *execution, struct outlet *ring, uint64_t size,
		      uint64_t *pointer);
int execution_commit(struct execution *execution, uint64_t pointer, bool discards);

/* Runs the function that a pointer names, in a new frame. This one is the interpreter's. */
int interpreter_call(struct execution *execution, uint64_t function, const uint64_t arguments[5],
		     uint64_t *result);
