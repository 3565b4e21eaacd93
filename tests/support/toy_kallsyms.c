/*
 * The toy kernel's symbols, in each of the three layouts. A token is the character of its number.
 */
#include <stdio.h>
#include <string.h>

#include "tests/support/toy_kernel.h"

#define NAMES_PER_MARKER 256

struct symbol {
	gva_t address;
	char name[40]; /* behind its type */
};

static const struct symbol others[] = {
	{ TOY_BASE, "T_text" },
	{ TOY_AT(btf), "R__start_BTF" },
	{ TOY_AT(text[TOY_FUNCTIONS]), "T_etext" },
	{ TOY_AT(text[0]), "T_stext" },
	{ TOY_AT(text[TOY_FUNCTIONS - 2]), "Thandle_exception" },
	{ TOY_AT(text[TOY_FUNCTIONS - 1]), "Tret_from_exception" },
	{ TOY_AT(tables), "Dswapper_pg_dir" },
	{ TOY_AT(uts), "Dinit_uts_ns" },
	{ TOY_AT(stack), "Dinit_stack" },
	{ TOY_AT(stack) + 8 * TOY_STACK_WORDS, "D__end_init_stack" },
	{ TOY_AT(log.prb), "dprb" },
	{ TOY_AT(frames.addresses), "R__start_orc_unwind_ip" },
	{ TOY_AT(frames.rules), "R__stop_orc_unwind_ip" },
	{ TOY_AT(frames.rules), "R__start_orc_unwind" },
	{ TOY_AT(lists.tasks), "Dinit_task" },
	{ TOY_AT(lists.modules), "dmodules" },
	{ TOY_AT(lists.btf_modules), "dbtf_modules" },
	{ TOY_AT(lists.ftrace_pages_start), "bftrace_pages_start" },
	{ TOY_AT(lists.ftrace_lock), "dftrace_lock" },
	{ TOY_AT(lists.tracepoints), "R__start___tracepoints_ptrs" },
	{ TOY_AT(lists.tracepoint), "R__stop___tracepoints_ptrs" },
	{ TOY_AT(lists.nr_cpu_ids), "Dnr_cpu_ids" },
	{ TOY_AT(lists.current_task), "Dcurrent_task" },
	{ TOY_AT(lists.per_cpu_offset), "D__per_cpu_offset" },
	{ TOY_AT(lists.irq_stack_ptr), "Dirq_stack_ptr" },
	{ TOY_AT(running.system_state), "Dsystem_state" },
	{ TOY_AT(running.tsc_khz), "Dtsc_khz" },
	{ TOY_AT(running.cpu_number), "Dcpu_number" },
	{ TOY_AT(running.preempt_count), "D__preempt_count" },
	{ TOY_AT(end), "B_end" },
};

struct writer {
	struct toy *toy;
	struct symbol symbols[TOY_FUNCTIONS + ARRAY_SIZE(others)];
	size_t count;
};

/* Of aliases, the one with fewer underscores comes first. */
static int symbol_compare(const void *a, const void *b)
{
	const struct symbol *left = a, *right = b;

	if (left->address != right->address)
		return left->address < right->address ? -1 : 1;
	return strcmp(right->name + 1, left->name + 1);
}

/* NULL for a function that has only its number. */
static const char *name_of(const struct toy *toy, size_t number)
{
	size_t name = number - TOY_FIRST_NAMED;

	if (!number)
		return "schedule";
	if (name >= TOY_NAMES || toy_is_in_module(name) ||
	    (name == TOY_FTRACE_OPS_NOP_FUNC && !toy->options.literals))
		return NULL;
	return toy_names[name];
}

static void symbols_collect(struct writer *writer)
{
	const char *without = writer->toy->options.without;

	for (size_t i = 0; i < TOY_FUNCTIONS; i++) {
		struct symbol *symbol = &writer->symbols[writer->count];
		const char *name = name_of(writer->toy, i);

		symbol->address = toy_function(i);
		if (name)
			snprintf(symbol->name, sizeof(symbol->name), "T%s", name);
		else
			snprintf(symbol->name, sizeof(symbol->name), "tfunction_%zu", i);
		writer->count += i < TOY_SPARE_START || i >= TOY_SPARE_END;
	}
	for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
		if (!without || strncmp(others[i].name + 1, without, strlen(without)) != 0)
			writer->symbols[writer->count++] = others[i];
	}
	qsort(writer->symbols, writer->count, sizeof(struct symbol), symbol_compare);
}

static void put(struct toy *toy, const void *bytes, size_t size)
{
	memcpy(toy->memory->kallsyms + toy->kallsyms_size, bytes, size);
	toy->kallsyms_size += size;
}

static size_t table_start(struct toy *toy)
{
	toy->kallsyms_size =
		align_up(toy->kallsyms_size, toy->options.kallsyms == TOY_SELF_RELATIVE ? 4 : 8);
	return toy->kallsyms_size;
}

static void put_offsets(struct writer *writer)
{
	struct toy *toy = writer->toy;
	bool based = toy->options.kallsyms != TOY_SELF_RELATIVE;

	table_start(toy);
	for (size_t i = 0; i < writer->count; i++) {
		gva_t from = based ? TOY_BASE : TOY_AT(kallsyms) + toy->kallsyms_size;

		put(toy, &(uint32_t){ writer->symbols[i].address - from }, 4);
	}
	table_start(toy);
	if (based)
		put(toy, &(gva_t){ TOY_BASE }, 8);
}

static void put_names(struct writer *writer)
{
	uint32_t markers[ARRAY_SIZE(writer->symbols) / NAMES_PER_MARKER + 1];
	struct toy *toy = writer->toy;

	put(toy, &(uint32_t){ writer->count }, 4);

	size_t start = table_start(toy);

	for (size_t i = 0; i < writer->count; i++) {
		uint8_t length = strlen(writer->symbols[i].name);

		if (i % NAMES_PER_MARKER == 0)
			markers[i / NAMES_PER_MARKER] = toy->kallsyms_size - start;
		put(toy, &length, 1);
		put(toy, writer->symbols[i].name, length);
	}
	table_start(toy);
	put(toy, markers, 4 * ((writer->count + NAMES_PER_MARKER - 1) / NAMES_PER_MARKER));
}

static void put_tokens(struct toy *toy)
{
	uint16_t index[256];

	table_start(toy);
	for (size_t i = 0; i < ARRAY_SIZE(index); i++) {
		put(toy, (char[]){ i ? (char)i : '?', '\0' }, 2);
		index[i] = 2 * i;
	}
	table_start(toy);
	put(toy, index, sizeof(index));
}

void toy_write_kallsyms(struct toy *toy)
{
	struct writer writer = { .toy = toy };

	symbols_collect(&writer);
	if (toy->options.kallsyms == TOY_OFFSETS_FIRST)
		put_offsets(&writer);
	put_names(&writer);
	put_tokens(toy);
	if (toy->options.kallsyms != TOY_OFFSETS_FIRST)
		put_offsets(&writer);
}
