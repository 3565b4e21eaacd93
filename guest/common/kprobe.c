/* Hits at any instruction, by the kernel's kprobes. */
#include "guest/common/runtime.h"

#define ENOSPC 28
#define KPROBE_FLAG_GONE 1

static const struct exo_kprobe_kit *kit(void)
{
	return &shared()->kprobe_kit;
}

static uint64_t *member_of(struct exo_kprobe *entry, uint32_t offset)
{
	return (uint64_t *)((uint64_t)entry->kprobe + offset);
}

/* x86 has its instruction pointer behind the breakpoint, where the unwinder would go astray. */
static int before(uint64_t kprobe, uint64_t registers)
{
	struct exo_kprobe *entry =
		(struct exo_kprobe *)(kprobe - offsetof(struct exo_kprobe, kprobe));
	uint64_t *pc = (uint64_t *)(registers + shared()->sampler_kit.pc), trapped = *pc;

	*pc = *member_of(entry, kit()->address);
	trap_report(entry->ops, registers, 0);
	*pc = trapped;
	return 0;
}

/*
 * A kprobe with this handler stays a breakpoint. Else x86 would rewrite the code around it some
 * time later, which an old emulator does not survive, and hits would come in two kinds of context.
 */
static void after(void)
{
}

static struct exo_kprobe *find_entry(uint64_t ops)
{
	for (size_t i = 0; i < EXO_MAX_KPROBES; i++)
		if (shared()->kprobes[i].ops == ops)
			return &shared()->kprobes[i];
	return NULL;
}

/* The kernel takes a kprobe out of a module that goes, and leaves it registered. */
static bool is_alive(struct exo_kprobe *entry, const struct exo_ops *ops)
{
	return *member_of(entry, kit()->address) == ops->target &&
	       !(*(const uint32_t *)member_of(entry, kit()->flags) & KPROBE_FLAG_GONE);
}

static int start(struct exo_kprobe *entry, const struct exo_ops *ops)
{
	memset(entry, 0, sizeof(*entry));
	entry->ops = (uint64_t)ops;
	*member_of(entry, kit()->address) = ops->target;
	*member_of(entry, kit()->before) = (uint64_t)before;
	*member_of(entry, kit()->after) = (uint64_t)after;

	int result = (int)exo_call((uint64_t)entry->kprobe, 0, 0, 0, kit()->add);

	if (result)
		entry->ops = 0;
	return result;
}

int exo_set_kprobe(const struct exo_ops *ops, bool on)
{
	struct exo_kprobe *entry = find_entry((uint64_t)ops);

	if (entry && on && is_alive(entry, ops))
		return (int)(entry - shared()->kprobes);
	if (entry) {
		exo_call((uint64_t)entry->kprobe, 0, 0, 0, kit()->remove);
		entry->ops = 0;
	}
	if (!on)
		return 0;
	entry = entry ?: find_entry(0);
	if (!entry)
		return -ENOSPC;
	return start(entry, ops) ?: (int)(entry - shared()->kprobes);
}
