/* The pairing of entries with returns, and the trees that are built of them. */
#include "tests/support/toy_oracle.h"
#include "tests/support/toy_trials.h"

#define MOVES 400
#define ROOTS (TOY_SET(TOY_VFS_READ) | TOY_SET(TOY_VFS_RENAME))
#define ROOT_NAMES "['vfs_read', 'vfs_rename']"

static struct toy_vmm *vmm;

static unsigned int start(struct toy_guest *guest, const char *keys)
{
	vmm = toy_vmm_open(guest, (struct toy_vmm_options){ 0 });

	unsigned int id = toy_attach(vmm, "{%s}", keys);

	assert_done(id);
	return id;
}

static struct tracer_counters detach(unsigned int id)
{
	assert_done(!toy_detach(vmm, id));
	return toy_summary(vmm, id);
}

static size_t count(unsigned int id, enum event_type type)
{
	return toy_count_events(vmm, id, type, TOY_NAMES);
}

static void assert_listed(unsigned int id, struct toy_wanted wanted)
{
	struct tracer_counters counters = detach(id);

	wanted.returns = true;
	assert_int_equal(toy_assert_events(vmm, id, &wanted), counters.delivered);
	assert_int_equal(counters.lost + counters.in_flight + counters.missed_returns, 0);
}

static bool is_positive(const struct toy_call *call)
{
	return call->value > 0;
}

static bool has_failed(const struct toy_call *call)
{
	return call->result < 0;
}

/* Alone, or several at once, so that each has the others' frames between its own. */
static void trees_are_those_of_the_guests_log(struct toy_guest *guest)
{
	static const struct {
		const char *keys;
		struct toy_wanted wanted;
	} trees[] = {
		{ "'graph': '*'", { ROOTS, .members = TOY_WORKERS } },
		{ "'graph': ['k*', 'tp:tick']",
		  { ROOTS, .members = (TOY_WORKERS & ~TOY_VFS) | TOY_SET(TOY_TICK) } },
		{ "'graph': '*', 'depth': 2", { ROOTS, .members = TOY_WORKERS, .depth = 2 } },
		{ "'graph': 'vfs_*', 'if': 'value > 0'",
		  { ROOTS, .members = TOY_VFS, .keeps = is_positive } },
		{ "'graph': '*', 'if': 'ret < 0'",
		  { ROOTS, .members = TOY_WORKERS, .keeps = has_failed, .whole = true } },
		{ "'graph': 'kfree', 'via': 'hypercall'",
		  { ROOTS, .members = TOY_SET(TOY_KFREE) } },
	};
	uint64_t chosen = 1 << toy_random(guest, ARRAY_SIZE(trees));
	unsigned int ids[ARRAY_SIZE(trees)] = { 0 };

	if (toy_random(guest, 2))
		chosen |= toy_random(guest, 1 << ARRAY_SIZE(trees));
	vmm = toy_vmm_open(guest, (struct toy_vmm_options){ 0 });
	for (size_t i = 0; i < ARRAY_SIZE(trees); i++)
		if (chosen >> i & 1)
			assert_done(ids[i] = toy_attach(vmm, "{'functions': " ROOT_NAMES ", %s}",
							trees[i].keys));
	toy_work(guest, vmm, MOVES);
	for (size_t i = 0; i < ARRAY_SIZE(trees); i++)
		if (ids[i])
			assert_listed(ids[i], trees[i].wanted);
	toy_vmm_close(vmm);
}

/* Also where the tracer has not asked for the functions that enter and leave an interrupt. */
static void an_interrupt_is_no_part_of_the_tree_that_it_interrupts(struct toy_guest *guest)
{
	unsigned int all = start(guest, "'functions': 'vfs_read', 'graph': '*'");
	unsigned int some = toy_attach(vmm, "{'functions': 'vfs_read', 'graph': 'k*'}");
	size_t root = toy_enter(guest, TOY_VFS_READ, 0);

	for (int i = 0; i < 10; i++) {
		toy_take_interrupt(guest);
		toy_enter(guest, TOY_KMALLOC, 0);
		toy_take_interrupt(guest);
		toy_return(guest, 0);
	}
	toy_return(guest, 0);
	assert_true(guest->calls.count - root > 80);
	assert_listed(all, (struct toy_wanted){ TOY_SET(TOY_VFS_READ), .members = TOY_WORKERS });
	assert_listed(some, (struct toy_wanted){ TOY_SET(TOY_VFS_READ),
						 .members = TOY_WORKERS & ~TOY_VFS });
	toy_vmm_close(vmm);
}

static void a_tail_call_lies_inside_its_caller(struct toy_guest *guest)
{
	unsigned int id = start(guest, "'functions': 'vfs_read', 'graph': '*'");

	for (int i = 0; i < 2; i++) {
		toy_enter(guest, TOY_VFS_READ, 0);
		toy_tail_call(guest, TOY_KFREE, 1);
		toy_tail_call(guest, TOY_VFS_READ, 2);
		for (int depth = 0; depth < 3; depth++)
			toy_return(guest, i);
	}
	assert_listed(id, (struct toy_wanted){ TOY_SET(TOY_VFS_READ), .members = TOY_WORKERS });
	toy_vmm_close(vmm);
}

static void a_call_deep_in_its_stack_says_that_its_return_will_not_come(struct toy_guest *guest)
{
	unsigned int id = start(guest, "'functions': 'vfs_read', 'graph': '*'");
	const size_t deepest = 12;
	size_t entries = 0;

	guest->frame_size = 512;
	for (size_t depth = 0; depth < deepest; depth++)
		toy_enter(guest, depth % 2 ? TOY_KFREE : TOY_VFS_READ, 0);
	for (size_t depth = 0; depth < deepest; depth++)
		toy_return(guest, (int64_t)depth);

	struct tracer_counters counters = detach(id);

	assert_in_range(guest->costs.wraps, 1, deepest - 2);
	assert_int_equal(count(id, EVENT_RETURN), guest->costs.wraps);
	assert_int_equal(counters.missed_returns, deepest - guest->costs.wraps);
	assert_false(counters.complete);
	for (size_t i = 0; i < vmm->events.count; i++) {
		if (vmm->events.items[i].type != EVENT_ENTRY)
			continue;
		assert_int_equal(vmm->events.items[i].depth, entries);
		assert_int_equal(vmm->events.items[i].no_return, entries++ >= guest->costs.wraps);
	}
	assert_int_equal(entries, deepest);
	toy_assert_each_event(vmm, id);
	toy_vmm_close(vmm);
}

static void a_return_is_only_for_those_that_saw_the_entry(struct toy_guest *guest)
{
	static const char keys[] = "'functions': 'vfs_read', 'ret': true";
	unsigned int leaves = start(guest, keys), stays = toy_attach(vmm, "{%s}", keys);

	toy_enter(guest, TOY_VFS_READ, 0);
	assert_int_equal(detach(leaves).in_flight, 1);

	unsigned int comes = toy_attach(vmm, "{%s}", keys);

	toy_call(guest, TOY_VFS_READ, 1, 1);
	toy_return(guest, 0);
	assert_listed(stays, (struct toy_wanted){ .roots = TOY_SET(TOY_VFS_READ) });
	assert_listed(comes, (struct toy_wanted){ TOY_SET(TOY_VFS_READ), .keeps = is_positive });
	assert_int_equal(count(leaves, EVENT_RETURN), 0);
	toy_vmm_close(vmm);
}

static void a_call_outlives_the_vmm_that_saw_it_begin(struct toy_guest *guest)
{
	start(guest, "'functions': 'vfs_read', 'ret': true, 'via': 'hypercall'");
	for (int i = 0; i < 2; i++)
		toy_enter(guest, TOY_VFS_READ, 0);
	assert_done(!toy_stop(vmm));
	toy_vmm_close(vmm);
	toy_return(guest, 0);
	assert_int_equal(guest->costs.given_up, 0);

	unsigned int id = start(guest, "'functions': 'vfs_read', 'ret': true");

	toy_return(guest, 0);
	toy_call(guest, TOY_VFS_READ, 1, 1);
	assert_listed(id, (struct toy_wanted){ TOY_SET(TOY_VFS_READ), .keeps = is_positive });
	toy_vmm_close(vmm);
}

static void the_stack_of_a_task_that_has_ended_serves_another(struct toy_guest *guest)
{
	unsigned int id = start(guest, "'functions': 'vfs_read', 'graph': 'kfree'");
	struct toy_task *task = &guest->memory->lists.tasks[guest->task];

	toy_enter(guest, TOY_VFS_READ, 0);
	guest->stacks[guest->task].depth = 0;
	task->pid = task->tgid = 77;
	/* It is deeper than the call that has not returned, and yet no part of its tree. */
	guest->frame_size = 512;
	toy_enter(guest, TOY_VFS_WRITE, 0);
	toy_call(guest, TOY_KFREE, 0, 0);
	toy_return(guest, 0);

	struct tracer_counters counters = detach(id);

	assert_int_equal(count(id, EVENT_ENTRY), 1);
	assert_int_equal(counters.in_flight, 1);
	assert_int_equal(counters.missed_returns, 0);
	toy_vmm_close(vmm);
}

static void a_limit_lets_the_listed_calls_return(struct toy_guest *guest)
{
	unsigned int id = start(guest, "'functions': 'vfs_*', 'ret': true, 'limit': 9");

	toy_work(guest, vmm, MOVES);
	assert_done(!toy_run(vmm, 50 * NS_PER_MS));
	assert_int_equal(toy_summary(vmm, id).in_flight, 0);
	assert_int_equal(count(id, EVENT_ENTRY), 9);
	assert_int_equal(count(id, EVENT_RETURN), 9);
	toy_assert_each_event(vmm, id);
	toy_assert_untouched(guest);
	toy_vmm_close(vmm);
}

int main(int count, char **arguments)
{
	static const struct toy_test tests[] = {
		TOY_TEST(trees_are_those_of_the_guests_log, 12),
		TOY_TEST(an_interrupt_is_no_part_of_the_tree_that_it_interrupts, 1),
		TOY_TEST(a_tail_call_lies_inside_its_caller, 1),
		TOY_TEST(a_call_deep_in_its_stack_says_that_its_return_will_not_come, 1),
		TOY_TEST(a_return_is_only_for_those_that_saw_the_entry, 1),
		TOY_TEST(a_call_outlives_the_vmm_that_saw_it_begin, 1),
		TOY_TEST(the_stack_of_a_task_that_has_ended_serves_another, 1),
		TOY_TEST(a_limit_lets_the_listed_calls_return, 2),
	};

	return toy_run_tests(tests, ARRAY_SIZE(tests), arguments[1]);
}
