/*
 * What the host and its code inside the guest share. Included by C on both sides and by assembly.
 *
 * A patched site leads to an entry stub, which finds the site's ops. The ops name a step. A step is
 * a piece of trampoline with its constants and its successors, so the host compiles a site's
 * tracers to a small graph of steps and switches the site over with one store. Steps never change
 * and are never freed: a task may be preempted in one, or asleep beneath one, for any length of
 * time.
 *
 * All addresses are guest-virtual. A later vmm with other guest code undoes an earlier one's work
 * and brings its own memory. For that it reads the anchor, the resident header up to its stubs, the
 * ops, and `heartbeat`, `chunks` and the place of `steps` in struct exo_shared: a change to those
 * layouts needs a new EXO_ABI.
 */
#pragma once

#include "proto/doorbell.h"

#define EXO_ABI 1
#define EXO_MAGIC 0x65636172746f7865 /* "exotrace" */

/* Entry points of the resident code, which lies in spare bytes of the kernel's own text. */
#define EXO_STUB_GATE 0
#define EXO_STUB_TICK 1
#define EXO_STUB_UPDATE 2
#define EXO_STUB_LOOKUP 3 /* finds the ops in the hash table */
#define EXO_STUB_LITERAL 4 /* finds them in the literal before the function */
#define EXO_STUB_TRACEPOINT 5 /* gets them as the probe's data */
#define EXO_STUB_RETURN 6 /* x86-64: a copy of EXO_CODE_HOOK inside the kernel's text */
#define EXO_STUB_COUNT 7

#define EXO_RESIDENT_TABLE 8
#define EXO_RESIDENT_STUBS 56
#define EXO_RESIDENT_TABLE_MASK 96
#define EXO_RESIDENT_SIZE 128

/* Entry points of the runtime, which lies in memory from the guest's allocator. */
#define EXO_CODE_RESUME 0 /* go on with the function's body */
#define EXO_CODE_CHAIN 1 /* go on with the guest's own tracer */
#define EXO_CODE_REDIRECT 2 /* go to ops.redirect in place of the body */
#define EXO_CODE_COUNT_RESUME 3
#define EXO_CODE_COUNT 4 /* the counter at offset `low` */
#define EXO_CODE_WRAP 5 /* to `next` with a frame that returns to `low`, or to `other` without */
#define EXO_CODE_WRAP_SAVING 6 /* the same, keeping the arguments and the time in the frame */
#define EXO_CODE_ELAPSED 7 /* at a return: puts the duration in EXO_WORD_ELAPSED */
#define EXO_CODE_FINISH 8 /* at a return: go back to the caller */
#define EXO_CODE_ACTION 9 /* run the step's action, in C */
#define EXO_CODE_RETURN_FINISH 10 /* record a return, and finish */
#define EXO_CODE_TEST_PID 11 /* a test goes to `next` if it passes, else to `other` */
#define EXO_CODE_TEST_TID 12
#define EXO_CODE_TEST_CPU 13
#define EXO_CODE_TEST_TREE 14 /* may this task be inside a call whose tree is traced? */
#define EXO_CODE_HOOK 15 /* not a step: where a wrapped function returns to */
#define EXO_CODE_GUEST_FUNC 16 /* not a step: ftrace_ops.func of our ops */
#define EXO_CODE_BRACKET 17 /* the next three are C functions */
#define EXO_CODE_SAMPLE_CLOCK 18
#define EXO_CODE_CALIBRATE 19
#define EXO_CODE_TEST_WORD 20 /* + the argument register */
#define EXO_CODE_ENTRY_RESUME 28 /* + the number of words: record an entry, and resume */
#define EXO_CODE_CALL_RESUME 37 /* the same behind a wrap */
/* Tests that count the call and resume if they fail. The first two pass if the id is `low`. */
#define EXO_CODE_ONLY_PID 46
#define EXO_CODE_ONLY_TID 47
#define EXO_CODE_ONLY_WORD 48 /* + the argument register */
#define EXO_CODE_SET_PROBE 56 /* C functions of (ops, on), which may be called again and again */
#define EXO_CODE_SET_SAMPLER 57
/*
 * Wraps for a function that may have any number of arguments on the stack. These lie in its
 * caller's frame, so all of that is copied. `mask` is all ones if frame pointers mean nothing.
 */
#define EXO_CODE_WIDE_WRAP 58
#define EXO_CODE_WIDE_WRAP_SAVING 59
#define EXO_CODE_SET_KPROBE 60 /* as EXO_CODE_SET_PROBE; these return an index, or an error */
#define EXO_CODE_SET_WATCH 61
#define EXO_CODE_TEST_IN_TASK 62 /* of the word at offset `action` in the running task */
#define EXO_CODE_ONLY_IN_TASK 63
#define EXO_CODE_TOTAL 64

/* A wide wrap copies at most the runtime's `stack_span` >> this: 2 KiB of a stack of 16. */
#define EXO_COPY_SHIFT 2

#define EXO_RUNTIME_CPUS 0
#define EXO_RUNTIME_TREE 8
#define EXO_RUNTIME_HOOK 16
#define EXO_RUNTIME_FIELDS 24 /* + 8 * EXO_FIELD_* */
#define EXO_RUNTIME_STACK_SPAN 80
#define EXO_RUNTIME_CODE 264
#define EXO_RUNTIME_SIZE 664

/* Where the running task's context is. A fixup puts one of these into an instruction. */
#define EXO_FIELD_CURRENT 0
#define EXO_FIELD_CPU 1
#define EXO_FIELD_PREEMPT 2
#define EXO_FIELD_TID 3
#define EXO_FIELD_PID 4
#define EXO_FIELD_COMM 5
#define EXO_FIELD_STACK 6
#define EXO_FIELD_COUNT 7

/* x86-64: these fixups are at the start of an instruction, and choose its guard against Spectre. */
#define EXO_FIXUP_RETURN 0x100
#define EXO_FIXUP_DISPATCH 0x101

/* At a return, steps find the result in argument register 0 and the duration in this one. */
#define EXO_WORD_ELAPSED 3
#define EXO_MAX_WORDS 16
#define EXO_MAX_PROBE_WORDS 13 /* a tracepoint's twelve arguments at most, and its probe's data */

#define EXO_STEP_CODE 0
#define EXO_STEP_NEXT 8
#define EXO_STEP_OTHER 16
#define EXO_STEP_LOW 24
#define EXO_STEP_MASK 32
#define EXO_STEP_SPAN 40
#define EXO_STEP_ACTION 48
#define EXO_MAX_STEPS 4096

#define EXO_ACTION_RECORD 0 /* of kind `low`. If a CALL is lost, its frame returns to `other`. */
#define EXO_ACTION_HYPERCALL 1 /* likewise; `mask`, if set, serves EXO_ANSWER_ASK_AT_RETURN */
#define EXO_ACTION_TREE 2 /* adds `low` to this task's tree count */
#define EXO_ACTION_MODULE 3 /* a module is about to run its init; or else `low` happens */
#define EXO_ACTION_LEAVING 4 /* the kernel is about to make way for another */
#define EXO_ACTION_BOARD 5 /* to the rider's steps, with its arguments; without one, to `next` */
#define EXO_ACTION_ALIGHT 6 /* back to the carrier: to `other` if it is redirected, else `next` */
#define EXO_ACTION_FORMAT 7 /* runs `next`, which records, with the trace event as its payload */
#define EXO_ACTION_FORMATTED 8 /* the kernel has filled in a trace event, perhaps for us */
#define EXO_ACTION_SAMPLE 9 /* runs `next` with a sample's words, and its stack if `low` is set */
#define EXO_ACTION_STEPPED 10 /* arm64: the kernel has stepped over an access, perhaps for us */
/*
 * Stands in for the hypercall `next`, if it can: records the call with copies of what the fetches
 * from `other` on read, and with its stack if `low` is set.
 */
#define EXO_ACTION_COPY 11
#define EXO_ACTION_TEST 12 /* of what the last of its `fetches` reads */
#define EXO_ACTION_SPARE_OURS 13 /* to `other` inside a kernel function that we have called */
#define EXO_ACTION_COPY_STRING 14 /* as COPY, of only the string that an argument points to */

/* What a fetch adds its offset to, unless it is an argument register. */
#define EXO_FROM_NOTHING 8
#define EXO_FROM_TASK 9
#define EXO_FROM_FETCH 10 /* + the index of an earlier one, which has read a pointer */
#define EXO_MAX_FETCHES 12

#define EXO_FETCH_BYTES 0
#define EXO_FETCH_STRING 1
#define EXO_FETCH_OWN 2 /* bytes that are sure to be there, since they are the running task's */

/*
 * The payload of EXO_ACTION_COPY, in words: the task and that step, and then for each copy its
 * address, its size in bytes, and those. One without a size lies behind NULL or an ERR_PTR().
 */
#define EXO_COPIES_TASK 0
#define EXO_COPIES_STEP 1
#define EXO_COPIES_FIRST 2
#define EXO_COPIES_WORDS 112
#define EXO_COPY_HEAD_WORDS 2
#define EXO_COPY_OF_STACK 1 /* in place of an address: the words are return addresses */
#define EXO_RAM_RANGES 4

/* What the ops of a site without a literal may have in its place. */
#define EXO_SITE_SYSCALL 1
#define EXO_SITE_EVENT 2
#define EXO_SITE_SAMPLER 3
#define EXO_SITE_KPROBE 4
#define EXO_SITE_WATCH 5

#define EXO_SYSCALL_WORDS 6
#define EXO_MAX_SAMPLERS 4
#define EXO_MAX_KPROBES 256
#define EXO_MAX_WATCHES 4
#define EXO_MAX_PAYLOAD 8192
#define EXO_NEAR_PAYLOAD 256
#define EXO_MAX_EVENT_CALL 256 /* bytes in the kernel's struct trace_event_call */
#define EXO_MAX_FRAMES 120

/* The argument words of an event and of a sample. */
#define EXO_EVENT_ADDRESS 0
#define EXO_EVENT_SIZE 1
#define EXO_EVENT_WORDS 2
#define EXO_SAMPLE_PC 0
#define EXO_SAMPLE_LINK 1
#define EXO_SAMPLE_IN_KERNEL 2
#define EXO_SAMPLE_SIZE 3 /* of the payload, which is the addresses of its stack */
#define EXO_SAMPLE_WORDS 4
/* A kprobe or a watchpoint makes a sample, with this and its registers from the first step on. */
#define EXO_TRAP_VALUE EXO_SAMPLE_IN_KERNEL
#define EXO_SAMPLE_FRAMES 4 /* only in a question: where its payload is, and its registers */
#define EXO_SAMPLE_REGISTERS 5

#define EXO_OPS_RESUME 8
#define EXO_OPS_STEP 16
#define EXO_OPS_COUNTERS 24
#define EXO_OPS_TAG 32
#define EXO_OPS_STACK_WORDS 36
#define EXO_OPS_CHAIN 40
#define EXO_OPS_CHAIN_JUMP 48
#define EXO_OPS_GUEST_OPS 56
#define EXO_OPS_REDIRECT 64

/* Ops come in chunks. Behind a chunk's ops lie their counters, CPU by CPU. */
#define EXO_CHUNK_OPS 1024
#define EXO_MAX_CHUNKS 192
#define EXO_COUNTERS_SHIFT 15

/* The hash table has slots of two words, the return address into the function and the ops. */
#define EXO_TABLE_OVERFLOW 0x10000 /* probing runs on past the mask, never round to the start */
#define EXO_TABLE_REMOVED 1
/*
 * An entry stub loads the mask and then the table. If the table grows in between, the old mask is
 * within bounds but may miss, so a miss is looked up again.
 */
#define EXO_LOOKUP_TRIES 2

/* Tree counts are 32 bits each, found by these bits of the task's address. */
#define EXO_TREE_SHIFT 8
#define EXO_TREE_MASK 0x3ffc

#define EXO_CPU_HEAD 0
#define EXO_CPU_ROOM 8
#define EXO_CPU_BUSY 16
#define EXO_CPU_INTERRUPT_STACK 24
#define EXO_CPU_IDS 32
#define EXO_CPU_COMM 40
#define EXO_CPU_PREEMPT 48
#define EXO_CPU_HOOK 56
#define EXO_CPU_SHIFT 10

/* Every busy state has bit 0. */
#define EXO_BUSY_WRITING 1 /* a record with its time already taken may follow */
#define EXO_BUSY_WAITING 3 /* for room; the time will be taken afterwards */
#define EXO_BUSY_CALLING 5 /* a kernel function, for ourselves */

/* A record's tag is site << 8 | words << 3 | kind. */
#define EXO_KIND_ENTRY 0 /* no return will follow */
#define EXO_KIND_CALL 1
#define EXO_KIND_RETURN 2 /* short: ends after `value`, the result */
#define EXO_KIND_WHOLE 3 /* made at the return; EXO_OUTCOME_* follow the words */
#define EXO_KIND_CLOCK 4 /* short: `value` is the guest's monotonic clock */
#define EXO_KIND_WRAP 5 /* only a tag: go on at the start of the ring */
#define EXO_KIND_WIDE_RETURN 6 /* `value` and the first word are the two result registers */
#define EXO_KIND_PIECE 7 /* a struct exo_piece of the payload of this CPU's next entry */

#define EXO_OUTCOME_RESULT 0
#define EXO_OUTCOME_ENTRY_TIME 1
#define EXO_OUTCOME_SECOND_RESULT 2
#define EXO_OUTCOME_WORDS 3

#define EXO_RECORD_PREEMPT 4
#define EXO_RECORD_TIME 8
#define EXO_RECORD_IDS 16
#define EXO_RECORD_SP 24
#define EXO_RECORD_VALUE 32
#define EXO_RECORD_SHORT 40
#define EXO_RECORD_COMM 40
#define EXO_RECORD_WORDS 56
#define EXO_RECORD_MAX 208
#define EXO_PIECE_WORDS 16

/* A wrap's frame, by distance below the caller's stack pointer. */
#define EXO_FRAME_CALLER 8
#define EXO_FRAME_FP 16
#define EXO_FRAME_OPS 24
#define EXO_FRAME_STEP 32
#define EXO_FRAME_PLAIN 32
#define EXO_FRAME_TIME 48
#define EXO_FRAME_SAVING 112

/* The live registers, as an action sees them. */
#define EXO_LIVE_EXTRA 64
#define EXO_LIVE_CALLER 72
#define EXO_LIVE_RESUME 80
#define EXO_LIVE_FP 88
#define EXO_LIVE_OPS 96
#define EXO_LIVE_SP 104
#define EXO_LIVE_SIZE 112

#ifndef __ASSEMBLER__
#include <stddef.h>
#include <stdint.h>

#define EXO_AT(type, member, offset) _Static_assert(offsetof(struct type, member) == (offset), "")

struct exo_resident {
	uint64_t magic;
	uint64_t table;
	uint64_t anchor;
	/* Kernel functions: */
	uint64_t gate_target;
	uint64_t tick_target;
	uint64_t execute_in_process_context;
	uint64_t msleep;
	/* Offsets: */
	uint32_t stubs[EXO_STUB_COUNT];
	uint32_t fixups; /* the code ends here */
	uint32_t fixups_end;

	uint64_t table_mask; /* of an entry's offset in bytes */
	uint64_t init_work; /* __init_work(), where the kernel tracks its work items */
	uint64_t current; /* as EXO_FIELD_CURRENT */
	uint64_t first_task;
};
_Static_assert(sizeof(struct exo_resident) == EXO_RESIDENT_SIZE, "");
EXO_AT(exo_resident, table_mask, EXO_RESIDENT_TABLE_MASK);
EXO_AT(exo_resident, table, EXO_RESIDENT_TABLE);
EXO_AT(exo_resident, stubs, EXO_RESIDENT_STUBS);

/* One call instruction of the kernel that we have turned to an entry stub. */
struct exo_detour {
	uint64_t address; /* 0: none */
	uint8_t original[8];
};

enum exo_detour_kind {
	EXO_DETOUR_GATE,
	EXO_DETOUR_TICK,
	EXO_DETOUR_UPDATE,
	EXO_DETOUR_COUNT,
};

enum exo_memory {
	EXO_MEMORY_SHARED,
	EXO_MEMORY_CODE,
	EXO_MEMORY_CPUS,
	EXO_MEMORY_TABLE, /* the first one; the resident header names the one in use */
	EXO_MEMORY_RINGS,
	EXO_MEMORY_SPARE, /* in use by nothing: a replacement to be, or rings that were replaced */
	EXO_MEMORY_VENEER,
	EXO_MEMORY_COUNT,
};

/*
 * The only writable memory that we have before the guest has given us any: the far end of the
 * first idle task's stack. All else is found from here, by the next vmm too.
 */
#define EXO_ANCHOR_OFFSET 64

struct exo_anchor {
	uint64_t magic;
	uint32_t abi;
	uint32_t build; /* a checksum of the guest code */
	uint64_t cookie; /* differs with every boot and every vmm */
	uint64_t resident;
	uint64_t bracket; /* 0 until the runtime is complete */
	uint64_t ring_size;
	uint64_t memory[EXO_MEMORY_COUNT];
	struct exo_detour detours[EXO_DETOUR_COUNT];

	/* The service, which calls kernel functions for the host where it may sleep. */
	uint32_t open; /* more calls may come */
	uint32_t serving;
	uint32_t request;
	uint32_t reply;
	uint64_t function;
	uint64_t arguments[4];
	uint64_t keep_at; /* a second home for the result, so that none leaks if the host dies */
	uint64_t result;
	uint64_t work[24]; /* the kernel's struct execute_work */
};

struct exo_fixup {
	uint32_t offset; /* of the instruction; on x86-64, of its end */
	uint16_t field;
	uint16_t addend;
};

/* x86-64: where the kernel's ORC tables are, which tell the size of a frame. All 0 without them. */
struct exo_orc {
	uint64_t addresses;
	uint64_t rules;
	uint64_t modules; /* the head of their list, or 0 */
	uint64_t stand_ins[2]; /* what the guest's own tracers put in place of a return address */
	uint32_t count;
	uint32_t from_sp, from_fp; /* the numbers by which a rule names these registers */
	/* Offsets from a module's node in that list: */
	int32_t module_addresses, module_rules, module_count;
	int32_t module_text[2], module_text_size[2]; /* the second is its init text */
	uint32_t from_callers_sp;
	uint32_t call_kind; /* the upper byte of a rule for a plain call */
};

struct exo_range {
	uint64_t start;
	uint64_t size;
};

/* For EXO_ACTION_COPY and EXO_ACTION_TEST. */
struct exo_reader_kit {
	/* The kernel's functions that fail where others would fault. For bytes, and for a string:
	 */
	uint64_t read_kernel[2];
	uint64_t read_user[2];
	struct exo_range ram[EXO_RAM_RANGES]; /* kernel addresses at which no device can lie */
	struct exo_range entry_code; /* a frame there may be an exception's */
	uint64_t saved_size; /* of the user's registers, at the top of a task's stack */
	uint64_t task_memory, faults_disabled; /* offsets in task_struct */
};

struct exo_runtime {
	uint64_t cpus;
	uint64_t tree;
	uint64_t hook;
	uint64_t fields[EXO_FIELD_COUNT];
	uint64_t stack_span; /* half a stack: only calls in the upper half are wrapped */
	uint64_t shared;
	uint64_t doorbell; /* EXO_DOORBELL_* */
	uint64_t doorbell_page;
	uint64_t ops_stride;
	/* Kernel functions: */
	uint64_t clock;
	uint64_t msleep;
	uint64_t update;
	uint64_t ftrace_location;
	uint64_t poke_text;
	uint64_t poke_literal;
	uint64_t poke_finish;
	struct exo_orc orc;
	/* Offsets: */
	uint32_t code[EXO_CODE_TOTAL];
	uint32_t fixups;
	uint32_t fixups_end;

	struct exo_reader_kit readers;
};
_Static_assert(sizeof(struct exo_runtime) == EXO_RUNTIME_SIZE, "");
EXO_AT(exo_runtime, cpus, EXO_RUNTIME_CPUS);
EXO_AT(exo_runtime, tree, EXO_RUNTIME_TREE);
EXO_AT(exo_runtime, hook, EXO_RUNTIME_HOOK);
EXO_AT(exo_runtime, fields, EXO_RUNTIME_FIELDS);
EXO_AT(exo_runtime, stack_span, EXO_RUNTIME_STACK_SPAN);
EXO_AT(exo_runtime, code, EXO_RUNTIME_CODE);

/* A test passes if ((value - low) & mask) <= span. */
struct exo_step {
	uint64_t code;
	uint64_t next;
	uint64_t other;
	uint64_t low;
	uint64_t mask;
	uint64_t span;
	uint64_t action;
	uint64_t fetches;
};
EXO_AT(exo_step, next, EXO_STEP_NEXT);
EXO_AT(exo_step, other, EXO_STEP_OTHER);
EXO_AT(exo_step, low, EXO_STEP_LOW);
EXO_AT(exo_step, mask, EXO_STEP_MASK);
EXO_AT(exo_step, span, EXO_STEP_SPAN);
EXO_AT(exo_step, action, EXO_STEP_ACTION);

/* One read of memory. It is kept among the steps, and never run as one. */
struct exo_fetch {
	uint64_t code;
	uint64_t next; /* or 0 */
	uint64_t doubt; /* in the first of a test: the step to take if any cannot be read */
	uint64_t offset;
	uint64_t size; /* of a string: at most, with its NUL */
	uint64_t from;
	uint64_t kind; /* EXO_FETCH_* */
	uint64_t may_be_users;
};
_Static_assert(sizeof(struct exo_fetch) == sizeof(struct exo_step), "");

/*
 * Where a site has a literal, the kernel takes this for a struct ftrace_ops with a direct call.
 *
 * A system call has no callsite of its own. It is a rider, and the function that the kernel enters
 * for it is its carrier: the last of the carrier's steps boards the rider's.
 */
struct exo_ops {
	uint64_t func;
	uint64_t resume; /* the address behind the site; for a tracepoint, its probe */
	uint64_t step;
	uint64_t counters; /* those of CPU 0 */
	uint32_t tag;
	uint8_t stack_words;
	uint8_t partner_high; /* the slot of a carrier's rider or of a rider's carrier; or 0 */
	uint16_t partner_low;
	union {
		uint64_t chain; /* what the guest had the site call */
		uint64_t formatter; /* the probe that fills in an event for perf */
		uint64_t word_mask; /* of a system call's arguments */
		uint64_t period; /* of a sampler, in nanoseconds */
		uint64_t module; /* the struct module that a watched word is part of, or 0 */
	};
	union {
		uint64_t chain_jump; /* or jump to */
		uint64_t event_call; /* the kernel's struct trace_event_call */
		uint64_t target; /* the address of a kprobe or a watchpoint */
	};
	union {
		uint64_t guest_ops; /* what the literal held */
		uint64_t setter; /* with `is_probe`: 0, or the EXO_CODE_SET_* that takes it out */
	};
	uint64_t redirect;

	/* The journal. It is written before the text, and only counts where the text agrees. */
	uint64_t address; /* of the site or the tracepoint; 0 if never used */
	union {
		uint64_t literal;
		uint64_t kind; /* EXO_SITE_* */
	};
	union {
		uint8_t original[8];
		uint8_t places[8]; /* of a system call's arguments, as words of struct pt_regs */
		uint8_t in_module; /* the tracepoint is a module's */
		struct {
			uint8_t watched_size;
			uint8_t watches_reads;
		};
	};
	union {
		uint8_t patched[8];
		struct {
			uint16_t fixed_size; /* of an event's records */
			uint16_t
				last_location; /* where the last located field is described; or 0 */
			uint16_t location_base; /* what its offset counts from */
			uint16_t probe_words; /* how many arguments its probes get */
		};
	};
	uint32_t size; /* of the patch; 0 for none */
	uint32_t is_probe; /* it may be registered with the kernel */
};
EXO_AT(exo_ops, resume, EXO_OPS_RESUME);
EXO_AT(exo_ops, step, EXO_OPS_STEP);
EXO_AT(exo_ops, counters, EXO_OPS_COUNTERS);
EXO_AT(exo_ops, tag, EXO_OPS_TAG);
EXO_AT(exo_ops, stack_words, EXO_OPS_STACK_WORDS);
EXO_AT(exo_ops, chain, EXO_OPS_CHAIN);
EXO_AT(exo_ops, chain_jump, EXO_OPS_CHAIN_JUMP);
EXO_AT(exo_ops, guest_ops, EXO_OPS_GUEST_OPS);
EXO_AT(exo_ops, redirect, EXO_OPS_REDIRECT);

static inline uint32_t exo_partner(const struct exo_ops *ops)
{
	return (uint32_t)ops->partner_high << 16 | ops->partner_low;
}

/* Per site and CPU: what made no record, and the time that the host has cost. */
struct exo_counters {
	uint64_t skipped; /* only counted, or rejected by a test */
	uint64_t skipped_returns; /* rejected by a test of its outcome */
	uint64_t lost;
	uint32_t lost_returns; /* each had its entry delivered, so few can come between two looks */
	uint32_t waited; /* for the host, in counter ticks >> EXO_WAITED_SHIFT */
};
#define EXO_WAITED_SHIFT 4
_Static_assert(sizeof(struct exo_counters) * EXO_CHUNK_OPS == 1 << EXO_COUNTERS_SHIFT, "");

struct exo_record {
	uint32_t tag;
	uint32_t preempt_count;
	uint64_t time; /* the CPU's counter */
	int32_t tid;
	int32_t pid;
	uint64_t sp; /* as the caller will see it after the return */
	uint64_t value; /* the caller, unless the kind says otherwise */
	uint64_t comm[2];
	uint64_t words[EXO_MAX_WORDS + EXO_OUTCOME_WORDS];
};
EXO_AT(exo_record, preempt_count, EXO_RECORD_PREEMPT);
EXO_AT(exo_record, time, EXO_RECORD_TIME);
EXO_AT(exo_record, tid, EXO_RECORD_IDS);
EXO_AT(exo_record, sp, EXO_RECORD_SP);
EXO_AT(exo_record, value, EXO_RECORD_VALUE);
EXO_AT(exo_record, comm, EXO_RECORD_COMM);
EXO_AT(exo_record, words, EXO_RECORD_WORDS);
_Static_assert(sizeof(struct exo_record) == EXO_RECORD_MAX, "");

struct exo_piece {
	uint32_t tag;
	uint32_t offset; /* in the payload, in bytes */
	uint64_t time;
	uint64_t words[EXO_PIECE_WORDS];
};
EXO_AT(exo_piece, time, EXO_RECORD_TIME);

static inline uint32_t exo_tag(uint32_t site, uint32_t words, uint32_t kind)
{
	return site << 8 | words << 3 | kind;
}

static inline uint32_t exo_tag_site(uint32_t tag)
{
	return tag >> 8;
}

static inline uint32_t exo_tag_words(uint32_t tag)
{
	return tag >> 3 & 31;
}

static inline uint32_t exo_tag_kind(uint32_t tag)
{
	return tag & 7;
}

static inline uint32_t exo_record_size(uint32_t tag)
{
	uint32_t kind = exo_tag_kind(tag);

	if (kind == EXO_KIND_RETURN || kind == EXO_KIND_CLOCK)
		return EXO_RECORD_SHORT;
	if (kind == EXO_KIND_WIDE_RETURN)
		return EXO_RECORD_WORDS + 8;
	if (kind == EXO_KIND_PIECE)
		return offsetof(struct exo_piece, words) + 8 * exo_tag_words(tag);
	return EXO_RECORD_WORDS +
	       8 * (exo_tag_words(tag) + (kind == EXO_KIND_WHOLE ? EXO_OUTCOME_WORDS : 0));
}

/* A hypercall's question. At a return the record is a WHOLE one. */
struct exo_question {
	uint64_t task;
	uint64_t fp, sp; /* as the record's caller will see them, also behind a tail call */
	uint64_t cookie; /* at a return: that of the entry's answer */
	/* EXO_ANSWER_ASK_AT_RETURN would be obeyed. At a return: no question came at the entry. */
	uint64_t can_ask_at_return;
	struct exo_record record;
};

#define EXO_ANSWER_NO_RETURN 1 /* nobody wants this call's return */
#define EXO_ANSWER_RESULT 2 /* return `result`; at an entry, without running the body */
#define EXO_ANSWER_JUMP 4 /* go to `ip` in place of the body */
#define EXO_ANSWER_WORDS 8 /* new argument registers */
/* To a CALL: make its return a hypercall. To an ENTRY: do nothing but wrap it, and ask again. */
#define EXO_ANSWER_ASK_AT_RETURN 16
#define EXO_ANSWER_LOST 32 /* the host could not keep the record: obey, and count it as lost */

struct exo_answer {
	uint64_t flags;
	uint64_t cookie;
	uint64_t result;
	uint64_t ip;
	uint64_t words[8];
};

struct exo_cpu_watch {
	uint64_t event; /* a struct perf_event of the kernel, or 0 */
	/* On arm64: */
	uint64_t count; /* the event's, as last seen */
	uint64_t is_due; /* the kernel is stepping over an access */
};

/* Each side writes cache lines of its own, but for the host's rare nudge of `room`. */
struct exo_cpu {
	uint64_t head;
	int64_t room; /* bytes that can be recorded without a look at `tail` */
	uint32_t busy;
	uint32_t calling_context; /* the preempt count while EXO_BUSY_CALLING */
	uint64_t interrupt_stack;
	uint64_t ids_offset; /* copies of the runtime's fields, one load away */
	uint64_t comm_offset;
	uint64_t preempt_offset;
	uint64_t hook; /* likewise */
	uint64_t ring;
	uint64_t ring_end;
	uint64_t spare_end; /* until `head` gets here or wraps, there is room for copies */
	uint64_t lost; /* changes whenever a site's counter of losses does */
	uint64_t clock_sampled;
	uint64_t timers[EXO_MAX_SAMPLERS]; /* each a struct perf_event of the kernel, or 0 */
	struct exo_cpu_watch watches[EXO_MAX_WATCHES];
	uint64_t watched_pc;

	_Alignas(128) uint64_t tail;
	uint64_t clock_wanted;

	_Alignas(128) uint32_t request;
	uint32_t given_up; /* the last request that was not waited for to the end */
	struct exo_question question;

	_Alignas(128) uint32_t reply;
	struct exo_answer answer;

	/* A copy of the question's payload, if it fits: the host need not walk page tables. */
	_Alignas(128) uint64_t payload[EXO_NEAR_PAYLOAD / 8];
};
EXO_AT(exo_cpu, room, EXO_CPU_ROOM);
EXO_AT(exo_cpu, busy, EXO_CPU_BUSY);
EXO_AT(exo_cpu, interrupt_stack, EXO_CPU_INTERRUPT_STACK);
EXO_AT(exo_cpu, ids_offset, EXO_CPU_IDS);
EXO_AT(exo_cpu, comm_offset, EXO_CPU_COMM);
EXO_AT(exo_cpu, preempt_offset, EXO_CPU_PREEMPT);
EXO_AT(exo_cpu, hook, EXO_CPU_HOOK);
_Static_assert(sizeof(struct exo_cpu) <= 1 << EXO_CPU_SHIFT, "");

#define EXO_MODULE_SLOTS 16
#define EXO_MODULE_BOOTED 1 /* in place of a module: the kernel can set traps from here on */

/* What the guest wants of the host's main thread, which reads all of this at once. */
struct exo_requests {
	uint32_t update; /* counts up: odd before the guest's ftrace patches, even after */
	uint32_t update_reply;
	uint32_t epoch; /* counts the updates that went ahead without the host */
	uint32_t leaving; /* the host clears it if it stays */
	uint64_t abandoned_at; /* the heartbeat that was waited on in vain */
	uint64_t modules[EXO_MODULE_SLOTS]; /* each waits until the host clears its slot */
};

struct exo_clock_sample {
	uint64_t counter;
	uint64_t ns;
	uint64_t frequency; /* 0 where the CPU does not tell */
};

/* What EXO_CODE_SET_PROBE and the events need of the kernel. The host writes it before their use.
 */
struct exo_probe_kit {
	/* Functions: */
	uint64_t stub; /* our probe */
	uint64_t add_probe;
	uint64_t remove_probe;
	uint64_t add_notifier; /* for modules with tracepoints */
	uint64_t remove_notifier;
	uint64_t alloc_per_cpu;
	uint64_t take_buffer; /* 0 where EXO_ACTION_FORMATTED has a site */
	uint64_t leave_buffer;
	/* Offsets and sizes: */
	uint32_t tracepoint_probes;
	uint32_t probe_size; /* it begins with the function and its data */
	uint32_t noted_module; /* in struct tp_module */
	uint32_t module_table;
	uint32_t module_table_count;
	uint32_t table_entry_size; /* 4 for relative addresses */
	uint32_t call_size;
	uint32_t call_listeners;
	uint32_t call_programs;
	/* Values: */
	uint32_t module_going;
	uint32_t quiet_event; /* the id of a trace event that hardly ever fires */
	uint32_t gfp_flags;
};

/* The same for EXO_CODE_SET_SAMPLER. */
struct exo_sampler_kit {
	uint64_t add_hotplug_state;
	uint64_t remove_hotplug_state;
	uint64_t save_stack;
	uint64_t mode_mask;
	uint64_t mode_of_user;
	uint32_t dynamic_state;
	uint32_t event_context; /* an offset in struct perf_event */
	uint32_t pc, link, status; /* and in struct pt_regs */
	uint32_t unused;
};

/* What those two have of the kernel's. Only the guest writes it. */
struct exo_holdings {
	uint64_t probes; /* how many */
	uint64_t notifier[3]; /* a struct notifier_block, whose function is 0 while it is unused */
	uint64_t
		buffer_pin; /* a perf event that never counts: it keeps perf's buffers for events */
	uint64_t no_listeners; /* an empty list for each CPU */
	uint64_t no_programs[8]; /* an empty struct bpf_prog_array */
	uint64_t samplers[EXO_MAX_SAMPLERS]; /* their ops */
	int64_t hotplug_state;
	int64_t timer_error;
};

/* For EXO_CODE_SET_KPROBE and EXO_CODE_SET_WATCH. Both use parts of the sampler's kit too. */
struct exo_kprobe_kit {
	uint64_t add;
	uint64_t remove;
	uint32_t address, before, after, flags; /* offsets in struct kprobe */
};

struct exo_watch_kit {
	uint64_t add_instance; /* of a hotplug state */
	uint64_t remove_instance;
	uint64_t add_notifier; /* for modules */
	uint64_t remove_notifier;
	uint32_t module_going;
	/* On arm64: */
	uint32_t event_clock, event_count, event_address; /* offsets in struct perf_event */
	uint64_t install;
	uint64_t uninstall;
};

/* Only the guest writes these two. */
struct exo_kprobe {
	uint64_t ops; /* 0 while it is unused */
	uint64_t kprobe[23]; /* the kernel's struct */
};

struct exo_watch {
	uint64_t node[2]; /* in its hotplug state's list */
	uint64_t notifier[3];
	uint64_t ops; /* 0 while it is unused */
	uint64_t address;
	uint64_t module;
	uint64_t stopped_at; /* the instruction for which some CPU has had to give it up, or 0 */
	uint64_t nowhere;
	int32_t hotplug_state;
	int32_t error;
	uint8_t size;
	uint8_t is_listed;
	uint8_t is_gone; /* with its module */
};

struct exo_shared {
	uint64_t heartbeat; /* 0: there is no host */
	uint64_t patience; /* counter ticks without a heartbeat; 0: wait for ever */
	uint64_t wait_when_full;
	_Alignas(64) struct exo_requests requests;
	struct exo_clock_sample sample;
	uint64_t step_count;
	uint64_t chunks[EXO_MAX_CHUNKS];
	_Alignas(64) uint32_t tree[EXO_TREE_MASK / 4 + 1];
	struct exo_step steps[EXO_MAX_STEPS];
	/* Not every release has these: */
	uint64_t create_counter;
	uint64_t release_counter;
	struct exo_probe_kit probe_kit;
	struct exo_sampler_kit sampler_kit;
	struct exo_holdings holdings;
	struct exo_kprobe_kit kprobe_kit;
	struct exo_watch_kit watch_kit;
	struct exo_watch watches[EXO_MAX_WATCHES];
	struct exo_kprobe kprobes[EXO_MAX_KPROBES];
	/* For each CPU, `clock_wanted` as of its last record. So the host need not watch them all.
	 */
	uint32_t stirs[EXO_MAX_CPUS];
};

#define EXO_SHARED_BY_ALL offsetof(struct exo_shared, create_counter)

/* The first step is always a plain EXO_CODE_RESUME. */
#define EXO_RESUME_STEP 0

struct exo_frame {
	/* Only behind EXO_CODE_WRAP_SAVING: */
	uint64_t words[8]; /* after a hypercall, an unused last one holds `extra` */
	uint64_t time;
	uint64_t cookie;
	/* Always: */
	uint64_t step;
	uint64_t ops;
	uint64_t fp;
	uint64_t caller;
};
_Static_assert(sizeof(struct exo_frame) == EXO_FRAME_SAVING, "");
EXO_AT(exo_frame, time, EXO_FRAME_SAVING - EXO_FRAME_TIME);
EXO_AT(exo_frame, step, EXO_FRAME_SAVING - EXO_FRAME_STEP);
EXO_AT(exo_frame, ops, EXO_FRAME_SAVING - EXO_FRAME_OPS);

struct exo_live {
	uint64_t words[8];
	uint64_t extra; /* x8, none, rax */
	uint64_t caller;
	uint64_t resume;
	uint64_t fp;
	uint64_t ops;
	uint64_t sp;
};
_Static_assert(sizeof(struct exo_live) == EXO_LIVE_SIZE, "");
EXO_AT(exo_live, caller, EXO_LIVE_CALLER);
EXO_AT(exo_live, fp, EXO_LIVE_FP);

#endif
