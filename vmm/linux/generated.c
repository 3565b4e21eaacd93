#include "vmm/linux/generated.h"

#include <pthread.h>
#include <stdio.h>

#include "vmm/linux/parts.h"
#include "vmm/linux/structs.h"

#define OUR_PREFIX "exotrace"
#define FTRACE_TRAMPOLINE "ftrace_trampoline"
#define MAX_TREE_DEPTH 64
#define MAX_LISTED 4096
#define ATTEMPTS 3
#define SIGHTINGS 256
/* A program is freed after an RCU grace period: no other can take its place in this time, */
#define UNREPLACED_NS NS_PER_MS
/* nor come, run and go again in this. */
#define REMEMBERED_NS (10 * NS_PER_MS)
/* A call's time is an estimate, and a program's includes the time that the guest was suspended. */
#define CLOCK_ERROR_NS NS_PER_MS
#define LONGEST_BACKLOG_NS (10 * NS_PER_SECOND)

struct code {
	struct range range;
	uint64_t loaded_at; /* 0 if unknown */
	char name[SYMBOL_MAX_NAME];
};

struct sighting {
	gva_t address;
	uint64_t at; /* by the host's clock */
	uint64_t loaded_at;
	struct symbol symbol; /* without a name if there was nothing */
};

struct generated {
	pthread_mutex_t lock; /* for the rest */
	struct name_pool names;
	struct sighting sightings[SIGHTINGS];
};

struct generated *generated_create(void)
{
	struct generated *generated = allocate(1, sizeof(*generated));

	if (generated)
		pthread_mutex_init(&generated->lock, NULL);
	return generated;
}

void generated_destroy(struct generated *generated)
{
	if (generated)
		name_pool_free(&generated->names);
	free(generated);
}

static uint32_t offset_in(const struct kernel *kernel, const char *type, const char *path)
{
	return field_find(kernel, type, path).offset;
}

static void bpf_describe(const struct kernel *kernel, gva_t entry, struct code *out)
{
	gva_t program = entry - offset_in(kernel, "bpf_prog_aux", "ksym");
	size_t size = MIN(field_find(kernel, "bpf_ksym", "name").size, sizeof(out->name));

	if (kernel_read_string(kernel, 0, entry + offset_in(kernel, "bpf_ksym", "name"), out->name,
			       size) < 0)
		out->name[0] = '\0';
	if (member_read(kernel, entry, "bpf_ksym", "prog"))
		out->loaded_at = member_read(kernel, program, "bpf_prog_aux", "load_time");
}

static void bpf_search(const struct kernel *kernel, gva_t tree, size_t copy, gva_t address,
		       struct code *out)
{
	gva_t roots = tree + offset_in(kernel, "latch_tree_root", "tree");
	gva_t node = kernel_number(kernel, roots + copy * sizeof(gva_t), sizeof(gva_t));
	uint64_t node_offset =
		offset_in(kernel, "bpf_ksym", "tnode") + copy * struct_size(kernel, "rb_node");

	for (size_t depth = 0; node && depth < MAX_TREE_DEPTH; depth++) {
		gva_t entry = node - node_offset;
		gva_t start = member_read(kernel, entry, "bpf_ksym", "start");

		out->range = (struct range){ start, member_read(kernel, entry, "bpf_ksym", "end") -
							    start };
		if (range_has(out->range, address)) {
			bpf_describe(kernel, entry, out);
			return;
		}
		node = member_read(kernel, node, "rb_node",
				   address < start ? "rb_left" : "rb_right");
	}
}

/* A latch tree has two copies. The low bit of its seqcount says which is not being changed. */
static bool bpf_find(const struct kernel *kernel, gva_t address, struct code *out)
{
	gva_t tree = core_symbol(kernel, "bpf_tree");

	for (int attempt = 0; tree && attempt < ATTEMPTS; attempt++) {
		uint32_t sequence = kernel_number(kernel, tree, sizeof(sequence));

		*out = (struct code){ 0 };
		bpf_search(kernel, tree, sequence % 2, address, out);
		if (kernel_number(kernel, tree, sizeof(sequence)) == sequence)
			return out->name[0];
	}
	return false;
}

struct list_search {
	const struct kernel *kernel;
	gva_t address;
	struct range found;
};

static int visit_ftrace_ops(void *context, gva_t node)
{
	struct list_search *search = context;
	const struct kernel *kernel = search->kernel;
	gva_t ops = node - offset_in(kernel, "ftrace_ops", "list");

	search->found = (struct range){ member_read(kernel, ops, "ftrace_ops", "trampoline"),
					member_read(kernel, ops, "ftrace_ops", "trampoline_size") };
	return range_has(search->found, search->address);
}

static int visit_kprobe_page(void *context, gva_t node)
{
	struct list_search *search = context;
	const struct kernel *kernel = search->kernel;
	gva_t page = node - offset_in(kernel, "kprobe_insn_page", "list");

	search->found = (struct range){ member_read(kernel, page, "kprobe_insn_page", "insns"),
					kernel_page_size(kernel) };
	return range_has(search->found, search->address);
}

static bool trampoline_find(const struct kernel *kernel, gva_t address, struct code *out)
{
	const uint32_t pages = offset_in(kernel, "kprobe_insn_cache", "pages");
	const struct {
		const char *name, *variable;
		uint32_t head;
		int (*visit)(void *context, gva_t node);
	} lists[] = {
		{ FTRACE_TRAMPOLINE, "ftrace_ops_trampoline_list", 0, visit_ftrace_ops },
		{ "kprobe_insn_page", "kprobe_insn_slots", pages, visit_kprobe_page },
		{ "kprobe_optinsn_page", "kprobe_optinsn_slots", pages, visit_kprobe_page },
	};
	struct list_search search = { .kernel = kernel, .address = address };

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		gva_t variable = core_symbol(kernel, lists[i].variable);

		if (!variable || list_walk(kernel, variable + lists[i].head, MAX_LISTED,
					   lists[i].visit, &search) <= 0)
			continue;
		*out = (struct code){ .range = search.found };
		snprintf(out->name, sizeof(out->name), "%s", lists[i].name);
		return true;
	}
	return false;
}

const char *generated_module(const char *name)
{
	if (!strcmp(name, FTRACE_TRAMPOLINE))
		return "__builtin__ftrace";
	return strstr(name, "kprobe_") == name ? "__builtin__kprobes" : "bpf";
}

bool generated_is_ours(const char *name)
{
	return !strncmp(name, OUR_PREFIX, strlen(OUR_PREFIX));
}

static bool may_be_generated(const struct kernel *kernel, gva_t address)
{
	return address_is_kernel(address) && !range_has(kernel->space.image, address) &&
	       !symbol_set_region(&kernel->symbols, address);
}

static struct sighting look_at(const struct kernel *kernel, gva_t address)
{
	struct sighting sighting = { .address = address, .at = now_ns() };
	struct generated *generated = kernel->generated;
	struct code code;

	if (!bpf_find(kernel, address, &code) && !trampoline_find(kernel, address, &code))
		return sighting;
	sighting.loaded_at = code.loaded_at;
	sighting.symbol = (struct symbol){ .module = generated_module(code.name),
					   .address = code.range.start,
					   .size = code.range.size,
					   .type = 't' };
	pthread_mutex_lock(&generated->lock);
	sighting.symbol.name = name_pool_intern(&generated->names, code.name);
	pthread_mutex_unlock(&generated->lock);
	return sighting;
}

bool generated_symbol_at(const struct kernel *kernel, gva_t address, struct symbol *out)
{
	if (!may_be_generated(kernel, address))
		return false;
	*out = look_at(kernel, address).symbol;
	return out->name;
}

/* A recent sighting saves the search, and names the last calls of a program that has just gone. */
static struct sighting recall_or_look_at(const struct kernel *kernel, gva_t address)
{
	struct generated *generated = kernel->generated;
	struct sighting *slot = &generated->sightings[(address ^ address >> 8) % SIGHTINGS];

	pthread_mutex_lock(&generated->lock);

	struct sighting sighting = *slot;

	pthread_mutex_unlock(&generated->lock);

	uint64_t age = sighting.address == address && sighting.symbol.name ?
			       now_ns() - sighting.at :
			       UINT64_MAX;

	if (age < UNREPLACED_NS)
		return sighting;

	struct sighting fresh = look_at(kernel, address);

	if (!fresh.symbol.name && age < REMEMBERED_NS)
		return sighting;
	pthread_mutex_lock(&generated->lock);
	*slot = fresh;
	pthread_mutex_unlock(&generated->lock);
	return fresh;
}

bool generated_symbol_of_return(const struct kernel *kernel, gva_t address, uint64_t ts,
				struct symbol *out)
{
	if (!may_be_generated(kernel, address - 1))
		return false;

	struct sighting sighting = recall_or_look_at(kernel, address - 1);
	bool came_later = ts && sighting.loaded_at > ts + CLOCK_ERROR_NS &&
			  sighting.loaded_at < ts + LONGEST_BACKLOG_NS;

	*out = sighting.symbol;
	return out->name && !came_later && !generated_is_ours(out->name);
}
