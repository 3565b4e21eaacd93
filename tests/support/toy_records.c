/* The toy guest's records, in a ring or as the question of a hypercall. */
#include "tests/support/toy_parts.h"

static struct exo_cpu *cpu_block(struct toy_guest *guest, unsigned int cpu)
{
	return TOY_OBJECT(guest, struct exo_cpu,
			  toy_runtime(guest)->cpus + ((gva_t)cpu << EXO_CPU_SHIFT));
}

static const struct exo_ops *ops_of(const struct toy_walk *walk)
{
	return TOY_OBJECT(walk->guest, struct exo_ops, walk->frame->ops);
}

struct exo_counters *toy_counters(const struct toy_walk *walk)
{
	return TOY_OBJECT(walk->guest, struct exo_counters,
			  ops_of(walk)->counters + ((gva_t)walk->guest->cpu << EXO_COUNTERS_SHIFT));
}

static bool is_return(unsigned int kind)
{
	return kind == EXO_KIND_RETURN || kind == EXO_KIND_WIDE_RETURN;
}

static void check_kind(const struct toy_walk *walk, unsigned int kind)
{
	size_t wrap = walk->frame->wrap_size;
	bool fits = is_return(kind) ? walk->returning : kind == EXO_KIND_ENTRY ? !wrap : wrap;

	if (kind == EXO_KIND_WHOLE)
		fits = walk->returning && wrap == EXO_FRAME_SAVING;
	else if (!is_return(kind))
		fits &= !walk->returning && kind <= EXO_KIND_CALL;
	toy_require(fits, "a record of kind %u cannot be made at this point of a call", kind);
}

static struct exo_record make_record(const struct toy_walk *walk, uint32_t tag)
{
	const struct toy_guest *guest = walk->guest;
	const struct toy_frame *frame = walk->frame;
	const struct toy_call *call = &guest->calls.items[frame->call];
	const struct toy_task *task = &guest->memory->lists.tasks[guest->task];
	unsigned int kind = exo_tag_kind(tag);
	struct exo_record record = { .tag = tag,
				     .preempt_count = guest->preempt_count,
				     .time = toy_counter(guest),
				     .tid = task->pid,
				     .pid = task->tgid,
				     .sp = call->sp,
				     .value = is_return(kind) ? frame->words[0] : call->caller };
	uint64_t *outcome = record.words + exo_tag_words(tag);

	check_kind(walk, kind);
	memcpy(record.comm, task->comm, sizeof(record.comm));
	if (!is_return(kind))
		memcpy(record.words, frame->words, sizeof(frame->words));
	if (kind == EXO_KIND_WHOLE) {
		memcpy(record.words, frame->wrap.words,
		       guest->toy->machine.arch->argument_registers * sizeof(uint64_t));
		outcome[EXO_OUTCOME_RESULT] = frame->words[0];
		outcome[EXO_OUTCOME_ENTRY_TIME] = frame->wrap.time;
	}
	return record;
}

static void append(struct toy_guest *guest, const struct exo_record *record, size_t size)
{
	struct exo_cpu *cpu = cpu_block(guest, guest->cpu);

	toy_require(!guest->stalls[guest->cpu].size, "a stalled CPU was to make a call");
	toy_require(cpu->head >= cpu->ring && cpu->head + size <= cpu->ring_end,
		    "a record lies outside its ring");
	memcpy(toy_at(guest, cpu->head, size), record, size);
	cpu->room -= (int64_t)size;
	if (guest->stalls[guest->cpu].wanted && record->tag != EXO_KIND_CLOCK) {
		guest->stalls[guest->cpu].size = size;
		cpu->busy = EXO_BUSY_WRITING;
	} else {
		cpu->head += size;
	}
	guest->costs.records += record->tag != EXO_KIND_CLOCK;
}

void toy_stall_in_record(struct toy_guest *guest, unsigned int cpu)
{
	guest->stalls[cpu].wanted = true;
}

void toy_finish_record(struct toy_guest *guest, unsigned int cpu)
{
	cpu_block(guest, cpu)->head += guest->stalls[cpu].size;
	cpu_block(guest, cpu)->busy = 0;
	memset(&guest->stalls[cpu], 0, sizeof(guest->stalls[cpu]));
}

void toy_record_nonsense(struct toy_guest *guest)
{
	const struct exo_record record = { .tag = exo_tag(50000, 0, EXO_KIND_ENTRY),
					   .time = toy_counter(guest) };

	append(guest, &record, exo_record_size(record.tag));
}

bool toy_record_quickly(struct toy_walk *walk, unsigned int kind, unsigned int words)
{
	struct exo_record record = make_record(walk, ops_of(walk)->tag | kind);
	size_t size = kind == EXO_KIND_RETURN ? EXO_RECORD_SHORT : EXO_RECORD_WORDS + 8 * words;

	if (cpu_block(walk->guest, walk->guest->cpu)->room < (int64_t)size)
		return false;
	append(walk->guest, &record, size);
	return true;
}

/* For the largest record, and a word that keeps a full ring from looking empty. */
static bool find_room(struct toy_guest *guest, struct exo_cpu *cpu)
{
	if (cpu->head >= cpu->tail && cpu->ring_end - cpu->head <= EXO_RECORD_MAX &&
	    cpu->tail - cpu->ring > EXO_RECORD_MAX) {
		*TOY_OBJECT(guest, uint32_t, cpu->head) = EXO_KIND_WRAP;
		cpu->head = cpu->ring;
	}
	cpu->room = (int64_t)((cpu->head < cpu->tail ? cpu->tail : cpu->ring_end) - cpu->head) - 8;
	return cpu->room >= EXO_RECORD_MAX;
}

static void sample_clock(struct toy_guest *guest, struct exo_cpu *cpu)
{
	const struct exo_record record = { .tag = EXO_KIND_CLOCK,
					   .time = toy_counter(guest),
					   .value = guest->ns };

	if (cpu->clock_sampled == cpu->clock_wanted)
		return;
	toy_shared(guest)->stirs[guest->cpu] = cpu->clock_wanted;
	if (!find_room(guest, cpu))
		return;
	cpu->clock_sampled = cpu->clock_wanted;
	append(guest, &record, EXO_RECORD_SHORT);
}

static bool record_in_ring(struct toy_walk *walk, struct exo_cpu *cpu, uint32_t tag)
{
	struct toy_guest *guest = walk->guest;
	struct toy_patience patience = { 0 };

	while (!find_room(guest, cpu)) {
		if (!toy_shared(guest)->wait_when_full || !toy_host_is_there(guest, &patience))
			return false;
		toy_require(guest->wait_for_host && !guest->ticking, "a CPU cannot wait here");
		cpu->busy = EXO_BUSY_WAITING;
		guest->wait_for_host(guest->context);
		cpu->busy = 0;
	}

	struct exo_record record = make_record(walk, tag);

	append(guest, &record, exo_record_size(tag));
	return true;
}

/* A host that lives answers at once. For another, the guest's patience is taken to have run out. */
static bool ask_host(struct toy_walk *walk, struct exo_cpu *cpu, uint32_t tag,
		     const struct exo_step *step)
{
	struct toy_guest *guest = walk->guest;
	unsigned int words = MAX(exo_tag_words(tag), guest->toy->machine.arch->argument_registers);

	if (!toy_heartbeat(guest))
		return false;
	cpu->question = (struct exo_question){
		.task = TOY_AT(lists.tasks) + guest->task * sizeof(struct toy_task),
		.cookie = walk->returning ? walk->frame->wrap.cookie : 0,
		.can_ask_at_return = step->mask,
		.record = make_record(walk, exo_tag(exo_tag_site(tag), words, exo_tag_kind(tag))),
	};
	cpu->question.sp = cpu->question.record.sp;
	cpu->request++;
	guest->costs.hypercalls++;
	if (guest->doorbell) {
		toy_require(!guest->host_lock->depth, "vmm keeps its lock, and a vCPU waiting");
		guest->doorbell->ring(guest->doorbell->context, guest->cpu);
	}
	if (cpu->reply == cpu->request)
		return true;
	cpu->given_up = cpu->request;
	toy_shared(guest)->requests.abandoned_at = toy_heartbeat(guest);
	guest->costs.given_up++;
	return false;
}

static void prepare_return(struct toy_frame *frame, const struct exo_answer *answer,
			   const struct exo_step *step)
{
	toy_require(frame->wrap_size == EXO_FRAME_SAVING, "a cookie has no room in a plain frame");
	frame->wrap.cookie = answer->cookie;
	if (answer->flags & EXO_ANSWER_NO_RETURN)
		frame->wrap.step = step->other;
	else if (answer->flags & EXO_ANSWER_ASK_AT_RETURN && step->mask)
		frame->wrap.step = step->mask;
}

static enum toy_exit obey(struct toy_walk *walk, const struct exo_answer *answer,
			  const struct exo_step *step)
{
	struct toy_frame *frame = walk->frame;

	if (walk->returning) {
		if (answer->flags & EXO_ANSWER_RESULT)
			frame->words[0] = answer->result;
		return TOY_GO_ON;
	}
	if (step->low == EXO_KIND_CALL) {
		prepare_return(frame, answer, step);
	} else if (answer->flags & EXO_ANSWER_ASK_AT_RETURN && step->mask) {
		walk->step = step->mask;
		return TOY_GO_ON;
	}
	if (answer->flags & EXO_ANSWER_WORDS)
		memcpy(frame->words, answer->words,
		       walk->guest->toy->machine.arch->argument_registers * sizeof(uint64_t));
	walk->outcome = answer->flags & EXO_ANSWER_RESULT ? answer->result : answer->ip;
	if (answer->flags & EXO_ANSWER_RESULT)
		return TOY_EXIT_RESULT;
	return answer->flags & EXO_ANSWER_JUMP ? TOY_EXIT_JUMP : TOY_GO_ON;
}

static void count_loss(struct toy_walk *walk, struct exo_cpu *cpu, const struct exo_step *step)
{
	if (is_return(step->low) || (walk->returning && step->action == EXO_ACTION_HYPERCALL))
		toy_counters(walk)->lost_returns++;
	else
		toy_counters(walk)->lost++;
	if (step->low == EXO_KIND_CALL)
		walk->frame->wrap.step = step->other;
	cpu->lost++;
	walk->guest->costs.lost++;
}

enum toy_exit toy_record(struct toy_walk *walk, const struct exo_step *step)
{
	struct exo_cpu *cpu = cpu_block(walk->guest, walk->guest->cpu);
	uint32_t tag = ops_of(walk)->tag | step->low;
	enum toy_exit exit = TOY_GO_ON;
	bool kept;

	sample_clock(walk->guest, cpu);
	if (step->action == EXO_ACTION_RECORD) {
		kept = record_in_ring(walk, cpu, tag);
	} else if ((kept = ask_host(walk, cpu, tag, step))) {
		exit = obey(walk, &cpu->answer, step);
		kept = !(cpu->answer.flags & EXO_ANSWER_LOST);
	}
	if (!kept)
		count_loss(walk, cpu, step);
	return exit;
}
