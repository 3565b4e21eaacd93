/* One call of a traced function, as expressions, handlers and outputs see it. */
#pragma once

#include "vmm/linux/prototype.h"
#include "vmm/linux/tasks.h"

/* Each has a row in sources.c. */
enum source_kind {
	SOURCE_FUNCTION,
	SOURCE_EVENT,
	SOURCE_TRACEPOINT,
	SOURCE_SYSCALL,
	SOURCE_SAMPLER,
	SOURCE_INSTRUCTION,
	SOURCE_WATCH,
	SOURCE_COUNT,
};

#define TRACEPOINT_PREFIX "tp:"

/* What a site of any source traces. It lasts as long as the kernel, even after its module has gone.
 */
struct function {
	const char *name; /* as vfs_read, sched:sched_switch, tp:sched_switch, openat or
			     profile:hz:99 */
	const char *module; /* NULL in the core kernel */
	gva_t address;
	const struct prototype *prototype; /* never NULL in a call */
	uint32_t index; /* small and unique within one kernel, for tables */
	uint8_t source; /* enum source_kind */
	bool is_instant; /* its calls have no body to skip and no return */
};

/* Are its arguments meant for users, as those of an event and of a system call are? */
static inline bool function_has_fields(const struct function *function)
{
	return function->source == SOURCE_EVENT || function->source == SOURCE_SYSCALL;
}

/* Is it hit by an exception that the guest's kernel takes? */
static inline bool function_is_trap(const struct function *function)
{
	return function->source == SOURCE_INSTRUCTION || function->source == SOURCE_WATCH;
}

/* Is its stack in each call's payload, so that no vCPU need wait for it? */
static inline bool function_has_stack(const struct function *function)
{
	return function->source == SOURCE_SAMPLER || function_is_trap(function);
}

/* For messages about one that `is_instant`. */
static inline const char *function_noun(const struct function *function)
{
	if (function_is_trap(function))
		return function->source == SOURCE_WATCH ? "a watchpoint" : "an instruction";
	return function->source == SOURCE_SAMPLER ? "a sample" : "a tracepoint";
}

#define CALL_COPIED_ARGUMENTS 1
#define CALL_COPIED_RESULT 2

/*
 * An event's record, which holds all of its format's `size`. A sample's stack, as struct
 * stack_frame. Or, in a list, a system call's strings: see value_pack_text().
 */
struct payload {
	uint64_t size;
	char bytes[];
};

struct call {
	const struct function *function;
	uint64_t ts; /* of this entry or return: nanoseconds on the guest's monotonic clock */
	uint32_t cpu;
	int32_t pid;
	int32_t tid;
	enum context context;
	uint8_t preempt_depth;
	bool returned; /* `ret` and `duration` are there */
	bool renamed; /* a return: `comm` is not the entry's, but the task's name now */
	uint8_t copied; /* CALL_COPIED_*: what was passed by reference lies in its spare words */
	int32_t former_tid; /* exec() has changed `tid` inside an open call that began with this */
	_Alignas(uint64_t) char comm[TASK_COMM_SIZE]; /* raw guest bytes, perhaps without a NUL */
	gva_t caller; /* the return address */
	gva_t sp;
	gva_t task; /* `current`; 0 unless the vCPU is waiting for us, or with `copies` */
	uint64_t ret;
	uint64_t ret_high; /* the second result register, if the result takes two */
	uint64_t duration;
	const struct payload *payload; /* or NULL. Whoever keeps the call has to copy it. */
	struct copies *copies; /* if not NULL, these stand for all guest memory */
	uint64_t words[PROTOTYPE_MAX_WORDS];
};

/* With the size before its bytes. */
static inline size_t payload_extent(const struct payload *payload)
{
	return payload ? sizeof(*payload) + payload->size : 0;
}

/* Of a task that has `tid` now, and is inside this call. */
static inline int32_t call_former_tid(const struct call *open, int32_t tid)
{
	return open->tid == tid ? open->former_tid : open->tid;
}

/* When the task was seen to have `comm`. */
static inline uint64_t call_named_at(const struct call *call)
{
	return call->returned && !call->renamed ? call->ts - MIN(call->duration, call->ts) :
						  call->ts;
}
