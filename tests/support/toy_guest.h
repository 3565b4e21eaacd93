/*
 * Makes the toy kernel run, so that the real engine can trace it. No instruction is emulated: a
 * call follows the bytes of its site to an entry stub, and the steps are then interpreted as
 * proto/abi.h describes them. What a real kernel would crash or warn at fails the test at once.
 *
 * There are no threads, and time is made up. A program named test_engine_* is linked so that the
 * engine's clock is this one, and the guest runs whenever the engine sleeps or talks to its
 * machine. One guest exists at a time.
 */
#pragma once

#include "proto/abi.h"
#include "tests/support/toy_kernel.h"
#include "vmm/base/lock.h"

#define TOY_TICKS_PER_NS 2
#define TOY_FOR_EVER UINT64_MAX
#define TOY_NO_CALL SIZE_MAX
#define TOY_DEEPEST 32

/* Values of the preempt count. */
#define TOY_IN_SOFTIRQ 0x100
#define TOY_IN_HARDIRQ 0x10000

/* Every form of site. */
enum toy_flavour {
	TOY_X86_64,
	TOY_ARM64,
	TOY_ARM64_LITERALS,
	TOY_RISCV64,
	TOY_RISCV64_LITERALS,
	TOY_FLAVOURS,
};

/* What the guest's own ftrace has on a site. */
enum toy_tracer {
	TOY_UNTRACED,
	TOY_FUNCTION_TRACER,
	TOY_DIRECT_CALL,
	TOY_TRACERS,
};

/* One call, as the guest itself knows it. Its serial number is its place in `calls`. */
struct toy_call {
	enum toy_name function;
	enum toy_name body; /* the function that ran for it; TOY_NAMES if none did */
	size_t parent; /* TOY_NO_CALL at the bottom of a task or an interrupt */
	int32_t value, pid, tid;
	uint32_t preempt_count;
	gva_t caller, sp;
	uint64_t words[TOY_MOST_WORDS];
	unsigned int cpu, return_cpu;
	uint64_t entered_at, returned_at; /* on the guest's clock; no two are equal */
	int64_t result; /* as the caller got it */
};

/* A call that has not returned, or with TOY_NO_CALL the bottom of an interrupt. */
struct toy_frame {
	size_t call;
	gva_t sp; /* of its body */
	gva_t ops;
	struct exo_frame wrap;
	size_t wrap_size; /* 0 if it is not wrapped */
	uint64_t words[TOY_MOST_WORDS]; /* the argument registers, and the stack's words */
};

struct toy_stack {
	struct toy_frame frames[TOY_DEEPEST];
	size_t depth;
};

/* What the tracing has cost the guest, which shows the path that was taken. */
struct toy_costs {
	uint64_t counted, records, hypercalls, wraps, lost, given_up;
};

struct toy_patience {
	uint64_t heartbeat, since;
};

enum toy_page_state {
	TOY_PAGE_FREE,
	TOY_PAGE_DATA,
	TOY_PAGE_READ_ONLY,
	TOY_PAGE_CODE,
};

struct toy_heap {
	enum toy_page_state states[TOY_HEAP_PAGES];
	size_t used; /* pages */
};

struct toy_service {
	enum {
		TOY_SERVICE_ABSENT,
		TOY_SERVICE_QUEUED,
		TOY_SERVICE_POLLING,
		TOY_SERVICE_CALLING,
	} stage;
	uint64_t due; /* the end of that stage */
	struct exo_anchor asked; /* as it was when the call began */
};

struct toy_ftrace {
	enum {
		TOY_FTRACE_IDLE,
		TOY_FTRACE_LOCKED,
		TOY_FTRACE_ANNOUNCED,
		TOY_FTRACE_MODIFYING,
		TOY_FTRACE_REPORTED,
		TOY_FTRACE_UNLOCKING,
	} stage;
	bool bracketed;
	struct toy_patience patience;
	enum toy_tracer wanted[TOY_TRACEABLE], applied[TOY_TRACEABLE];
};

struct toy_loader {
	enum {
		TOY_MODULE_ABSENT,
		TOY_MODULE_WAITING, /* for the host, before its init */
		TOY_MODULE_LIVE,
	} stage;
	unsigned int place;
	bool announced;
	struct toy_patience patience;
};

struct toy_guest {
	enum toy_flavour flavour;
	struct toy *toy;
	struct toy_memory *memory;
	uint64_t random;
	uint64_t ns; /* its clock, which stands while it does */
	VECTOR(struct toy_call) calls;
	struct toy_costs costs;

	/* For tests to set. The three times are on the host's clock. */
	uint64_t hung_until; /* it runs, but gets nothing done */
	uint64_t held_until; /* its owner has stopped it */
	uint64_t debugged_until; /* it cannot be paused */
	uint64_t most_delay; /* of the service, which is late now and then */
	bool pins_tasks; /* toy_work() then moves none to another CPU */
	uint32_t preempt_count;
	size_t frame_size; /* of the functions that are entered from now on */
	void (*meanwhile)(struct toy_guest *guest); /* called whenever it has had a moment */
	void (*wait_for_host)(void *context); /* called while a ring is full */
	void *context;
	bool never_asks; /* no call makes a hypercall, so they go on while the host has its lock */

	/* The rest is its own. */
	enum {
		TOY_BOOTING,
		TOY_AT_GATE,
		TOY_RUNNING,
		TOY_LEAVING, /* it has told the host, and waits */
	} life;
	bool paused, ticking;
	const struct machine_doorbell *doorbell;
	const struct lock *host_lock; /* NULL without a host */
	unsigned int task, cpu;
	struct toy_stack stacks[TOY_TASKS];
	struct {
		bool wanted;
		size_t size;
	} stalls[TOY_CPUS];
	struct toy_heap heap;
	struct toy_service service;
	struct toy_ftrace ftrace;
	struct toy_loader loader;
	/* Its text, as it would be if nobody else wrote there. */
	uint8_t own_text[TOY_FUNCTIONS + 1][TOY_FUNCTION_SIZE], own_module[TOY_PAGE];
};

/* toy_guest.c */

/* It has booted, and its module is not loaded. */
struct toy_guest *toy_guest_create(enum toy_flavour flavour, uint64_t seed);
void toy_guest_destroy(struct toy_guest *guest);

/* The host's clock goes on, and unless it is stopped so does the guest, by one stage of each job.
 */
void toy_pass(struct toy_guest *guest, uint64_t ns);

/* The same, with as many stages as fit. */
void toy_run_alone(struct toy_guest *guest, uint64_t ns);

bool toy_is_held(const struct toy_guest *guest);

/* Is it in the middle of an ftrace update or of loading the module? */
bool toy_is_busy(const struct toy_guest *guest);

/* No call, detour or probe leads to the tracer. */
void toy_assert_untouched(struct toy_guest *guest);

/* Would a task that is still inside a traced call wait for the host when it returns? */
bool toy_expects_host(struct toy_guest *guest);

/* toy_calls.c. Each entry and return takes a microsecond, and lets nothing else happen. */

/* Later calls are made by that task, from 1 on, and on that CPU. */
void toy_switch(struct toy_guest *guest, unsigned int task, unsigned int cpu);

/* These return the call's serial number. The tracepoint is only ever called whole. */
size_t toy_enter(struct toy_guest *guest, enum toy_name function, int32_t value);
size_t toy_call(struct toy_guest *guest, enum toy_name function, int32_t value, int64_t result);

/* The innermost function jumps to this one. Both must then return, with nothing in between. */
size_t toy_tail_call(struct toy_guest *guest, enum toy_name function, int32_t value);
void toy_return(struct toy_guest *guest, int64_t result);

/* Leaves the preempt count alone. They nest, and are ended with toy_resume(). */
void toy_interrupt(struct toy_guest *guest, bool on_interrupt_stack);
void toy_resume(struct toy_guest *guest);

/* toy_records.c */

/* The CPU loses its host thread in the middle of its next record, until toy_finish_record(). */
void toy_stall_in_record(struct toy_guest *guest, unsigned int cpu);
void toy_finish_record(struct toy_guest *guest, unsigned int cpu);

/* As a stray write would: the present CPU's ring gets a record of no site. */
void toy_record_nonsense(struct toy_guest *guest);

/* toy_ftrace.c. Returns false, having done nothing, while another update is under way. */
bool toy_begin_update(struct toy_guest *guest, const enum toy_tracer wanted[TOY_TRACEABLE]);

/* toy_module.c. Likewise if they cannot be done just now. The init calls toy_probe(). */
bool toy_load_module(struct toy_guest *guest, unsigned int place);
bool toy_unload_module(struct toy_guest *guest);

/* toy_memory.c */

/* Below `limit`, from the guest's seed. */
uint64_t toy_random(struct toy_guest *guest, uint64_t limit);

/* Is it not in the module, or is that loaded? */
bool toy_has(const struct toy_guest *guest, enum toy_name function);
gva_t toy_address(const struct toy_guest *guest, enum toy_name function);
