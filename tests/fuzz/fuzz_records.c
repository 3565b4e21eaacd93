/* Ring records and hypercall frames of a hostile guest, through the engine to every output. */
#include <assert.h>

#include "tests/support/model_engine.h"

static const char *const tracers[] = {
	"{'functions':'*'}",
	"{'functions':'*','ret':true,'limit':9}",
	"{'functions':'model_read','graph':'*','depth':3}",
	"{'functions':'model_inner','graph':'*','if':'ret < 0'}",
	"{'functions':'*','hist':'duration','by':'comm,caller'}",
	"{'functions':'model_open','show':['name','*ret'],'if':'name'}",
	"{'functions':'model_numbers','override':'-EIO','if':'c > 2','stack':true}",
	"{'functions':'*','if':'duration > 5'}",
};
static const char *const formats[] = { "text", "jsonl", "perfetto", "folded", "tracedat" };

struct input {
	const uint8_t *at;
	const uint8_t *end;
};

static uint8_t take(struct input *input)
{
	return input->at < input->end ? *input->at++ : 0;
}

static void damage(struct input *input, void *target, size_t size)
{
	for (size_t count = take(input) % 8; count > 4; count--) {
		size_t offset = take(input) % size;

		((uint8_t *)target)[offset] = take(input);
	}
}

/* Mostly plausible, since the engine gives up on a ring at the first record that is not. */
static void make_record(struct input *input, struct exo_record *record)
{
	static uint64_t time;
	uint8_t what = take(input), place = take(input);

	*record = (struct exo_record){ .time = time += what };
	model_record(record, what / 4, what % 4);
	record->tid = record->pid = place % 2;
	record->sp = MODEL_STACKS + place / 2 % 2 * MODEL_STACK_SIZE - 16 * (place / 4 % 8);
	if (what % 4 == EXO_KIND_RETURN)
		record->value = take(input) - 128LL;
	for (size_t i = 0; i < ARRAY_SIZE(record->words); i++)
		record->words[i] = place - 128LL;
	damage(input, record, sizeof(*record));
}

static void append_record(struct input *input, unsigned int cpu)
{
	size_t offset = model_cpu(cpu)->head - (gva_t)model_in_kernel(model_ring(cpu));
	struct exo_record record;

	make_record(input, &record);
	if (offset < MODEL_RING_SIZE - sizeof(record))
		memcpy(model_ring(cpu) + offset, &record, sizeof(record));
	model_cpu(cpu)->head += exo_record_size(record.tag);
}

static void ask(struct input *input, unsigned int cpu)
{
	struct exo_question *question = &model_cpu(cpu)->question;

	question->task = model_call("model_read").task;
	question->cookie = take(input) << 1;
	make_record(input, &question->record);
	damage(input, question, offsetof(struct exo_question, record));
	model_cpu(cpu)->request++;
	model_ring_doorbell(cpu);
}

static void play(struct model_engine *engine, struct input *input)
{
	while (input->at < input->end) {
		uint8_t move = take(input);
		unsigned int cpu = move % MODEL_CPUS;

		if (move < 160)
			append_record(input, cpu);
		else if (move < 224)
			ask(input, cpu);
		else if (move < 248)
			intake_drain(&engine->intake);
		else
			damage(input, model_cpu(cpu), offsetof(struct exo_cpu, interrupt_stack));
	}
	model_engine_flush(engine);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, data + size };
	struct outputs *outputs = outputs_create(&(struct output_options){ 0 });
	uint8_t chosen = take(&input);

	if (!outputs ||
	    outputs_add(outputs, "/dev/null", formats[take(&input) % ARRAY_SIZE(formats)]))
		abort();

	struct model_engine *engine = model_engine_open(outputs);

	for (size_t i = 0; i < ARRAY_SIZE(tracers); i++)
		if (chosen >> i & 1)
			model_engine_attach(engine, tracers[i]);
	play(engine, &input);
	for_each_tracer(tracer, &engine->roster) {
		const struct tracer_counters *counters = &tracer->info.counters;

		assert(counters->hits == counters->delivered + counters->filtered + counters->lost);
		assert(counters->in_flight <= size);
		assert(tracer->undecided <= counters->in_flight);
	}
	model_engine_close(engine);
	outputs_close(outputs);
	return 0;
}
