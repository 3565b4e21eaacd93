#include "vmm/probe/runtime/runtime.h"

#include <stdarg.h>
#include <sys/random.h>

#include "arch/callsite.h"
#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/types.h"
#include "vmm/probe/runtime/padding.h"

#define LONGEST_FILL 16

gva_t runtime_function(const struct runtime *runtime, const char *name, ...)
{
	struct symbol symbol = { 0 };
	va_list names;

	va_start(names, name);
	while (name && (!symbol_find(runtime->kernel, name, 0, &symbol) || symbol.module))
		name = va_arg(names, const char *);
	va_end(names);
	return name ? symbol.address : 0;
}

gva_t runtime_needs(const struct runtime *runtime, const char *name, const char *other_name)
{
	gva_t address = runtime_function(runtime, name, other_name, NULL);

	if (!address)
		error_of(ERROR_UNSUPPORTED, "this kernel has no %s(), which tracing needs", name);
	return address;
}

/* As the linker left it: zeros, or one no-op instruction again and again. */
static bool is_only_fill(const struct exo_anchor *anchor)
{
	for (size_t period = 1; period <= LONGEST_FILL; period++)
		if (!memcmp(anchor, (const char *)anchor + period, sizeof(*anchor) - period))
			return true;
	return false;
}

static int take_in(struct runtime *runtime, const struct exo_anchor *anchor)
{
	uint64_t magic;

	if (is_only_fill(anchor))
		return 0;
	if (anchor->magic != EXO_MAGIC)
		return error_of(
			ERROR_UNSUPPORTED,
			"the far end of the guest's first stack, where the tracer keeps its "
			"state, is in use");
	if (anchor->abi != EXO_ABI)
		return error_of(ERROR_UNSUPPORTED,
				"another release of vmm has traced this guest since it booted; use "
				"that release, or reboot the guest");
	if (kernel_read(runtime->kernel, anchor->resident, &magic, sizeof(magic)) ||
	    magic != EXO_MAGIC)
		return error_of(
			ERROR_UNSUPPORTED,
			"what an earlier vmm left in the guest is damaged; reboot the guest");
	runtime->inherited = true;
	runtime->anchor_state =
		anchor->build == runtime->code.checksum ? ANCHOR_LEFT : ANCHOR_OUTDATED;
	runtime->resident = anchor->resident;
	for (size_t kind = 0; kind < EXO_DETOUR_COUNT; kind++) {
		struct detour *detour = &runtime->detours.all[kind];

		if (!anchor->detours[kind].address)
			continue;
		runtime->detours.planted |= DETOUR(kind);
		detour->address = anchor->detours[kind].address;
		memcpy(detour->original, anchor->detours[kind].original, sizeof(detour->original));
		detour->target = runtime->machine->arch->callsites->call_target(detour->original,
										detour->address);
	}
	return 0;
}

int runtime_open(struct runtime *runtime, struct kernel *kernel)
{
	struct exo_anchor anchor;
	struct task idle;

	runtime->kernel = kernel;
	runtime->machine = kernel_machine(kernel);
	runtime->code = guest_code_for(kernel_arch(kernel));
	if (task_layout_read(kernel, &runtime->layout) ||
	    task_read(kernel, symbol_address(kernel, "init_task"), &idle) ||
	    region_open(&runtime->anchor, kernel, idle.stack + EXO_ANCHOR_OFFSET, sizeof(anchor)) ||
	    region_read(&runtime->anchor, 0, &anchor, sizeof(anchor)) ||
	    take_in(runtime, &anchor)) {
		region_close(&runtime->anchor);
		return -1;
	}
	return 0;
}

void runtime_close(struct runtime *runtime)
{
	struct region *regions[] = { &runtime->anchor, &runtime->shared,     &runtime->cpu_blocks,
				     &runtime->table,  &runtime->next_table, &runtime->rings };

	for (size_t i = 0; i < ARRAY_SIZE(regions); i++)
		region_close(regions[i]);
	pause_free(&runtime->pause);
	*runtime = (struct runtime){ 0 };
}

gva_t runtime_entry_stub(const struct runtime *runtime, unsigned int stub)
{
	return runtime->resident +
	       ((const struct exo_resident *)runtime->code.resident.bytes)->stubs[stub];
}

static int fill_resident(struct runtime *runtime, struct exo_resident *resident)
{
	struct type work;

	if (detour_find(runtime, EXO_DETOUR_TICK))
		return -1;
	if (!type_find(runtime->kernel, "struct work_struct", &work) ||
	    type_size(work) > sizeof(((struct exo_anchor *)0)->work))
		return error_of(ERROR_UNSUPPORTED,
				"this kernel's work items are of an unknown size");
	resident->anchor = runtime->anchor.address;
	resident->gate_target = runtime->detours.all[EXO_DETOUR_GATE].target;
	resident->tick_target = runtime->detours.all[EXO_DETOUR_TICK].target;
	resident->execute_in_process_context =
		runtime_needs(runtime, "execute_in_process_context", NULL);
	resident->init_work = runtime_function(runtime, "__init_work", NULL);
	resident->current = runtime->layout.current;
	resident->first_task = symbol_address(runtime->kernel, "init_task");
	resident->msleep = runtime_needs(runtime, "msleep", NULL);
	return resident->execute_in_process_context && resident->msleep ? 0 : -1;
}

static int write_resident_code(const struct runtime *runtime, struct text *text, gva_t address)
{
	const struct guest_image *image = &runtime->code.resident;
	const struct exo_resident *header = (const struct exo_resident *)image->bytes;
	AUTO_FREE uint8_t *bytes = allocate(1, image->size);

	if (!bytes)
		return -1;
	memcpy(bytes, image->bytes, image->size);
	for (size_t at = header->fixups; at < header->fixups_end; at += sizeof(struct exo_fixup))
		if (branch_relocate(&runtime->guards, (const struct exo_fixup *)(image->bytes + at),
				    bytes, address))
			return -1;
	return text_write(text, address + sizeof(*header), bytes + sizeof(*header),
			  header->fixups - sizeof(*header));
}

int runtime_relocate_resident(const struct runtime *runtime, struct text *text)
{
	return runtime_at_gate(runtime) ? write_resident_code(runtime, text, runtime->resident) : 0;
}

/* The work item of another build's service lies in the anchor that we are about to replace. */
static int check_service_has_left(struct runtime *runtime)
{
	if (runtime->anchor_state != ANCHOR_OUTDATED ||
	    !region_load(&runtime->anchor, MEMBER(exo_anchor, serving)))
		return 0;
	return region_store(&runtime->anchor, MEMBER(exo_anchor, open), 0) ?:
		       error_of(ERROR_BUSY, "an earlier vmm's work item has not ended");
}

/* The code and the anchor land together, so that neither is ever there without the other. */
static int put_resident(struct runtime *runtime)
{
	struct exo_resident header = *(const struct exo_resident *)runtime->code.resident.bytes;
	AUTO_TEXT text = { .kernel = runtime->kernel };
	gva_t address = padding_find(runtime->kernel, header.fixups);
	struct exo_anchor anchor = {
		.magic = EXO_MAGIC,
		.abi = EXO_ABI,
		.build = runtime->code.checksum,
		.resident = address,
	};

	if (!address || check_service_has_left(runtime) || fill_resident(runtime, &header) ||
	    text_write(&text, address, &header, sizeof(header)))
		return -1;
	text_tie(&text);
	if (write_resident_code(runtime, &text, address))
		return -1;
	text_tie(&text);
	if (text_write(&text, runtime->anchor.address, &anchor, sizeof(anchor)) ||
	    text_commit(&text))
		return -1;
	log_debug("resident code at 0x%llx", (unsigned long long)address);
	runtime->resident = address;
	runtime->anchor_state = ANCHOR_LEFT;
	return 0;
}

int runtime_claim(struct runtime *runtime)
{
	if (runtime_is_claimed(runtime))
		return 0;
	if (runtime->anchor_state != ANCHOR_LEFT && put_resident(runtime))
		return -1;
	if (getrandom(&runtime->cookie, sizeof(runtime->cookie), 0) < 0)
		return error_errno("cannot get random bytes");
	if (region_store(&runtime->anchor, MEMBER(exo_anchor, cookie), runtime->cookie))
		return -1;
	runtime->anchor_state = ANCHOR_CLAIMED;
	return 0;
}

bool runtime_is_ours(const struct runtime *runtime)
{
	return !runtime_is_claimed(runtime) ||
	       region_load(&runtime->anchor, MEMBER(exo_anchor, cookie)) == runtime->cookie;
}
