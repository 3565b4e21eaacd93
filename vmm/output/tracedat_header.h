/* What a trace.dat says before its records: their layouts, and the names of code and of tasks. */
#pragma once

#include "vmm/base/map.h"
#include "vmm/output/pages.h"
#include "vmm/output/record.h"

enum dat_type {
	DAT_FUNCTION = 1,
	DAT_GRAPH_ENTRY,
	DAT_GRAPH_EXIT,
	DAT_STACK,
	DAT_NOTE,
	DAT_FIRST_TRACEPOINT,
};

/* The guests and the hosts are all little-endian. Records are aligned to 4 bytes only. */
#pragma pack(push, 4)
struct dat_common {
	uint16_t type;
	uint8_t flags;
	uint8_t preempt_count;
	int32_t tid;
};

struct dat_function {
	struct dat_common common;
	uint64_t ip, parent_ip;
};

struct dat_graph_entry {
	struct dat_common common;
	uint64_t func;
	int32_t depth;
};

struct dat_graph_exit {
	struct dat_common common;
	uint64_t func;
	int32_t depth;
	uint64_t retval, calltime, rettime;
};

/* A stack's frames, or a tracepoint's scalar parameters. */
struct dat_words {
	struct dat_common common;
	uint64_t words[];
};

struct dat_note {
	struct dat_common common;
	char text[];
};
#pragma pack(pop)

struct dat_task {
	char comm[TASK_COMM_SIZE];
	uint64_t named_at;
	unsigned int depth; /* of the calls that it is in */
	uint64_t gaps; /* how many there had been when `depth` was last right */
};

struct dat_header {
	struct map symbols; /* an address and its line of kallsyms, to the address in the file */
	struct map addresses; /* those in the file */
	struct buffer kallsyms;
	struct map tasks; /* call_task_key() to a struct dat_task */
	struct map tracepoints; /* the line of a system and the text of a format, to its type */
	struct buffer key;
	bool failed; /* memory ran out */
};

void dat_header_init(struct dat_header *header);
void dat_header_free(struct dat_header *header);

/*
 * Lists a symbol and returns the address under which readers will find its name. That is its own,
 * unless another module or an earlier kernel had a function there.
 */
gva_t dat_header_symbol(struct dat_header *header, const struct place *place);

static inline bool dat_has_parameter(const struct parameter *parameter)
{
	return parameter->kind != SCALAR_NONE && parameter->words && parameter->size <= 8;
}

/* The type of a tracepoint's or an event's records; 0 if there is none left. */
uint16_t dat_header_tracepoint(struct dat_header *header, const struct kernel *kernel,
			       const struct function *function);

/* Appends everything up to the first page. */
void dat_header_emit(const struct dat_header *header, const struct pages *pages,
		     struct buffer *out);
