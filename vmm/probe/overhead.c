#include "vmm/probe/overhead.h"

#include "vmm/base/error.h"
#include "vmm/base/log.h"

#define OFF 100
#define WINDOW_NS (200 * NS_PER_MS)
/* A shorter burst is no reason to give up on a site. With a window, this stays within a second. */
#define GRACE_NS (700 * NS_PER_MS)
#define LARGEST_DEBT_NS (200 * NS_PER_MS)
/* A site that is still too hot when it comes back gets no grace, and stays off twice as long. */
#define PROBATION_NS NS_PER_SECOND
#define SHORTEST_REST_NS (2 * NS_PER_SECOND)
#define LONGEST_REST_NS (32 * NS_PER_SECOND)
#define ROUNDS 8
#define NAMED_SITES 5

static struct service_call calibration(const struct setup *setup, uint64_t calls)
{
	return (struct service_call){
		.function = runtime_code(&setup->runtime, EXO_CODE_CALIBRATE),
		.arguments = { slot_address(&setup->slots, SLOT_CALIBRATION), calls, ROUNDS },
	};
}

static int measure(struct setup *setup, unsigned int code, struct service_call *call,
		   uint64_t *cost)
{
	struct exo_ops ops = { .tag = exo_tag(SLOT_CALIBRATION, 0, 0) };
	gva_t resume = steps_get(&setup->steps, (struct exo_step){ .code = EXO_CODE_RESUME });

	ops.step = steps_get(&setup->steps, (struct exo_step){ .code = code, .next = resume });
	if (!ops.step)
		return error_set("the guest's room for the tracer's steps is used up; reboot it");

	int result = slot_write(&setup->slots, SLOT_CALIBRATION, &ops) ?:
			     service_call(&setup->runtime, call);

	if (result)
		return result;
	*cost = clock_between(&setup->clock, 0, call->result) * PS_PER_NS / call->arguments[1];
	log_debug("step %u costs %llu ps", code, (unsigned long long)*cost);
	return 0;
}

int overhead_start(struct overhead *overhead, struct setup *setup)
{
	const struct runtime *runtime = &setup->runtime;
	unsigned int record = runtime->fused_records ? EXO_CODE_ENTRY_RESUME : EXO_CODE_ACTION;
	struct service_call counts = calibration(setup, 256), records = calibration(setup, 32);
	int result = 0;

	if (overhead->limit >= OFF)
		return 0;
	if (!service_awaits(runtime, &records))
		result = measure(setup, EXO_CODE_COUNT_RESUME, &counts, &overhead->count_cost);
	result = result ?: measure(setup, record, &records, &overhead->record_cost);
	if (result)
		return result;
	overhead->window_at = now_ns();
	overhead->cpu_count = runtime->cpus;
	overhead->cpus = allocate(runtime->cpus, sizeof(*overhead->cpus));
	return overhead->cpus ? 0 : -1;
}

static void clear_charges(struct overhead *overhead)
{
	for_each_site(site, &overhead->charged) {
		free(site->load.spent);
		site->load.spent = NULL;
	}
	overhead->charged.count = 0;
	for (unsigned int cpu = 0; overhead->cpus && cpu < overhead->cpu_count; cpu++)
		overhead->cpus[cpu].spent = 0;
}

void overhead_free(struct overhead *overhead)
{
	clear_charges(overhead);
	free(overhead->cpus);
	free((void *)overhead->charged.items);
	free((void *)overhead->muted.items);
}

void overhead_charge(struct overhead *overhead, struct site *site, unsigned int cpu, uint64_t ps)
{
	/* What a muted site costs until its patch lands is no reason to mute another. */
	if (!overhead->cpus || site->muted)
		return;
	if (!site->load.spent) {
		if (vector_push(&overhead->charged, site))
			return;
		site->load.spent = calloc(overhead->cpu_count, sizeof(*site->load.spent));
	}
	overhead->cpus[cpu].spent += ps;
	if (site->load.spent)
		site->load.spent[cpu] += ps;
}

/* The sites that one notice is about. */
struct batch {
	struct buffer names;
	size_t count;
};

static void batch_add(struct batch *batch, struct table *table, struct site *site)
{
	table_mark(table, site);
	if (batch->count++ < NAMED_SITES)
		buffer_printf(&batch->names, "%s%s", batch->names.size ? ", " : "",
			      site->function.name);
}

static const char *batch_text(struct batch *batch)
{
	if (batch->count > NAMED_SITES)
		buffer_printf(&batch->names, " and %zu more", batch->count - NAMED_SITES);
	return buffer_text(&batch->names);
}

static bool can_mute(const struct site *site)
{
	return !site->muted && site->needs.wanted && !site->needs.changes_calls && site->load.spent;
}

static struct site *costliest(const struct overhead *overhead, unsigned int cpu)
{
	struct site *found = NULL;
	uint64_t most = 0;

	for_each_site(site, &overhead->charged) {
		if (can_mute(site) && site->load.spent[cpu] > most) {
			most = site->load.spent[cpu];
			found = site;
		}
	}
	return found;
}

static int mute(struct overhead *overhead, struct site *site, uint64_t now)
{
	struct site_load *load = &site->load;
	bool relapses = load->rest && now < load->muted_until + LONGEST_REST_NS;

	if (vector_push(&overhead->muted, site))
		return -1;
	site->muted = true;
	load->rest = relapses ? MIN(2 * load->rest, LONGEST_REST_NS) : SHORTEST_REST_NS;
	load->muted_until = now + load->rest;
	for (unsigned int cpu = 0; cpu < overhead->cpu_count; cpu++)
		overhead->cpus[cpu].spent -= load->spent[cpu];
	return 0;
}

/* Mutes the sites that cost this CPU most, until the rest fits. Returns their number. */
static size_t relieve(struct overhead *overhead, struct setup *setup, unsigned int cpu,
		      uint64_t allowed, uint64_t now)
{
	const uint64_t *spent = &overhead->cpus[cpu].spent;
	double percent = MIN((double)*spent / allowed * overhead->limit, OFF);
	struct batch batch = { 0 };
	struct site *site;

	while (*spent > allowed && (site = costliest(overhead, cpu)) && !mute(overhead, site, now))
		batch_add(&batch, &setup->table, site);
	if (batch.count)
		notices_add(&setup->notices, "muted",
			    "muted %s for a while: tracing took %.0f%% of the time of CPU %u, and "
			    "--max-overhead is %u",
			    batch_text(&batch), percent, cpu, overhead->limit);
	buffer_free(&batch.names);
	return batch.count;
}

static void settle_debt(struct cpu_load *load, uint64_t allowed, uint64_t window_at)
{
	uint64_t owed = load->debt + load->spent;

	if (!load->debt)
		load->in_debt_since = window_at;
	load->debt = MIN(owed - MIN(owed, allowed), LARGEST_DEBT_NS * PS_PER_NS);
}

static size_t mute_costly(struct overhead *overhead, struct setup *setup, uint64_t now)
{
	uint64_t allowed = (now - overhead->window_at) * (PS_PER_NS / OFF) * overhead->limit;
	bool probation = overhead->unmuted_at && now - overhead->unmuted_at < PROBATION_NS;
	size_t count = 0;

	for (unsigned int cpu = 0; cpu < overhead->cpu_count; cpu++) {
		struct cpu_load *load = &overhead->cpus[cpu];

		if (load->spent > allowed &&
		    (probation || (load->debt && now - load->in_debt_since >= GRACE_NS)))
			count += relieve(overhead, setup, cpu, MAX(allowed, 1), now);
		settle_debt(load, allowed, overhead->window_at);
	}
	return count;
}

/* New needs of a site have turned it on already. */
static size_t unmute_rested(struct overhead *overhead, struct setup *setup, uint64_t now)
{
	struct batch batch = { 0 };
	size_t kept = 0;

	for_each_site(site, &overhead->muted) {
		if (site->muted && now < site->load.muted_until) {
			overhead->muted.items[kept++] = site;
			continue;
		}
		if (site->muted && site->needs.wanted)
			batch_add(&batch, &setup->table, site);
		site->muted = false;
	}
	overhead->muted.count = kept;
	if (batch.count) {
		overhead->unmuted_at = now;
		notices_add(&setup->notices, "unmuted", "tracing %s again", batch_text(&batch));
	}
	buffer_free(&batch.names);
	return batch.count;
}

bool overhead_is_due(const struct overhead *overhead)
{
	return overhead->cpus && now_ns() - overhead->window_at >= WINDOW_NS;
}

bool overhead_limit(struct overhead *overhead, struct setup *setup)
{
	uint64_t now = now_ns();
	size_t changed = mute_costly(overhead, setup, now);

	changed += unmute_rested(overhead, setup, now);
	clear_charges(overhead);
	overhead->window_at = now;
	return changed;
}
