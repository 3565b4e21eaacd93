#include "tests/support/model_engine.h"

#include <stdio.h>

#include "proto/spec_json.h"
#include "vmm/trace/answer.h"
#include "vmm/trace/attach.h"
#include "vmm/trace/bind.h"

/* In the order of their addresses. */
static const char *const names[MODEL_SITES] = { "model_read", "model_numbers", "model_open",
						"model_inner" };
static const struct function *functions[MODEL_SITES];
static char *rings, *cpu_blocks;

char *model_ring(unsigned int cpu)
{
	return rings + (size_t)cpu * MODEL_RING_SIZE;
}

struct exo_cpu *model_cpu(unsigned int cpu)
{
	return (struct exo_cpu *)(cpu_blocks + cpu_block(cpu));
}

void model_record(struct exo_record *record, uint64_t number, unsigned int kind)
{
	static const char comm[TASK_COMM_SIZE] = MODEL_COMM;
	size_t slot = number % MODEL_SITES;

	record->tag = exo_tag(slot, functions[slot]->prototype->words, kind);
	record->preempt_count = 0;
	record->value = functions[0]->address + 0x10;
	if (exo_record_size(record->tag) > EXO_RECORD_SHORT)
		memcpy(record->comm, comm, sizeof(comm));
}

static void require(bool condition)
{
	if (!condition) {
		fprintf(stderr, "the model's engine: %s\n", error_text());
		abort();
	}
}

static void add_sites(struct table *table)
{
	table->kernel = model_kernel();
	require(!vector_reserve(&table->dirty, MODEL_SITES));
	for (size_t i = 0; i < MODEL_SITES; i++) {
		struct site *site = allocate(1, sizeof(*site));

		require(site);
		functions[i] = model_function(names[i]);
		*site = (struct site){ .function = *functions[i], .slot = i, .present = true };
		site->function.index = i;
		require(!vector_push(&table->all, site) && !vector_push(&table->functions, site) &&
			!vector_push(&table->by_slot, site));
	}
}

static void open_memory(struct runtime *runtime)
{
	size_t rings_size = (size_t)MODEL_CPUS * MODEL_RING_SIZE;
	size_t blocks_size = 2 * kernel_page_size(model_kernel());

	if (!rings) {
		rings = model_allocate(rings_size);
		cpu_blocks = model_allocate(blocks_size + _Alignof(struct exo_cpu));
		cpu_blocks += -(uintptr_t)cpu_blocks % _Alignof(struct exo_cpu);
	}
	for (unsigned int cpu = 0; cpu < MODEL_CPUS; cpu++)
		*model_cpu(cpu) =
			(struct exo_cpu){ .head = (gva_t)model_in_kernel(model_ring(cpu)) };
	runtime->kernel = model_kernel();
	runtime->machine = kernel_machine(model_kernel());
	runtime->cpus = MODEL_CPUS;
	runtime->ring_size = MODEL_RING_SIZE;
	runtime->layout.stack_size = MODEL_STACK_SIZE;
	require(!region_open(&runtime->rings, model_kernel(), (gva_t)model_in_kernel(rings),
			     rings_size) &&
		!region_open(&runtime->cpu_blocks, model_kernel(),
			     (gva_t)model_in_kernel(cpu_blocks), blocks_size));
}

static void send_event(void *outputs, const struct event *event)
{
	outputs_send(outputs, event);
}

static uint64_t *answer(void *context, struct hypercall *hypercall)
{
	const struct model_engine *engine = context;

	return answer_hypercall(model_kernel(), &engine->roster.bindings, hypercall);
}

struct model_engine *model_engine_open(struct outputs *outputs)
{
	static const gva_t interrupt_stacks[MODEL_CPUS];
	struct model_engine *engine = allocate(1, sizeof(*engine));

	require(engine);

	struct probes *probes = &engine->probes;

	target_init(&engine->target, kernel_machine(model_kernel()), NULL);
	engine->target.kernel = model_kernel();
	engine->target.state = TARGET_RUNNING;
	probes_open(probes, &engine->target,
		    &(struct probes_options){ .server = { answer, engine } });
	intake_init(&engine->intake, probes, &engine->roster,
		    (struct event_sink){ send_event, outputs });
	intake_set_kernel(&engine->intake, model_kernel());
	probes->stage = PROBES_READY;
	probes->hits.interrupt_stacks = interrupt_stacks;
	probes->hits.masks = (struct context_masks){ .nmi = 4, .hardirq = 2, .serving_softirq = 1 };
	probes->setup.slots.chunk_count = 1;
	add_sites(&probes->setup.table);
	open_memory(&probes->setup.runtime);
	clock_start(&probes->setup.clock, NS_PER_SECOND, false, 0, 5 * NS_PER_SECOND);
	require(hypercalls_open(&probes->hypercalls) >= 0);
	deliver_event(&engine->intake.delivery,
		      &(struct event){ .type = EVENT_START, .cpus = MODEL_CPUS });
	return engine;
}

const struct tracer *model_engine_attach(struct model_engine *engine, const char *text)
{
	struct setup *setup = &engine->probes.setup;
	struct roster *roster = &engine->roster;
	struct json_object *object = json_tokener_parse(text);
	struct spec_problem problem = { 0 };
	struct spec spec = { 0 };

	require(object && spec_from_json(&spec, object, &problem));

	struct tracer *tracer = tracer_create(&spec, true);

	require(tracer && !roster_add(roster, tracer));
	tracer->info.id = ++roster->last_id;
	require(!tracer_bind(tracer, BIND_NEW_TRACER, &setup->table, &roster->bindings,
			     &setup->notices));
	tracer->cookie = 1ULL << tracer->info.id;
	bindings_announce(&roster->bindings, &setup->table, tracer);
	bindings_enter(&roster->bindings, tracer);
	roster_set_state(roster, tracer, TRACER_ATTACHED);
	spec_free(&spec);
	json_object_put(object);
	return tracer;
}

void model_engine_flush(struct model_engine *engine)
{
	rings_begin(&engine->probes.hits.rings, RINGS_ALL);
	intake_take_marked(&engine->intake);
}

void model_engine_close(struct model_engine *engine)
{
	struct roster *roster = &engine->roster;

	while (roster->tracers.count) {
		struct tracer *tracer = roster->tracers.items[0];

		bindings_renounce(&roster->bindings, &engine->probes.setup.table, tracer, false);
		attach_end(&engine->intake, tracer);
	}
	deliver_event(&engine->intake.delivery,
		      &(struct event){ .type = EVENT_END, .kind = "poweroff" });
	attach_unbind_all(&engine->intake);
	probes_close(&engine->probes);
	roster_free(roster);
	intake_free(&engine->intake);
	free(engine);
}
