/* The engine's state, and what its parts ask of each other. Private to vmm/trace. */
#pragma once

#include "vmm/base/error.h"
#include "vmm/base/lock.h"
#include "vmm/base/log.h"
#include "vmm/probe/clock.h"
#include "vmm/probe/runtime/slots.h"
#include "vmm/probe/runtime/steps.h"
#include "vmm/trace/engine.h"
#include "vmm/trace/frames.h"
#include "vmm/trace/overhead.h"
#include "vmm/trace/rings.h"
#include "vmm/trace/tracer.h"

/* After such a gap, as when we were stopped, the guest may have been through a kexec. */
#define SUSPICIOUS_GAP_NS (400 * NS_PER_MS)
#define SCRATCH_SIZE (128 << 10)

enum phase {
	PHASE_SEARCHING, /* there is no kernel */
	PHASE_RUNNING,
	PHASE_LEAVING, /* the kernel can be read, but nothing is written any more */
};

/* What holds for one boot of the guest. All zero while there is no kernel. */
struct guest {
	struct kernel *kernel;
	struct table table;
	struct runtime runtime;
	struct steps steps;
	struct slots slots;
	struct rings rings;
	struct guest_clock clock;
	struct context_masks masks;
	gva_t *interrupt_stacks; /* per CPU */
	struct exo_counters **credited; /* per chunk and CPU */
	struct line *lines; /* per CPU, while the doorbell is open */
	int doorbell;
	bool doorbell_closing;

	bool checked; /* it can be traced, and `runtime` is open */
	bool cleaned; /* of an earlier vmm's patches */
	bool ready; /* all of our memory and code is in place */
	bool unarmed; /* the table has changes that had to wait for the guest to run */
	bool serving; /* one of the guest's requests */
	bool module_waits; /* before its init, for its sites to be armed */
	bool left_in_order; /* it told us before it went */
	bool read_to_the_end; /* it powers off or its memory is gone, and the tracers know all */
	bool resting; /* it is stopped, and gets no writes from our steps */
	bool damage_told;
	bool untraceable; /* it came after a reboot, when the tracers were there already */
	size_t audited; /* the slot to look at next */
	size_t free_slot; /* no slot before this one is free */
	gva_t ftrace_caller;
	gva_t past_direct_test;
	uint64_t retry_at; /* of the changes that a hung guest could not take; else 0 */
	uint32_t epoch;
	uint64_t stops; /* the machine's count, as last seen */
	uint64_t heartbeat;
	uint64_t clock_wanted;
	uint64_t latest_counter;
	struct overhead overhead;
};

struct engine {
	struct machine *machine;
	struct engine_options options;
	enum phase phase;
	struct guest guest;
	uint64_t resets;
	bool released;
	bool had_kernel;
	bool awaits_guest; /* from engine_change_machine() until there is a kernel again */

	/*
	 * Doorbell threads hold it to read. The main thread holds it to change the bindings, or the
	 * kernel's lists of modules, symbols and prototypes.
	 */
	struct lock lock;

	VECTOR(struct tracer *) tracers;
	VECTOR(struct tracer *) former;
	VECTOR(const struct tracer_info *) infos;
	unsigned int last_id;
	struct frames frames;
	size_t kept_events; /* in all trees */
	struct event plain_event; /* used again and again, so that it need not be cleared */
	char *scratch;
	struct buffer notes;
	uint64_t quiet_until; /* a new tracer's events wait for the end of its attach */

	uint64_t stepped_at; /* last, with the machine watched */
	uint64_t doubts; /* the machine's, that are settled */
	uint64_t longest_gap; /* the last one between two steps that was long */
	uint64_t collected_at;
	uint64_t nudged_at;
	uint64_t searched_at;
	uint64_t searching_since;
};

// NOLINTBEGIN(bugprone-macro-parentheses): the first argument is a name to declare
#define for_each_tracer(each, engine)                                                \
	for (size_t each##_at = 0; each##_at < (engine)->tracers.count; each##_at++) \
		for (struct tracer *each = (engine)->tracers.items[each##_at]; each; each = NULL)
// NOLINTEND(bugprone-macro-parentheses)

/* engine.c */
void engine_lock(struct engine *engine);
void engine_unlock(struct engine *engine);
void engine_send(struct engine *engine, struct event *event);
void engine_notice(struct engine *engine, const char *kind, const char *format, ...)
	PRINTF_LIKE(3, 4);
void engine_report_damage(struct engine *engine, const char *what);
void engine_report_ring_damage(void *engine, unsigned int cpu);
bool engine_is_tracing(const struct engine *engine);

/* Delivers all that the guest has recorded and counted so far. */
void engine_catch_up(struct engine *engine);

/* attach.c */

/* Reads the sites again and gives those that are new to the tracers. Writes nothing. */
int sites_refresh(struct engine *engine);

/* Sets the error if there is none. */
struct tracer *tracer_find(const struct engine *engine, unsigned int id);
void tracer_settle_counters(struct tracer *tracer);

/* After a reboot. */
int tracers_rebind(struct engine *engine);
void tracers_unbind(struct engine *engine);
void tracers_detach_full(struct engine *engine);
int tracers_detach_all(struct engine *engine, bool restore);

/* unmatched.c: sends notices. Before the tracer's end, only of patterns whose module is loaded. */
void unmatched_report(struct engine *engine, struct tracer *tracer, bool at_end);

/* boot.c: the kernel's life. */
int boot_wait_for_ftrace(struct engine *engine);
bool boot_state_is(const struct kernel *kernel, const char *enumerator); /* of system_state */
bool boot_kernel_still_runs(const struct engine *engine);
void boot_leave_kernel(struct engine *engine);
int boot_follow(struct engine *engine, const struct machine_status *status);
void boot_forget_kernel(struct engine *engine);

/* prepare.c: what the guest must have before a site can be turned on. May return RUNTIME_LATER. */
int prepare_check(struct engine *engine);
int prepare_guest(struct engine *engine);
int prepare_check_tracer(const struct engine *engine, const struct tracer *tracer);
/* Refuses a tracer whose pending sites the guest has no memory for, before it takes any. */
int prepare_room(struct engine *engine, const struct tracer *tracer);
int prepare_site(struct engine *engine, struct site *site);
bool prepare_lacks_veneer(const struct runtime *runtime, const struct site *site);

/* What has to be told to the guest again and again. */
void prepare_beat(struct engine *engine);
void prepare_nudge(struct engine *engine);

/* stops.c */

/* For the machine's `before_resume`. */
void stops_before_resume(void *context);

/* Before each step. Returns true if the guest is stopped, and the step has nothing to write. */
bool stops_rest(struct engine *engine, const struct machine_status *status, bool deliver);

/* leftovers.c. Returns the number of sites that it restored in `restored`. */
int leftovers_remove(struct engine *engine, size_t *restored);

/* probes.c: our probes on tracepoints. May return RUNTIME_LATER. */
int probe_register(struct engine *engine, struct site *site);
int probe_unregister(struct runtime *runtime, gva_t ops_address, const struct exo_ops *ops);

/* arm.c */

struct table_change {
	struct tracer *entering;
	struct tracer *const *leaving;
	size_t leaving_count;
};

/*
 * Changes the table, if asked to, and brings the guest into line with it. Those that leave do so
 * even on failure, and one that enters does not. With no `change`, a hung guest is no failure.
 */
int arm(struct engine *engine, const struct table_change *change);

/* During a pause: fails with ERROR_BUSY while the guest may be changing its sites. */
int arm_check_ftrace_is_idle(struct engine *engine);

/* Keeps the time for which each tracer has had sites off. */
void arm_account(struct engine *engine);

/* patcher.c */

enum patch_mode {
	PATCH_ALL,
	PATCH_STEP_ASIDE, /* from the sites that the guest's ftrace is about to change */
};

/* During a pause: reconciles the dirty sites, and makes these detours stand. */
int patcher_run(struct engine *engine, struct text *text, struct hazards *hazards,
		enum patch_mode mode, unsigned int detours);

/* plan.c. Sets the site's path and its ops but for the journal. Returns a direct jump's target. */
gva_t plan_site(struct engine *engine, struct site *site);

/* requests.c: what the guest waits for. Modules wait on unless `everything`. */
int requests_serve(struct engine *engine, bool everything);

/* hypercalls.c */
int hypercalls_open(void *context);
void hypercalls_close(struct engine *engine);

/*
 * judge.c: the work of a site's tracers while the vCPU waits. Appends their verdicts to `out`. An
 * ENTRY that is answered with EXO_ANSWER_ASK_AT_RETURN comes again, so it must not be counted.
 */
void judge_call(struct engine *engine, const struct site *site, const struct call *call,
		const struct exo_question *question, struct exo_answer *answer, struct buffer *out,
		char *scratch);

/* The same for a binding that is `only_handled`. It adds a verdict only if there are events. */
void judge_by_handler(const struct binding *binding, const struct call *call,
		      struct exo_answer *answer, struct buffer *out);

/* calls.c */
struct site *call_decode(const struct guest *guest, unsigned int cpu,
			 const struct exo_record *record, struct call *out);
bool calls_take(void *context, unsigned int cpu, const struct exo_record *record,
		const struct verdicts *verdicts);

/* Drops a tracer's frames. Those whose return it wants stay counted as in flight. */
void calls_forget(struct engine *engine, const struct tracer *tracer);

/* deliver.c */

/* A call as far as it is known. `binding` may be NULL, and so may `exit` and the verdicts. */
struct sighting {
	struct tracer *tracer;
	const struct binding *binding;
	const struct call *entry;
	const struct verdict *entry_verdict;
	const struct call *exit;
	const struct verdict *exit_verdict;
	int depth;
	bool no_return;
};

/* Whether --if keeps it. */
struct expr_result deliver_test(const struct sighting *sighting);
void deliver_entry(struct engine *engine, const struct sighting *sighting);
void deliver_return(struct engine *engine, const struct sighting *sighting);
void deliver_notes(struct engine *engine, struct tracer *tracer, const struct call *call,
		   const struct verdict *verdict);
void deliver_counted(struct tracer *tracer, const struct site *site, uint64_t calls);

/* Counts calls that the guest could not record, and sends the losses that were put off. */
void deliver_lost(struct engine *engine, struct tracer *tracer, unsigned int cpu, uint64_t calls);

/* Counts them at once. Among a table's calls, events are put off so that they can be merged. */
void deliver_loss(struct engine *engine, struct tracer *tracer, struct lost_calls loss);

/* Counts a call that is not kept: as filtered, or as lost if that could not be decided. */
void deliver_rejection(struct engine *engine, struct tracer *tracer, unsigned int cpu,
		       struct expr_result result);

#define CAUSE_NOT_RECORDED "not recorded"
#define CAUSE_NO_RETURN "return not seen"

/* Counts a match against the limit. */
void deliver_match(struct tracer *tracer);

/* tree.c: the events under a call that cannot be sent before it returns. */
struct tree *tree_create(void);

/* Returns the entry's place, or TREE_FULL. */
#define TREE_FULL SIZE_MAX
size_t tree_add_entry(struct engine *engine, struct tree *tree, const struct sighting *sighting,
		      struct site *site);
void tree_add_return(struct engine *engine, struct tree *tree, size_t place,
		     const struct sighting *sighting, struct expr_result condition);
void tree_miss_return(struct tree *tree, size_t place);

enum tree_fate {
	TREE_UNDECIDED,
	TREE_KEPT,
	TREE_REJECTED, /* but for the calls in it that match by themselves */
	TREE_LOST,
};

/* Sends or counts what it holds, and frees it. */
void tree_finish(struct engine *engine, struct tree *tree, struct tracer *tracer,
		 enum tree_fate fate);

/* counters.c: credits the tracers with what the guest has counted since the last time. */
void counters_collect(struct engine *engine);
void counters_credit_answered(struct tracer *tracer);
void counters_free(struct guest *guest);

/* Takes note of what was counted for an earlier vmm, which is credited to nobody. */
int counters_start(struct guest *guest);

/* audit.c: finds sites that something in the guest has overwritten, and has them armed again. */
void audit_next(struct engine *engine);
void audit_all(struct engine *engine);
