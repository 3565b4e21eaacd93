#include "vmm/probe/hypercalls.h"

#include "vmm/base/error.h"
#include "vmm/linux/space.h"

#define QUEUE_POLL_NS (200 * NS_PER_US)

struct line {
	_Alignas(64) uint32_t served;
	struct exo_cpu *mapped; /* its CPU's block; NULL where that takes system calls to reach */
	struct buffer attachment;
	struct buffer payload;
	char *scratch;
};

static inline const struct runtime *runtime_of(const struct hypercalls *hypercalls)
{
	return &hypercalls->hits->setup->runtime;
}

/* `request` in the low half and `given_up` in the high one. */
static inline uint64_t load_requests(const struct hypercalls *hypercalls, unsigned int cpu)
{
	const struct exo_cpu *mapped = hypercalls->lines[cpu].mapped;

	if (mapped)
		return __atomic_load_n((const uint64_t *)&mapped->request, __ATOMIC_ACQUIRE);
	return region_load(&runtime_of(hypercalls)->cpu_blocks,
			   cpu_block(cpu) + offsetof(struct exo_cpu, request), sizeof(uint64_t));
}

static int read_question(const struct hypercalls *hypercalls, unsigned int cpu,
			 struct exo_question *out)
{
	const struct exo_cpu *mapped = hypercalls->lines[cpu].mapped;

	if (!mapped)
		return region_read(&runtime_of(hypercalls)->cpu_blocks,
				   cpu_block(cpu) + offsetof(struct exo_cpu, question), out,
				   sizeof(*out));
	copy_words(out, &mapped->question, WORDS_IN(*out));
	/* The compiler must not go back to the guest's copy. */
	__asm__ volatile("" : : "r"(out) : "memory");
	return 0;
}

static void reply(const struct hypercalls *hypercalls, unsigned int cpu, uint32_t request,
		  const struct exo_answer *answer)
{
	const struct region *blocks = &runtime_of(hypercalls)->cpu_blocks;
	struct exo_cpu *mapped = hypercalls->lines[cpu].mapped;

	if (mapped) {
		copy_words(&mapped->answer, answer, WORDS_IN(*answer));
		__atomic_store_n(&mapped->reply, request, __ATOMIC_RELEASE);
		return;
	}
	region_write(blocks, cpu_block(cpu) + offsetof(struct exo_cpu, answer), answer,
		     sizeof(*answer));
	region_store(blocks, cpu_block(cpu) + MEMBER(exo_cpu, reply), request);
}

/* The guest counts a call that it gave up on as lost. */
static bool still_waits(const struct hypercalls *hypercalls, unsigned int cpu, uint32_t request)
{
	uint64_t both = load_requests(hypercalls, cpu);

	return (uint32_t)both == request && both >> 32 != request;
}

/*
 * When a guest is reverted to a snapshot, the word that we watch changes too, and its page is then
 * the guest's own. The main thread notices that later.
 */
static bool page_has_gone(const struct runtime *runtime, unsigned int cpu)
{
	return !runtime->machine->launched &&
	       region_load(&runtime->cpu_blocks, cpu_block(cpu) + MEMBER(exo_cpu, comm_offset)) !=
		       runtime->layout.comm;
}

/* Returns a counter if the main thread need not hear of this call. */
static uint64_t *ask_server(const struct hypercalls *hypercalls, struct hypercall *hypercall)
{
	uint32_t kind = exo_tag_kind(hypercall->question->record.tag);

	if (kind != EXO_KIND_ENTRY && kind != EXO_KIND_CALL && kind != EXO_KIND_WHOLE)
		return NULL;
	if (site_has_payload(hypercall->site) &&
	    !payload_read(runtime_of(hypercalls), &hypercalls->lines[hypercall->call.cpu].payload,
			  &hypercall->call)) {
		hypercall->attachment->failed = true;
		return NULL;
	}
	hypercall->call.ts = 0;
	hypercall->call.task = hypercall->question->task;
	copy_words(hypercall->answer.words, hypercall->call.words,
		   WORDS_IN(hypercall->answer.words));
	return hypercalls->server.answer(hypercalls->server.context, hypercall);
}

/* If that fails, the guest counts the call as lost, and still does what was decided. */
static void enqueue(struct hypercalls *hypercalls, unsigned int cpu, struct hypercall *hypercall)
{
	const struct buffer *bytes = hypercall->attachment;
	struct exo_answer *answer = &hypercall->answer;
	const struct attachment attachment = { bytes->data, bytes->size,
					       answer->flags & EXO_ANSWER_NO_RETURN };

	if (bytes->failed || !rings_enqueue(&hypercalls->hits->rings, cpu,
					    &hypercall->question->record, &attachment))
		answer->flags = (answer->flags & ~EXO_ANSWER_ASK_AT_RETURN) | EXO_ANSWER_LOST;
}

static void serve(struct hypercalls *hypercalls, unsigned int cpu, uint32_t request)
{
	struct line *line = &hypercalls->lines[cpu];
	struct exo_question question;
	struct hypercall hypercall;
	struct exo_answer *answer = &hypercall.answer;
	uint64_t *finished = NULL;

	if (read_question(hypercalls, cpu, &question))
		return;
	hypercall.site = hits_decode(hypercalls->hits, cpu, &question.record, &hypercall.call);
	hypercall.question = &question;
	hypercall.clock = &hypercalls->hits->setup->clock;
	hypercall.attachment = &line->attachment;
	hypercall.scratch = line->scratch;
	*answer = (struct exo_answer){ 0 };
	line->attachment.size = 0;
	line->attachment.failed = false;
	if (hypercall.site && hypercall.site->needs.wanted) {
		AUTO_WALKS walks;

		walks_remember(&walks);
		finished = ask_server(hypercalls, &hypercall);
	} else if (page_has_gone(runtime_of(hypercalls), cpu)) {
		return;
	}
	if (!still_waits(hypercalls, cpu, request))
		return;
	if (finished)
		__atomic_fetch_add(finished, 1, __ATOMIC_RELAXED);
	else if (!hypercall_comes_again(&hypercall) && !hypercall_is_lone_return(&hypercall))
		enqueue(hypercalls, cpu, &hypercall);
	if (exo_tag_words(question.record.tag) <
	    runtime_of(hypercalls)->machine->arch->argument_registers)
		answer->flags &= ~EXO_ANSWER_WORDS;
	reply(hypercalls, cpu, request, answer);
}

static void ring(void *context, unsigned int cpu)
{
	struct hypercalls *hypercalls = context;
	struct lock *lock = &hypercalls->hits->setup->target->lock;
	struct line *line = &hypercalls->lines[cpu];
	uint64_t both = load_requests(hypercalls, cpu);
	uint32_t request = both;

	if (!line->scratch)
		line->scratch = malloc(HYPERCALL_SCRATCH_SIZE);
	while (rings_queue_is_full(&hypercalls->hits->rings, cpu) &&
	       !__atomic_load_n(&hypercalls->closing, __ATOMIC_RELAXED))
		sleep_ns(QUEUE_POLL_NS);
	if (request == line->served || request == both >> 32 || !line->scratch)
		return;
	line->served = request;
	lock_read(lock);
	serve(hypercalls, cpu, request);
	unlock_read(lock);
}

int hypercalls_open(struct hypercalls *hypercalls)
{
	const struct region *blocks = &runtime_of(hypercalls)->cpu_blocks;
	unsigned int cpus = runtime_of(hypercalls)->cpus;
	uint64_t page = kernel_page_size(runtime_of(hypercalls)->kernel);

	if (hypercalls->lines)
		return hypercalls->doorbell;
	if (rings_open(&hypercalls->hits->rings, hypercalls->hits->setup))
		return -1;
	hypercalls->lines = aligned_alloc(_Alignof(struct line), cpus * sizeof(struct line));
	if (!hypercalls->lines)
		return error_set("out of memory");
	for (unsigned int cpu = 0; cpu < cpus; cpu++)
		hypercalls->lines[cpu] =
			(struct line){ .mapped = region_map(blocks, cpu_block(cpu),
							    sizeof(struct exo_cpu)) };

	const struct machine_doorbell doorbell = {
		cpus, region_physical(blocks, blocks->size - page), page, ring, hypercalls,
	};

	hypercalls->doorbell = machine_doorbell_open(runtime_of(hypercalls)->machine, &doorbell);
	return hypercalls->doorbell;
}

void hypercalls_close(struct hypercalls *hypercalls)
{
	if (!hypercalls->lines)
		return;
	__atomic_store_n(&hypercalls->closing, true, __ATOMIC_RELAXED);
	if (hypercalls->doorbell >= 0)
		machine_doorbell_close(runtime_of(hypercalls)->machine);
	hypercalls->closing = false;
	for (unsigned int cpu = 0; cpu < runtime_of(hypercalls)->cpus; cpu++) {
		buffer_free(&hypercalls->lines[cpu].attachment);
		buffer_free(&hypercalls->lines[cpu].payload);
		free(hypercalls->lines[cpu].scratch);
	}
	free(hypercalls->lines);
	hypercalls->lines = NULL;
}
