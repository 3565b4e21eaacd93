/*
 * The patcher and its journal. The toy guest checks each state on the way by itself: after every
 * write, its calls must reach their bodies and its own tracers, and its ftrace must be safe.
 */
#include <inttypes.h>

#include "tests/support/toy_oracle.h"
#include "tests/support/toy_trials.h"
#include "vmm/base/buffer.h"
#include "vmm/base/log.h"

#define MOST_TRACERS 4
#define MOVES 24
#define PATIENCE_NS (600 * NS_PER_MS)

static const struct kind {
	const char *keys;
	bool lists;
} kinds[] = {
	{ "", true },
	{ ", 'ret': true", true },
	{ ", 'via': 'hypercall'", true },
	{ ", 'ret': true, 'via': 'hypercall'", true },
	{ ", 'if': 'cpu < 2'", true },
	{ ", 'count': true", false },
};

static struct toy_vmm *vmm;
static struct {
	unsigned int id;
	uint32_t functions;
	bool lists;
} tracers[MOST_TRACERS];

static void update_some_sites(struct toy_guest *guest)
{
	enum toy_tracer wanted[TOY_TRACEABLE];

	for (size_t i = 0; i < TOY_TRACEABLE; i++)
		wanted[i] = toy_random(guest, 2) ? guest->ftrace.wanted[i] :
						   toy_random(guest, TOY_TRACERS);
	toy_begin_update(guest, wanted);
}

static void load_or_unload(struct toy_guest *guest)
{
	if (!toy_unload_module(guest))
		toy_load_module(guest, toy_random(guest, 2));
}

static bool is_harmless(const struct toy_guest *guest, enum toy_name function)
{
	return function != TOY_DO_INIT_MODULE && function != TOY_MACHINE_RESTART &&
	       toy_has(guest, function);
}

static void call_everything(struct toy_guest *guest)
{
	for (enum toy_name function = 0; function <= TOY_TICK; function++)
		if (is_harmless(guest, function))
			toy_call(guest, function, 0, 0);
}

static void be_busy(struct toy_guest *guest)
{
	enum toy_name function = toy_random(guest, 4 * TOY_TICK);
	uint64_t choice = toy_random(guest, 100);

	toy_switch(guest, 1, toy_random(guest, TOY_CPUS));
	if (function <= TOY_TICK && is_harmless(guest, function))
		toy_call(guest, function, 0, 0);
	if (choice == 0)
		update_some_sites(guest);
	if (choice == 1)
		load_or_unload(guest);
}

static bool is_dead(void)
{
	return toy_machine_is_dead(vmm->machine);
}

static void end_obstructions(struct toy_guest *guest)
{
	guest->held_until = guest->hung_until = guest->debugged_until = 0;
}

static void open_vmm(struct toy_guest *guest)
{
	const struct toy_vmm_options options = { .ring_size = (16 << 10) << toy_random(guest, 2) };

	end_obstructions(guest);
	vmm = toy_vmm_open(guest, options);
	memset(tracers, 0, sizeof(tracers));
}

static void attach_some(struct toy_guest *guest, size_t place)
{
	const struct kind *kind = &kinds[toy_random(guest, ARRAY_SIZE(kinds))];
	uint32_t functions = 0;
	AUTO_BUFFER names = { 0 };

	for (size_t count = 1 + toy_random(guest, 6); count--;) {
		enum toy_name function = toy_random(guest, TOY_TICK + 1);

		functions |= TOY_SET(function);
		buffer_printf(&names, "'%s%s'%s", toy_is_in_module(function) ? "toy:" : "",
			      toy_names[function], count ? ", " : "");
	}
	tracers[place].id =
		toy_attach(vmm, "{'functions': [%s]%s}", buffer_text(&names), kind->keys);
	tracers[place].functions = functions;
	tracers[place].lists = kind->lists;
	assert_done(tracers[place].id || is_dead());
}

static void attach_or_detach(struct toy_guest *guest)
{
	size_t place = toy_random(guest, MOST_TRACERS);

	if (!tracers[place].id) {
		attach_some(guest, place);
		return;
	}
	assert_done(!toy_detach(vmm, tracers[place].id) || is_dead());
	tracers[place].id = 0;
}

static void run_for(uint64_t ns)
{
	assert_done(!toy_run(vmm, ns) || is_dead());
}

static void settle(struct toy_guest *guest)
{
	for (int i = 0; i < 1000 && toy_is_busy(guest) && !is_dead(); i++)
		run_for(NS_PER_MS);
	assert_true(!toy_is_busy(guest) || is_dead());
	run_for(100 * NS_PER_MS);
}

/* Whatever has happened, once the guest is quiet each tracer sees just its own functions. */
static void check_tracing(struct toy_guest *guest)
{
	guest->meanwhile = NULL;
	end_obstructions(guest);
	settle(guest);
	toy_flush(vmm);
	assert_true(is_dead() || !toy_count_notices(vmm, "damaged"));
	vmm->events.count = 0;
	call_everything(guest);
	toy_flush(vmm);
	for (size_t i = 0; i < MOST_TRACERS && !is_dead(); i++) {
		for (enum toy_name function = 0; function <= TOY_TICK; function++) {
			size_t seen = toy_count_events(vmm, tracers[i].id, EVENT_ENTRY, function);

			if (seen != (tracers[i].id && tracers[i].lists &&
				     tracers[i].functions & TOY_SET(function) &&
				     is_harmless(guest, function)))
				fail_msg("tracer %u has seen %zu calls of %s", tracers[i].id, seen,
					 toy_names[function]);
		}
	}
	guest->meanwhile = be_busy;
}

static void schedule_death(struct toy_guest *guest)
{
	vmm->machine->last_write = vmm->machine->writes + 1 + toy_random(guest, 200);
}

static void assert_untouched_for_good(struct toy_guest *guest)
{
	toy_assert_untouched(guest);
	toy_run_alone(guest, 50 * NS_PER_MS);
	toy_assert_untouched(guest);
}

/* The vmm that cleans up may die too. */
static void clean_up(struct toy_guest *guest, bool may_die)
{
	open_vmm(guest);
	if (may_die)
		schedule_death(guest);
	assert_done((toy_cleanup(vmm) >= 0 && !toy_stop(vmm)) || is_dead());
	if (!is_dead())
		assert_untouched_for_good(guest);
	toy_vmm_close(vmm);
}

static void replace_vmm(struct toy_guest *guest)
{
	toy_vmm_close(vmm);
	call_everything(guest);
	if (toy_random(guest, 2)) {
		update_some_sites(guest);
		toy_run_alone(guest, toy_random(guest, 2 * PATIENCE_NS));
	}
	if (toy_random(guest, 2))
		clean_up(guest, true);
	open_vmm(guest);
	if (!toy_random(guest, 3))
		schedule_death(guest);
}

/* For less time than any patience of the engine's. */
static void obstruct(struct toy_guest *guest)
{
	uint64_t *until[] = { &guest->held_until, &guest->hung_until, &guest->debugged_until };
	uint64_t end = now_ns() + toy_random(guest, 2 * PATIENCE_NS);

	*until[toy_random(guest, ARRAY_SIZE(until))] = end;
	log_debug("guest: stopped, hung and debugged until %" PRIu64 ", %" PRIu64 " and %" PRIu64,
		  *until[0], *until[1], *until[2]);
}

static void make_a_move(struct toy_guest *guest)
{
	uint64_t choice = toy_random(guest, 16);

	if (!toy_random(guest, 8))
		obstruct(guest);
	if (choice < 6)
		attach_or_detach(guest);
	else if (choice < 8)
		update_some_sites(guest);
	else if (choice < 10)
		load_or_unload(guest);
	else if (choice < 12)
		check_tracing(guest);
	else if (choice < 14)
		run_for(toy_random(guest, 30 * NS_PER_MS));
	else if (choice < 15)
		toy_run_alone(guest, PATIENCE_NS);
	else
		schedule_death(guest);
}

static void any_history_ends_with_the_original_text(struct toy_guest *guest)
{
	guest->meanwhile = be_busy;
	open_vmm(guest);
	for (int i = 0; i < MOVES; i++) {
		make_a_move(guest);
		if (is_dead())
			replace_vmm(guest);
	}
	check_tracing(guest);
	assert_done(!toy_stop(vmm) || is_dead());

	/* One that has never got as far as tracing need not remove what the last one left. */
	bool needs_cleanup = is_dead() || !vmm->machine->doorbell.ring;

	toy_vmm_close(vmm);
	if (needs_cleanup) {
		clean_up(guest, false);
		return;
	}
	assert_untouched_for_good(guest);
	assert_false(toy_expects_host(guest));
}

static void update_all(struct toy_guest *guest, enum toy_tracer tracer)
{
	enum toy_tracer wanted[TOY_TRACEABLE];

	for (size_t i = 0; i < TOY_TRACEABLE; i++)
		wanted[i] = tracer;
	assert_true(toy_begin_update(guest, wanted));
}

static void live_a_short_life(struct toy_guest *guest)
{
	toy_load_module(guest, 0);
	if (!toy_attach(vmm, "{'functions': ['vfs_read', 'toy_probe', 'tp:tick'], 'ret': true}"))
		return;
	update_all(guest, TOY_FUNCTION_TRACER);
	for (int i = 0; i < 100 && toy_is_busy(guest) && !is_dead(); i++)
		run_for(NS_PER_US);
	if (!is_dead())
		assert_done(!toy_stop(vmm) || is_dead());
}

static void a_death_after_any_write_is_cleaned_up(struct toy_guest *guest)
{
	bool has_died = true;

	for (uint64_t writes = 1; has_died; writes++) {
		guest = toy_start_again();
		guest->most_delay = 0;
		open_vmm(guest);
		vmm->machine->last_write = writes;
		live_a_short_life(guest);
		has_died = is_dead();
		toy_vmm_close(vmm);
		call_everything(guest);
		clean_up(guest, false);
		assert_true(has_died || writes > 50);
	}
}

static void the_guest_restores_its_sites_when_vmm_is_dead(struct toy_guest *guest)
{
	toy_load_module(guest, 0);
	open_vmm(guest);
	assert_done(toy_attach(vmm, "{'functions': '*', 'ret': true}"));
	toy_vmm_close(vmm);
	update_all(guest, TOY_DIRECT_CALL);
	toy_run_alone(guest, PATIENCE_NS);
	assert_false(toy_is_busy(guest));
	assert_true(guest->costs.given_up > 0);
	call_everything(guest);
	assert_int_equal(guest->costs.records, 0);
	open_vmm(guest);
	assert_int_equal(toy_cleanup(vmm), 0);
	toy_assert_untouched(guest);
	toy_vmm_close(vmm);
}

static void a_cleanup_counts_the_sites(struct toy_guest *guest)
{
	open_vmm(guest);
	assert_done(toy_attach(vmm, "{'functions': 'vfs_*'}"));
	toy_vmm_close(vmm);
	open_vmm(guest);
	/* Two more are the hooks on do_init_module() and machine_restart(). */
	assert_int_equal(toy_cleanup(vmm), 4 + 2);
	toy_vmm_close(vmm);
}

static void a_cleanup_writes_nothing_to_a_guest_that_was_never_traced(struct toy_guest *guest)
{
	open_vmm(guest);
	assert_int_equal(toy_cleanup(vmm), 0);
	assert_done(!toy_stop(vmm));
	assert_int_equal(vmm->machine->writes, 0);
	toy_vmm_close(vmm);
}

static void later_runs_take_no_more_memory(struct toy_guest *guest)
{
	size_t pages = 0;

	for (int run = 0; run < 4; run++) {
		vmm = toy_vmm_open(guest, (struct toy_vmm_options){ .ring_size = 8192 << run % 2 });
		assert_done(toy_attach(vmm, "{'functions': ['*', 'tp:*'], 'ret': true}"));
		if (run != 1)
			assert_done(!toy_stop(vmm));
		toy_vmm_close(vmm);
		if (run == 1)
			pages = guest->heap.used;
	}
	assert_int_equal(guest->heap.used, pages);
}

static void a_module_is_traced_from_its_init_on(struct toy_guest *guest)
{
	open_vmm(guest);

	unsigned int id = toy_attach(vmm, "{'functions': 'toy:*'}");

	for (size_t loads = 1; loads <= 6; loads++) {
		assert_true(toy_load_module(guest, toy_random(guest, 2)));
		settle(guest);
		assert_true(toy_unload_module(guest));
		if (toy_random(guest, 2))
			settle(guest);
		toy_flush(vmm);
		assert_int_equal(toy_count_events(vmm, id, EVENT_ENTRY, TOY_MODULE_PROBE), loads);
		assert_int_equal(toy_count_events(vmm, id, EVENT_ENTRY, TOY_MODULE_REMOVE), loads);
	}
	assert_done(!toy_stop(vmm));
	assert_true(toy_summary(vmm, id).complete);
	assert_int_equal(guest->costs.given_up, 0);
	toy_vmm_close(vmm);
}

static void a_module_that_loads_during_the_first_attach_is_traced(struct toy_guest *guest)
{
	open_vmm(guest);

	const struct tracer_info *tracer = toy_ask(vmm, "{'functions': '*'}");

	guest->hung_until = TOY_FOR_EVER;
	run_for(NS_PER_MS);
	assert_true(toy_load_module(guest, 0));
	guest->hung_until = 0;

	unsigned int id = toy_await(vmm, tracer);

	settle(guest);
	toy_call(guest, TOY_MODULE_REMOVE, 0, 0);
	assert_done(!toy_stop(vmm));
	assert_int_equal(toy_count_events(vmm, id, EVENT_ENTRY, TOY_MODULE_REMOVE), 1);
	toy_vmm_close(vmm);
}

int main(int count, char **arguments)
{
	static const struct toy_test tests[] = {
		TOY_TEST(any_history_ends_with_the_original_text, 30),
		TOY_TEST(a_death_after_any_write_is_cleaned_up, 1),
		TOY_TEST(the_guest_restores_its_sites_when_vmm_is_dead, 1),
		TOY_TEST(a_cleanup_counts_the_sites, 1),
		TOY_TEST(a_cleanup_writes_nothing_to_a_guest_that_was_never_traced, 1),
		TOY_TEST(later_runs_take_no_more_memory, 1),
		TOY_TEST(a_module_is_traced_from_its_init_on, 2),
		TOY_TEST(a_module_that_loads_during_the_first_attach_is_traced, 1),
	};

	return toy_run_tests(tests, ARRAY_SIZE(tests), arguments[1]);
}
