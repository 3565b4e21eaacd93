/* Serves hypercalls, on the machine's threads. The main thread gets the call through a queue. */
#include "vmm/trace/core.h"

#define QUEUE_POLL_NS (200 * NS_PER_US)

struct line {
	_Alignas(64) uint32_t served;
	struct exo_cpu *mapped; /* its CPU's block; NULL where that takes system calls to reach */
	struct buffer verdicts;
	char *scratch;
};

/* Returns the site if the main thread need not hear of this call. */
static struct site *judge_all(struct engine *engine, struct line *line, unsigned int cpu,
			      const struct exo_question *question, struct exo_answer *answer)
{
	struct call call;
	struct site *site = call_decode(&engine->guest, cpu, &question->record, &call);

	if (!site)
		return NULL;
	call.ts = 0;
	call.task = question->task;
	copy_words(answer->words, call.words, WORDS_IN(answer->words));
	if (site->bindings.count == 1 && site->bindings.items->only_handled &&
	    exo_tag_kind(question->record.tag) == EXO_KIND_ENTRY) {
		judge_by_handler(site->bindings.items, &call, answer, &line->verdicts);
		return line->verdicts.size ? NULL : site;
	}
	judge_call(engine, site, &call, question, answer, &line->verdicts, line->scratch);
	return NULL;
}

/* `request` in the low half and `given_up` in the high one. */
static inline uint64_t load_requests(const struct guest *guest, unsigned int cpu)
{
	const struct exo_cpu *mapped = guest->lines[cpu].mapped;

	if (mapped)
		return __atomic_load_n((const uint64_t *)&mapped->request, __ATOMIC_ACQUIRE);
	return region_load(&guest->runtime.cpu_blocks,
			   cpu_block(cpu) + offsetof(struct exo_cpu, request), sizeof(uint64_t));
}

static int read_question(const struct guest *guest, unsigned int cpu, struct exo_question *out)
{
	const struct exo_cpu *mapped = guest->lines[cpu].mapped;

	if (!mapped)
		return region_read(&guest->runtime.cpu_blocks,
				   cpu_block(cpu) + offsetof(struct exo_cpu, question), out,
				   sizeof(*out));
	copy_words(out, &mapped->question, WORDS_IN(*out));
	/* The compiler must not go back to the guest's copy. */
	__asm__ volatile("" : : "r"(out) : "memory");
	return 0;
}

static void reply(const struct guest *guest, unsigned int cpu, uint32_t request,
		  const struct exo_answer *answer)
{
	const struct region *blocks = &guest->runtime.cpu_blocks;
	struct exo_cpu *mapped = guest->lines[cpu].mapped;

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
static bool still_waits(const struct guest *guest, unsigned int cpu, uint32_t request)
{
	uint64_t both = load_requests(guest, cpu);

	return (uint32_t)both == request && both >> 32 != request;
}

static bool names_a_traced_site(const struct guest *guest, const struct exo_question *question)
{
	const struct site_list *sites = &guest->table.by_slot;
	uint32_t slot = exo_tag_site(question->record.tag);

	return slot < sites->count && sites->items[slot] && sites->items[slot]->bindings.count;
}

/*
 * When a guest is reverted to a snapshot, the word that we watch changes too, and its page is then
 * the guest's own. The main thread notices that later.
 */
static bool page_has_gone(const struct engine *engine, unsigned int cpu,
			  const struct exo_question *question)
{
	const struct runtime *runtime = &engine->guest.runtime;

	return !engine->machine->launched && !names_a_traced_site(&engine->guest, question) &&
	       region_load(&runtime->cpu_blocks, cpu_block(cpu) + MEMBER(exo_cpu, comm_offset)) !=
		       runtime->layout.comm;
}

static void serve(struct engine *engine, unsigned int cpu, uint32_t request)
{
	struct guest *guest = &engine->guest;
	struct line *line = &guest->lines[cpu];
	struct exo_question question;
	struct exo_answer answer = { 0 };
	struct site *finished = NULL;

	if (read_question(guest, cpu, &question) || page_has_gone(engine, cpu, &question))
		return;

	uint32_t kind = exo_tag_kind(question.record.tag);

	line->verdicts.size = 0;
	line->verdicts.failed = false;
	if (kind == EXO_KIND_ENTRY || kind == EXO_KIND_CALL || kind == EXO_KIND_WHOLE)
		finished = judge_all(engine, line, cpu, &question, &answer);

	if (!still_waits(guest, cpu, request))
		return;
	if (finished) {
		__atomic_fetch_add(&finished->bindings.items->tracer->answered, 1,
				   __ATOMIC_RELAXED);
	} else if (kind != EXO_KIND_ENTRY || !(answer.flags & EXO_ANSWER_ASK_AT_RETURN)) {
		const struct verdicts verdicts = { line->verdicts.data, line->verdicts.size,
						   answer.flags & EXO_ANSWER_NO_RETURN };

		/* The guest counts the call as lost, and still does what was decided. */
		if (line->verdicts.failed ||
		    !rings_enqueue(&guest->rings, cpu, &question.record, &verdicts))
			answer.flags = (answer.flags & ~EXO_ANSWER_ASK_AT_RETURN) | EXO_ANSWER_LOST;
	}
	if (exo_tag_words(question.record.tag) < engine->machine->arch->argument_registers)
		answer.flags &= ~EXO_ANSWER_WORDS;
	reply(guest, cpu, request, &answer);
}

static void ring(void *context, unsigned int cpu)
{
	struct engine *engine = context;
	struct guest *guest = &engine->guest;
	struct line *line = &guest->lines[cpu];
	uint32_t request = (uint32_t)load_requests(guest, cpu);

	if (!line->scratch)
		line->scratch = malloc(SCRATCH_SIZE);
	while (rings_queue_is_full(&guest->rings, cpu) &&
	       !__atomic_load_n(&guest->doorbell_closing, __ATOMIC_RELAXED))
		sleep_ns(QUEUE_POLL_NS);

	bool is_new = request != line->served && line->scratch;

	if (is_new) {
		line->served = request;
		lock_read(&engine->lock);
		serve(engine, cpu, request);
		unlock_read(&engine->lock);
	}
}

int hypercalls_open(void *context)
{
	struct engine *engine = context;
	struct guest *guest = &engine->guest;
	const struct region *blocks = &guest->runtime.cpu_blocks;
	unsigned int cpus = guest->runtime.cpus;
	uint64_t page = kernel_page_size(guest->kernel);
	AUTO_FREE gpa_t *words = allocate(cpus, sizeof(*words));

	if (guest->lines)
		return guest->doorbell;
	if (!words || rings_open(&guest->rings, &guest->runtime))
		return -1;
	guest->lines = aligned_alloc(_Alignof(struct line), cpus * sizeof(struct line));
	if (!guest->lines)
		return error_set("out of memory");
	for (unsigned int cpu = 0; cpu < cpus; cpu++) {
		guest->lines[cpu] = (struct line){ .mapped = region_map(blocks, cpu_block(cpu),
									sizeof(struct exo_cpu)) };
		words[cpu] =
			region_physical(blocks, cpu_block(cpu) + offsetof(struct exo_cpu, request));
	}

	const struct machine_doorbell doorbell = {
		words, cpus, region_physical(blocks, blocks->size - page), page, ring, engine,
	};

	guest->doorbell = machine_doorbell_open(engine->machine, &doorbell);
	return guest->doorbell;
}

void hypercalls_close(struct engine *engine)
{
	struct guest *guest = &engine->guest;

	if (!guest->lines)
		return;
	__atomic_store_n(&guest->doorbell_closing, true, __ATOMIC_RELAXED);
	if (guest->doorbell >= 0)
		machine_doorbell_close(engine->machine);
	guest->doorbell_closing = false;
	for (unsigned int cpu = 0; cpu < guest->runtime.cpus; cpu++) {
		buffer_free(&guest->lines[cpu].verdicts);
		free(guest->lines[cpu].scratch);
	}
	free(guest->lines);
	guest->lines = NULL;
}
