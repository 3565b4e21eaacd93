/* One call of a traced function, as expressions, handlers and outputs see it. */
#pragma once

#include "vmm/linux/prototype.h"
#include "vmm/linux/tasks.h"

/* Each has a row in sources.c. */
enum source_kind {
	SOURCE_FUNCTION,
	SOURCE_TRACEPOINT,
	SOURCE_COUNT,
};

#define TRACEPOINT_PREFIX "tp:"

/* A function or a tracepoint. It lasts as long as the kernel, even after its module has gone. */
struct function {
	const char *name; /* a tracepoint's begins with TRACEPOINT_PREFIX */
	const char *module; /* NULL in the core kernel */
	gva_t address;
	const struct prototype *prototype; /* never NULL in a call */
	uint32_t index; /* small and unique within one kernel, for tables */
	uint8_t source; /* enum source_kind */
	bool is_instant; /* its calls have no body to skip and no return */
};

#define CALL_COPIED_ARGUMENTS 1
#define CALL_COPIED_RESULT 2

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
	gva_t task; /* `current`; 0 unless the vCPU is waiting for us */
	uint64_t ret;
	uint64_t ret_high; /* the second result register, if the result takes two */
	uint64_t duration;
	uint64_t words[PROTOTYPE_MAX_WORDS];
};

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
