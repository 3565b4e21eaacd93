/* The runtime's slow paths, which are the same on every CPU. */
#pragma once

#include "guest/common/guest.h"

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))
#define RARELY(condition) __builtin_expect(!!(condition), false)

static inline struct exo_shared *shared(void)
{
	return (struct exo_shared *)exo_runtime.shared;
}

static inline uint64_t field(unsigned int which)
{
	return exo_runtime.fields[which];
}

static inline struct exo_cpu *cpu_block(uint64_t cpu)
{
	return (struct exo_cpu *)(exo_runtime.cpus + (cpu << EXO_CPU_SHIFT));
}

static inline struct exo_ops *ops_of_slot(uint32_t slot)
{
	return (struct exo_ops *)(shared()->chunks[slot / EXO_CHUNK_OPS] +
				  slot % EXO_CHUNK_OPS * exo_runtime.ops_stride);
}

static inline uint64_t word_at(uint64_t address)
{
	return READ(*(const uint64_t *)address);
}

/* 0 if there is no host, or only one that has stopped and was given up on. */
static inline uint64_t host_heartbeat(void)
{
	uint64_t heartbeat = READ(shared()->heartbeat);

	return heartbeat == READ(shared()->requests.abandoned_at) ? 0 : heartbeat;
}

/* Every wait for the host is a loop on host_is_there(), with one of these zeroed before it. */
struct patience {
	uint64_t heartbeat;
	uint64_t since;
	uint64_t polls;
};

bool host_is_there(struct patience *patience);

/* These make a record of the call, in the ring and as a hypercall. They return the next step. */
const struct exo_step *record_action(struct exo_live *live, const struct exo_step *step);
const struct exo_step *hypercall_action(struct exo_live *live, const struct exo_step *step);

/* Bytes that go with an entry, readable up to the next multiple of 8. */
struct payload {
	const uint64_t *words;
	uint32_t size;
	uint64_t began; /* the CPU's counter before they were gathered, which counts as a wait */
};

/* Either of those, for an entry. If `words` is NULL, the call is counted as lost. */
void record_with_payload(struct exo_live *live, const struct exo_step *step,
			 const struct payload *payload);

/* The CPU's counter and the guest's monotonic clock at one moment. */
void read_clock(uint64_t *counter, uint64_t *ns);

void announce_module(uint64_t module);
void announce_leaving(void);

/* The actions of these names. Each returns the next step. */
const struct exo_step *event_format(struct exo_live *live, const struct exo_step *step);
const struct exo_step *event_formatted(const struct exo_live *live, const struct exo_step *step);
const struct exo_step *sampler_record(struct exo_live *live, const struct exo_step *step);
const struct exo_step *copy_and_record(const struct exo_live *live, const struct exo_step *step);
const struct exo_step *copy_string_and_record(const struct exo_live *live,
					      const struct exo_step *step);
const struct exo_step *test_memory(const struct exo_live *live, const struct exo_step *step);
const struct exo_step *spare_ours(const struct exo_step *step);
void watch_stepped(uint64_t registers);

/* One frame of a task's stack, and the registers that its code will find. */
struct frame {
	uint64_t pc;
	uint64_t sp;
	uint64_t fp;
};

/*
 * Lists the return addresses from this frame to the top of the running task's stack. Returns their
 * number, or 0 if there are more than `most` or anything but plain calls lies on the way.
 */
uint32_t walk_stack(struct frame frame, uint64_t *addresses, uint32_t most);

/* These move to the caller's frame, which must end below `top`. The second is for x86-64. */
bool step_by_record(struct frame *frame, uint64_t top);
bool step_by_rule(struct frame *frame, uint64_t top);

/* Sends the hit of a kprobe or a watchpoint through its site's steps. */
void trap_report(uint64_t ops, uint64_t registers, uint64_t value);

/* What we use of perf's struct perf_event_attr, which only ever grows. */
struct counter_attributes {
	uint32_t type;
	uint32_t size;
	uint64_t config;
	uint64_t period;
	uint64_t sample_type;
	uint64_t read_format;
	uint64_t flags;
	uint32_t unused;
	uint32_t breakpoint_type;
	uint64_t breakpoint_address;
	uint64_t breakpoint_size;
	uint64_t rest[23];
};

/* Returns a struct perf_event, or an error as a negative number. May sleep, as may the release. */
uint64_t counter_create(const struct counter_attributes *attributes, uint64_t cpu, uint64_t handler,
			uint64_t context);
void counter_release(uint64_t *counter);

static inline bool is_error(uint64_t pointer)
{
	return pointer >= (uint64_t)-4095;
}

/* The rest is in assembly. This goes through an entry stub as a tracepoint would. */
void exo_probe(uint64_t ops, uint64_t argument);

#define LONG_CALL_WORDS EXO_MAX_PROBE_WORDS

/* As exo_call(). */
uint64_t exo_call_long(const uint64_t words[LONG_CALL_WORDS], uint64_t function);

/* The compiler calls this to clear a struct. */
void *memset(void *to, int byte, size_t size);
