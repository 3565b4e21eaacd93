#include "vmm/output/record.h"

#include "vmm/base/hash.h"
#include "vmm/linux/debuginfo.h"
#include "vmm/linux/generated.h"
#include "vmm/linux/modules.h"
#include "vmm/output/origins.h"

#define CACHE_BITS 13

struct cached_place {
	struct place place;
	/* Where its module was in the list, and which loading of it that was. */
	uint32_t module_index;
	uint32_t module_serial;
};

struct namer {
	struct cached_place cache[1 << CACHE_BITS];
	struct place stack[UNWIND_MAX_FRAMES + 1];
	struct place caller; /* in code made at run time, which the cache must not keep */
	struct origins origins;
};

struct namer *namer_create(void)
{
	return allocate(1, sizeof(struct namer));
}

void namer_destroy(struct namer *namer)
{
	free(namer);
}

static void place_name(struct place *place, const struct symbol *symbol)
{
	size_t length = strlen(symbol->name);

	place->name = length ? symbol->name : NULL;
	place->module = symbol->module;
	place->offset = place->address - symbol->address;
	place->size = symbol->size;
	if (length <= UINT16_MAX && emit_is_plain(symbol->name, length))
		place->plain_length = length;
}

void place_find(const struct kernel *kernel, const struct stack_frame *frame, struct place *out)
{
	struct symbol symbol;

	*out = (struct place){ .address = frame->address };
	if (!kernel || !frame->address || !symbol_of_frame(kernel, frame, &symbol))
		return;
	place_name(out, &symbol);
	/* The call lies before a return address, unless that was planted at a function's start. */
	out->source = debuginfo_lines(kernel, frame->address - (frame->is_return && out->offset));
}

static bool module_holds(const struct module *module, const struct place *place)
{
	gva_t call = place->address - 1;

	return module->name == place->module && (call - module->text < module->text_size ||
						 call - module->init_text < module->init_text_size);
}

static bool module_unchanged(const struct kernel *kernel, const struct cached_place *cached)
{
	size_t count;
	const struct module *modules = kernel ? modules_get(kernel, &count) : NULL;

	return modules && cached->module_index < count &&
	       (uint32_t)modules[cached->module_index].serial == cached->module_serial &&
	       module_holds(&modules[cached->module_index], &cached->place);
}

static void remember_module(const struct kernel *kernel, struct cached_place *cached)
{
	size_t count;
	const struct module *modules = modules_get(kernel, &count);

	cached->module_index = UINT32_MAX;
	for (size_t i = 0; i < count; i++) {
		if (module_holds(&modules[i], &cached->place)) {
			cached->module_index = i;
			cached->module_serial = modules[i].serial;
		}
	}
}

static inline struct cached_place *cache_slot(struct namer *namer, gva_t address)
{
	return &namer->cache[hash_to_bits(address, CACHE_BITS)];
}

static inline bool is_name_of(const struct place *place, gva_t address)
{
	return place->address == address && place->name;
}

static const struct place *look_up(struct namer *namer, const struct kernel *kernel, gva_t address)
{
	struct cached_place *cached = cache_slot(namer, address);

	if (is_name_of(&cached->place, address) &&
	    (!cached->place.module || module_unchanged(kernel, cached)))
		return &cached->place;
	place_find(kernel, &(struct stack_frame){ .address = address, .is_return = true },
		   &cached->place);
	if (cached->place.module)
		remember_module(kernel, cached);
	return &cached->place;
}

/* A stack was named while the call was made, when its caller was surely there. */
static const struct place *name_generated_caller(struct namer *namer, const struct event *event,
						 const struct record *record)
{
	const struct call *call = event->call;
	struct symbol symbol;

	if (record->stack_depth && record->stack[0].address == call->caller)
		return &record->stack[0];
	namer->caller = (struct place){ .address = call->caller };
	if (generated_symbol_of_return(event->kernel, call->caller, call->ts, &symbol))
		place_name(&namer->caller, &symbol);
	return &namer->caller;
}

__attribute__((noinline)) static void resolve_slowly(struct namer *namer, const struct event *event,
						     struct record *out)
{
	if (event->type == EVENT_RETIRE)
		memset(namer->cache, 0, sizeof(namer->cache));
	if (!event_is_call(event))
		return;
	out->stack_depth = event->stack ? MIN(event->stack_depth, ARRAY_SIZE(namer->stack)) : 0;
	for (size_t i = 0; i < out->stack_depth; i++) {
		const struct stack_frame *frame = &event->stack[i];

		if (frame->is_return && !frame->name)
			namer->stack[i] = *look_up(namer, event->kernel, frame->address);
		else
			place_find(event->kernel, frame, &namer->stack[i]);
	}
	/* Last, since a later lookup could take its slot. */
	out->caller = look_up(namer, event->kernel, event->call->caller);
	if (!out->caller->name && event->kernel)
		out->caller = name_generated_caller(namer, event, out);
}

/* Most events are calls without a stack, from a known place in the kernel's own text. */
void namer_resolve(struct namer *namer, const struct event *event, struct record *out)
{
	*out = (struct record){ .event = event, .stack = namer->stack };
	if (event->depth >= 0 && event->type == EVENT_RETURN && event->call)
		out->error_lines = origins_follow(&namer->origins, event);
	if (event_is_call(event) && !event->stack) {
		const struct place *known = &cache_slot(namer, event->call->caller)->place;

		out->caller = known;
		if (is_name_of(known, event->call->caller) && !known->module)
			return;
	}
	resolve_slowly(namer, event, out);
}
