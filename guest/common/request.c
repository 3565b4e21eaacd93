/* Waiting for the host's main thread, and doing without it. */
#include "guest/common/runtime.h"

#define POLLS_BEFORE_SLEEP 100000
/* A hypervisor may take the hint for an offer of its CPU, which a quick answer is not worth. */
#define POLLS_BEFORE_HINT 256

bool host_is_there(struct patience *patience)
{
	struct exo_shared *all = shared();
	uint64_t heartbeat = host_heartbeat(), limit = READ(all->patience);

	if (!heartbeat)
		return false;
	if (++patience->polls > POLLS_BEFORE_HINT)
		cpu_relax();
	if (!limit)
		return true;

	uint64_t now = cpu_counter();

	if (heartbeat != patience->heartbeat) {
		patience->heartbeat = heartbeat;
		patience->since = now;
	} else if ((int64_t)(now - patience->since) > (int64_t)limit &&
		   READ(all->heartbeat) == heartbeat) {
		/*
		 * The second look is for a vCPU that was itself held up after the first. One stall
		 * is enough: nobody waits again until the heartbeat moves.
		 */
		WRITE(all->requests.abandoned_at, heartbeat);
		return false;
	}
	return true;
}

/* It sleeps in the end, because the host may need this CPU to run the service. */
static bool wait_sleeping(struct patience *patience)
{
	if (patience->polls > POLLS_BEFORE_SLEEP)
		exo_call(1, 0, 0, 0, exo_runtime.msleep);
	return host_is_there(patience);
}

void announce_module(uint64_t module)
{
	struct exo_requests *requests = &shared()->requests;
	struct patience patience = { 0 };
	uint64_t *slot = NULL;

	while (slot ? ACQUIRE(*slot) == module : true) {
		uint64_t *next = &requests->modules[patience.polls % EXO_MODULE_SLOTS], empty = 0;

		if (!slot && __atomic_compare_exchange_n(next, &empty, module, false,
							 __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))
			slot = next;
		if (!wait_sleeping(&patience)) {
			if (slot)
				WRITE(*slot, 0);
			__atomic_fetch_add(&requests->epoch, 1, __ATOMIC_RELEASE);
			return;
		}
	}
}

void announce_leaving(void)
{
	struct patience patience = { 0 };

	RELEASE(shared()->requests.leaving, 1);
	while (ACQUIRE(shared()->requests.leaving) && host_is_there(&patience))
		;
}

/* It cannot sleep: some kernels update ftrace inside stop_machine(). */
static bool announce_update(void)
{
	struct exo_requests *requests = &shared()->requests;
	struct patience patience = { 0 };
	uint32_t update = requests->update + 1;

	RELEASE(requests->update, update);
	while (ACQUIRE(requests->update_reply) != update) {
		if (!host_is_there(&patience)) {
			WRITE(requests->update_reply, update);
			__atomic_fetch_add(&requests->epoch, 1, __ATOMIC_SEQ_CST);
			return false;
		}
	}
	return true;
}

static bool holds_our_patch(const struct exo_ops *ops)
{
	for (uint32_t i = 0; i < ops->size; i++)
		if (((const volatile uint8_t *)ops->address)[i] != ops->patched[i])
			return false;
	return !ops->literal || READ(*(uint64_t *)ops->literal) == (uint64_t)ops;
}

static void restore_site(struct exo_ops *ops)
{
	/* A site whose record has gone lay in text that may be free by now. */
	if (!ops->size ||
	    exo_call(ops->address, 0, 0, 0, exo_runtime.ftrace_location) != ops->address)
		return;
	if (holds_our_patch(ops)) {
		cpu_poke_text(ops->address, ops->original, ops->size);
		if (ops->literal)
			cpu_poke_literal(ops->literal, ops->guest_ops);
	}
	ops->size = 0;
}

static void restore_sites(void)
{
	for (size_t chunk = 0; chunk < EXO_MAX_CHUNKS && shared()->chunks[chunk]; chunk++)
		for (size_t i = 0; i < EXO_CHUNK_OPS; i++)
			restore_site(ops_of_slot(chunk * EXO_CHUNK_OPS + i));
	if (exo_runtime.poke_finish)
		exo_call(0, 0, 0, 0, exo_runtime.poke_finish);
}

/* Stands in for ftrace_modify_all_code(), so it runs with ftrace's and the text's locks held. */
void exo_bracket(uint64_t command)
{
	if (!announce_update())
		restore_sites();
	exo_call(command, 0, 0, 0, exo_runtime.update);
	announce_update();
}
