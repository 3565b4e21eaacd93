#include "vmm/probe/runtime/detour.h"

#include "arch/callsite.h"
#include "vmm/base/error.h"
#include "vmm/linux/symbols.h"
#include "vmm/probe/runtime/runtime.h"

#define MOST_FUNCTION_BYTES 4096
/* With call-depth tracking, x86 calls go to a thunk in the padding before the function. */
#define THUNK_BYTES 16
/* riscv64 calls with two instructions, and a CPU can be interrupted between them. */
#define PAIR_SIZE 8

static const struct detour_place {
	const char *purpose;
	unsigned int stub;
	const char *callers[3];
	const char *callees[3];
} places[EXO_DETOUR_COUNT] = {
	[EXO_DETOUR_GATE] = { "stop it before its first initcall",
			      EXO_STUB_GATE,
			      { "kernel_init_freeable", "kernel_init" },
			      { "init_mm_internals" } },
	[EXO_DETOUR_TICK] = { "call its functions",
			      EXO_STUB_TICK,
			      { "update_process_times" },
			      { "run_posix_cpu_timers", "rcu_sched_clock_irq" } },
	[EXO_DETOUR_UPDATE] = { "learn of its own ftrace updates",
				EXO_STUB_UPDATE,
				{ "arch_ftrace_update_code", "__ftrace_modify_code" },
				{ "ftrace_modify_all_code" } },
};

static size_t count_calls(struct runtime *runtime, const struct symbol *caller, gva_t callee,
			  struct detour *out)
{
	const struct arch_callsites *calls = runtime->machine->arch->callsites;
	size_t size = MIN(caller->size, MOST_FUNCTION_BYTES), found = 0;
	uint8_t code[MOST_FUNCTION_BYTES];
	struct symbol holder;

	if (kernel_read(runtime->kernel, caller->address, code, size))
		return 0;
	for (size_t at = 0; at + calls->call_size <= size; at += calls->call_alignment) {
		gva_t target = calls->call_target(code + at, caller->address + at);

		if (target != callee &&
		    (calls->call_alignment != 1 || callee - target > THUNK_BYTES ||
		     !symbol_at(runtime->kernel, target, &holder) ||
		     strncmp(holder.name, "__pfx_", strlen("__pfx_")) != 0))
			continue;
		*out = (struct detour){ .address = caller->address + at, .target = callee };
		memcpy(out->original, code + at, calls->call_size);
		found++;
	}
	return found;
}

/*
 * Where two functions bear the name, one is the generic one that nothing calls. An architecture's
 * own is linked first.
 */
static bool find_call(struct runtime *runtime, const char *name, gva_t callee, struct detour *out)
{
	struct symbol caller;
	struct detour found;

	if (!name || !callee || !symbol_find(runtime->kernel, name, 0, &caller) ||
	    count_calls(runtime, &caller, callee, &found) != 1)
		return false;
	*out = found;
	return true;
}

int detour_find(struct runtime *runtime, enum exo_detour_kind kind)
{
	const struct detour_place *place = &places[kind];

	if (runtime->detours.all[kind].address)
		return 0;
	for (size_t i = 0; place->callees[i]; i++)
		for (size_t j = 0; place->callers[j]; j++)
			if (find_call(runtime, place->callers[j],
				      runtime_function(runtime, place->callees[i], NULL),
				      &runtime->detours.all[kind]))
				return 0;
	return error_of(ERROR_UNSUPPORTED,
			"this kernel has no plain call of %s() in %s(), which we need to %s",
			place->callees[0], place->callers[0], place->purpose);
}

static int read_call(struct runtime *runtime, struct pause *pause, const struct detour *detour,
		     uint8_t *bytes)
{
	size_t size = runtime->machine->arch->callsites->call_size;

	if (size == PAIR_SIZE &&
	    hazards_include(&pause->hazards, runtime->kernel, detour->address + 4))
		return error_of(ERROR_BUSY, "a vCPU may be in the middle of a call that we change");
	return text_read(&pause->text, detour->address, bytes, size);
}

static int write_entry(const struct runtime *runtime, struct text *text, enum exo_detour_kind kind,
		       const struct exo_detour *entry)
{
	return text_write(text,
			  runtime->anchor.address + offsetof(struct exo_anchor, detours[kind]),
			  entry, sizeof(*entry));
}

/* The journal's entry comes before the call is turned, and goes after that is undone. */
static int plant(struct runtime *runtime, struct pause *pause, enum exo_detour_kind kind)
{
	const struct arch_callsites *calls = runtime->machine->arch->callsites;
	const struct detour *detour = &runtime->detours.all[kind];
	uint8_t bytes[CALLSITE_MAX_SIZE];

	if (detour_find(runtime, kind) || read_call(runtime, pause, detour, bytes))
		return -1;
	if (memcmp(bytes, detour->original, calls->call_size) != 0 ||
	    !calls->call_retarget(bytes, detour->address,
				  runtime_entry_stub(runtime, places[kind].stub)))
		return error_of(ERROR_UNSUPPORTED,
				"something has changed %s(), which we need to %s; remove any "
				"kprobe there",
				places[kind].callers[0], places[kind].purpose);

	struct exo_detour entry = { .address = detour->address };

	memcpy(entry.original, detour->original, sizeof(entry.original));
	return write_entry(runtime, &pause->text, kind, &entry) ?:
		       text_write(&pause->text, detour->address, bytes, calls->call_size);
}

static bool leads_to_us(const struct runtime *runtime, const uint8_t *bytes, gva_t address)
{
	gva_t target = runtime->machine->arch->callsites->call_target(bytes, address);

	return target - runtime->resident < 2 * runtime->code.resident.size;
}

static int lift(struct runtime *runtime, struct pause *pause, enum exo_detour_kind kind)
{
	const struct detour *detour = &runtime->detours.all[kind];
	size_t size = runtime->machine->arch->callsites->call_size;
	uint8_t bytes[CALLSITE_MAX_SIZE];

	if (read_call(runtime, pause, detour, bytes) ||
	    (leads_to_us(runtime, bytes, detour->address) &&
	     text_write(&pause->text, detour->address, detour->original, size)))
		return -1;
	return write_entry(runtime, &pause->text, kind, &(struct exo_detour){ 0 });
}

int detours_plant(struct runtime *runtime, struct pause *pause, unsigned int wanted)
{
	for (size_t kind = 0; kind < EXO_DETOUR_COUNT; kind++)
		if (wanted & ~runtime->detours.planted & DETOUR(kind) &&
		    plant(runtime, pause, kind))
			return -1;
	return 0;
}

int detours_lift_and_commit(struct runtime *runtime, struct pause *pause, unsigned int wanted)
{
	for (size_t kind = 0; kind < EXO_DETOUR_COUNT; kind++)
		if (runtime->detours.planted & ~wanted & DETOUR(kind) && lift(runtime, pause, kind))
			return -1;
	if (text_commit(&pause->text))
		return -1;
	runtime->detours.planted = wanted;
	return 0;
}

int detours_set(struct runtime *runtime, struct pause *pause, unsigned int wanted)
{
	return detours_plant(runtime, pause, wanted) ?:
		       detours_lift_and_commit(runtime, pause, wanted);
}

/* In the first of the place's callers that has a call into the resident code. */
static gva_t find_stray(const struct runtime *runtime, enum exo_detour_kind kind, uint8_t *bytes)
{
	const struct arch_callsites *calls = runtime->machine->arch->callsites;
	uint8_t code[MOST_FUNCTION_BYTES];
	struct symbol caller;

	for (const char *const *name = places[kind].callers; *name; name++) {
		if (!symbol_find(runtime->kernel, *name, 0, &caller))
			continue;

		size_t size = MIN(caller.size, sizeof(code));

		if (kernel_read(runtime->kernel, caller.address, code, size))
			continue;
		for (size_t at = 0; at + calls->call_size <= size; at += calls->call_alignment) {
			if (leads_to_us(runtime, code + at, caller.address + at)) {
				memcpy(bytes, code + at, calls->call_size);
				return caller.address + at;
			}
		}
	}
	return 0;
}

/* The tick has a choice of callees, and its stub knows which was taken. */
static gva_t stray_callee(const struct runtime *runtime, enum exo_detour_kind kind)
{
	gva_t known = 0;

	if (kind == EXO_DETOUR_TICK)
		kernel_read(runtime->kernel,
			    runtime->resident + offsetof(struct exo_resident, tick_target), &known,
			    sizeof(known));
	for (const char *const *name = places[kind].callees; *name; name++) {
		gva_t callee = runtime_function(runtime, *name, NULL);

		if (kind != EXO_DETOUR_TICK || callee == known)
			return callee;
	}
	return 0;
}

void detours_adopt_strays(struct runtime *runtime)
{
	static const enum exo_detour_kind kinds[] = { EXO_DETOUR_TICK, EXO_DETOUR_UPDATE };

	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
		struct detour stray = { .target = stray_callee(runtime, kinds[i]) };

		if (runtime->detours.planted & DETOUR(kinds[i]) || !stray.target)
			continue;
		stray.address = find_stray(runtime, kinds[i], stray.original);
		if (stray.address && runtime->machine->arch->callsites->call_retarget(
					     stray.original, stray.address, stray.target)) {
			runtime->detours.all[kinds[i]] = stray;
			runtime->detours.planted |= DETOUR(kinds[i]);
		}
	}
}

int detours_change(struct runtime *runtime, unsigned int wanted)
{
	struct pause *pause = &runtime->pause;

	if (wanted == runtime->detours.planted && (runtime_is_claimed(runtime) || !wanted))
		return 0;

	int result = pause_begin(runtime, pause);

	if (result)
		return result;
	result = wanted ? runtime_claim(runtime) : 0;
	return pause_end(runtime, pause, result ?: detours_set(runtime, pause, wanted));
}
