/*
 * Brings sites into line with the table. It trusts no memory of earlier writes: each time it reads
 * the bytes, and the journal says which of them are ours. The journal is written before the text.
 */
#include "vmm/probe/patch.h"
#include "vmm/probe/runtime/lookup.h"
#include "vmm/trace/core.h"

/* A stack may keep an old interrupt frame for as long as its CPU is idle. */
#define MOST_HAZARD_WAITS 200

struct patcher {
	struct engine *engine;
	struct guest *guest;
	struct text *text;
	struct hazards *hazards;
	enum patch_mode mode;
	struct site_list lifted;
	bool again; /* a site was lifted, to be planted differently */
	bool blocked;
	size_t yielded;
	const struct site *first_yielded;
	const char *reason;
	struct slot_run unwritten;
	struct lookup lookup;
};

static bool is_hazardous(struct patcher *patcher, struct site *site)
{
	if (!site->callsite.is_pair ||
	    !hazards_include(patcher->hazards, patcher->guest->kernel, site->callsite.address + 4))
		return false;
	patcher->blocked = site->dirty = true;
	return true;
}

static int lift(struct patcher *patcher, struct site *site, const struct patch_view *view,
		enum site_state state)
{
	if (patch_lift_is_hazardous(&site->callsite, view) && is_hazardous(patcher, site))
		return 0;
	site->state = state;
	if (!patch_is_there(view))
		return 0;
	return patch_lift(patcher->text, &site->callsite, view) ?:
								  vector_push(&patcher->lifted, site);
}

static int yield(struct patcher *patcher, struct site *site, const struct patch_view *view,
		 const char *reason)
{
	if (site->state != SITE_YIELDED && !patcher->yielded++) {
		patcher->first_yielded = site;
		patcher->reason = reason;
	}
	return lift(patcher, site, view, SITE_YIELDED);
}

/* Where a call goes on when our steps are done, so that the guest's own tracer sees it too. */
static bool find_chain(const struct patcher *patcher, struct site *site,
		       const struct patch_view *view)
{
	const struct guest *guest = patcher->guest;
	const struct runtime *runtime = &guest->runtime;
	struct exo_ops *ops = &site->ops;

	ops->chain = ops->chain_jump = 0;
	ops->guest_ops = view->guest_ops;
	if (view->branch == BRANCH_NONE)
		return true;
	if (view->branch == BRANCH_UNKNOWN ||
	    (runtime->veneer && view->target == runtime->veneer) ||
	    view->target - runtime->resident < runtime->code.resident.size)
		return false;
	if (!site->callsite.literal) {
		*(view->branch == BRANCH_CALL ? &ops->chain : &ops->chain_jump) = view->target;
		return true;
	}
	/* ftrace_caller would find our ops in the literal, and come straight back. */
	if (runtime->direct_call &&
	    kernel_read(guest->kernel, view->guest_ops + runtime->direct_call, &ops->chain,
			sizeof(gva_t)))
		return false;
	ops->chain = ops->chain ?: guest->past_direct_test;
	return ops->chain != runtime_site_door(runtime);
}

static bool encode(const struct guest *guest, struct site *site, gva_t direct, uint8_t *bytes)
{
	const struct runtime *runtime = &guest->runtime;
	const struct arch_callsites *callsites = runtime->machine->arch->callsites;
	const struct callsite *callsite = &site->callsite;

	if (direct && callsites->encode(callsite, BRANCH_JUMP, direct, bytes)) {
		site->path = PATH_DIRECT;
		return true;
	}
	if (callsite->only_reaches_ftrace)
		return callsites->encode(callsite, BRANCH_CALL, guest->ftrace_caller, bytes);
	return callsites->encode(callsite, BRANCH_CALL,
				 runtime_past_pad(runtime, runtime_site_door(runtime)), bytes) ||
	       (runtime->veneer &&
		callsites->encode(callsite, BRANCH_CALL, runtime->veneer, bytes));
}

static int plant(struct patcher *patcher, struct site *site, const struct patch_view *view,
		 gva_t direct)
{
	const struct callsite *callsite = &site->callsite;
	const struct slots *slots = &patcher->guest->slots;
	gva_t address = slot_address(slots, site->slot);
	uint8_t bytes[CALLSITE_MAX_SIZE];

	if (!find_chain(patcher, site, view))
		return yield(patcher, site, view, "something else has changed the code there");
	if (!encode(patcher->guest, site, direct, bytes))
		return yield(patcher, site, view, "our code is out of a branch's reach");
	if (view->text_is_ours && memcmp(bytes, site->ops.patched, callsite->size) != 0) {
		patcher->again = site->dirty = true;
		return lift(patcher, site, view, SITE_OFF);
	}
	if (!view->text_is_ours && site->hazard_waits++ == MOST_HAZARD_WAITS)
		return yield(patcher, site, view,
			     "a CPU may be interrupted in the middle of the site");
	if (!view->text_is_ours && is_hazardous(patcher, site))
		return 0;
	site->hazard_waits = 0;
	site->state = SITE_ON;
	site->ops.size = callsite->size;
	memcpy(site->ops.original, view->bytes + PATCH_BEFORE, callsite->size);
	memcpy(site->ops.patched, bytes, callsite->size);
	return patch_plant(patcher->text, callsite, view, address, bytes);
}

/* A site whose text has gone, or is somewhere else now, starts a new journal. */
static int follow_move(struct patcher *patcher, struct site *site)
{
	gva_t ops = slot_address(&patcher->guest->slots, site->slot);
	const struct callsite *callsite = &site->callsite;

	if (site->present && site->ops.address == callsite->address)
		return 0;
	if (site->ops.address)
		lookup_remove(&patcher->lookup, site->ops.resume, ops);
	site->ops = (struct exo_ops){ 0 };
	site->state = SITE_OFF;
	if (!site->present)
		return 0;
	site->ops.address = callsite->address;
	site->ops.resume = callsite->address + callsite->size;
	site->ops.literal = callsite->literal;
	return lookup_enter(&patcher->lookup, site->ops.resume, ops);
}

static int reconcile_function(struct patcher *patcher, struct site *site)
{
	struct patch_view view = { 0 };

	if (follow_move(patcher, site) ||
	    (site->present && patch_look(patcher->text, &site->callsite, &site->ops,
					 slot_address(&patcher->guest->slots, site->slot), &view)))
		return -1;
	site->shared = view.branch == BRANCH_CALL || view.branch == BRANCH_JUMP;

	gva_t direct = plan_site(patcher->engine, site);

	if (!site->present || (site->path == PATH_NONE && !site->hook))
		return lift(patcher, site, &view, SITE_OFF);
	if (patcher->mode == PATCH_STEP_ASIDE && site->in_use)
		return lift(patcher, site, &view, SITE_ASIDE);
	if (patcher->guest->steps.failed)
		return yield(patcher, site, &view, "the guest's room for steps is used up");
	if (prepare_lacks_veneer(&patcher->guest->runtime, site))
		return lift(patcher, site, &view, SITE_OFF);
	return plant(patcher, site, &view, direct);
}

static int reconcile(struct patcher *patcher, struct site *site)
{
	site->dirty = !site->slot && site->present && site->bindings.count;
	if (!site->slot)
		return 0;
	patcher->guest->steps.failed = false;
	if (!site->function.is_tracepoint) {
		if (reconcile_function(patcher, site))
			return -1;
	} else {
		plan_site(patcher->engine, site);
		site->state = site->registered && site->path != PATH_NONE &&
					      !patcher->guest->steps.failed ?
				      SITE_ON :
				      SITE_OFF;
	}
	return slot_queue(&patcher->guest->slots, &patcher->unwritten, site->slot, &site->ops);
}

static int clear_journals(struct patcher *patcher)
{
	for_each_site(site, &patcher->lifted) {
		site->ops.size = 0;
		/* The guest may free what these name while a task sleeps in a hook. */
		if (site->hook || site->state == SITE_OFF)
			site->ops.chain = site->ops.chain_jump = 0;
		if (slot_queue(&patcher->guest->slots, &patcher->unwritten, site->slot, &site->ops))
			return -1;
	}
	patcher->lifted.count = 0;
	return slots_flush(&patcher->guest->slots, &patcher->unwritten);
}

static int run_batch(struct patcher *patcher, unsigned int detours)
{
	struct runtime *runtime = &patcher->guest->runtime;
	struct site_list *dirty = &patcher->guest->table.dirty;
	size_t kept = 0;
	/* The update detour must stand before the first site does, and until the last has gone. */
	int result = detours_plant(runtime, patcher->text, patcher->hazards, detours);

	patcher->again = patcher->blocked = false;
	for_each_site(site, dirty)
		result = result ?: reconcile(patcher, site);
	if (patcher->again || patcher->blocked)
		detours |= runtime->planted & DETOUR(EXO_DETOUR_UPDATE);
	if (lookup_flush(&patcher->lookup) || result ||
	    slots_flush(&patcher->guest->slots, &patcher->unwritten) ||
	    detours_lift(runtime, patcher->text, patcher->hazards, detours) ||
	    detours_commit(runtime, patcher->text, detours) || clear_journals(patcher))
		result = -1;
	for_each_site(site, dirty) {
		site->dirty |= result != 0;
		if (site->dirty)
			dirty->items[kept++] = site;
	}
	dirty->count = kept;
	return result;
}

int patcher_run(struct engine *engine, struct text *text, struct hazards *hazards,
		enum patch_mode mode, unsigned int detours)
{
	struct patcher patcher = { engine,	 &engine->guest,
				   text,	 hazards,
				   .mode = mode, .lookup.table = &engine->guest.runtime.table };
	int result = run_batch(&patcher, detours);

	if (!result && patcher.again)
		result = run_batch(&patcher, detours);
	free((void *)patcher.lifted.items);
	if (patcher.yielded == 1)
		engine_notice(engine, "yielded", "%s is not traced: %s",
			      patcher.first_yielded->function.name, patcher.reason);
	else if (patcher.yielded)
		engine_notice(engine, "yielded", "%s and %zu more functions are not traced: %s",
			      patcher.first_yielded->function.name, patcher.yielded - 1,
			      patcher.reason);
	if (!result && patcher.blocked)
		return error_of(ERROR_BUSY, "a vCPU may be in the middle of a site");
	return result;
}
