/* The memory of the toy kernel. Its structs have the members that vmm/linux reads, in any order. */
#pragma once

#include <elf.h>
#include <stddef.h>

#include "proto/address.h"
#include "tests/support/toy_names.h"

#define TOY_BASE 0xffffffff80000000ULL
#define TOY_BLOCK (2U << 20)
#define TOY_FUNCTIONS 1000
#define TOY_FUNCTION_SIZE 64
/* No function has these numbers: their text is spare. */
#define TOY_SPARE_START 900
#define TOY_SPARE_END 990
#define TOY_PAGE 4096
#define TOY_HEAP_PAGES 480
#define TOY_CPUS 2
#define TOY_TASKS 4
#define TOY_STACK_WORDS 1024
#define TOY_LOG_COUNT_BITS 3
#define TOY_LOG_SIZE_BITS 8
#define TOY_SITES 8
#define TOY_RULES 8
#define TOY_PROBES 4

struct toy_list {
	gva_t next, prev;
};

struct toy_thread {
	gva_t pc, sp, fp;
};

struct toy_task {
	struct toy_list tasks, thread_node;
	gva_t stack, mm, signal, real_parent, group_leader;
	uint64_t start_time, switches;
	int32_t pid, tgid, cpu, on_cpu, state, exit_state;
	uint64_t preempt_count;
	char comm[16];
	struct toy_thread thread;
};

struct toy_saved {
	uint64_t registers[31];
	uint64_t pc, status, flags, sp;
	uint64_t record[3];
};

struct toy_rule {
	int16_t sp_offset, bp_offset;
	uint16_t bits;
};

struct toy_region {
	gva_t base;
	uint64_t size;
};

struct toy_module {
	uint64_t state;
	struct toy_list list;
	char name[16];
	struct toy_region mem[3];
	gva_t kallsyms, orc_unwind_ip, orc_unwind;
	uint64_t num_orcs;
};

struct toy_module_symbols {
	gva_t symtab, strtab, typetab;
	uint64_t num_symtab;
};

struct toy_module_types {
	struct toy_list list;
	gva_t module, btf, data;
	uint64_t data_size;
};

struct toy_site_group {
	gva_t next, records;
	uint64_t index;
};

struct toy_site {
	gva_t ip;
	uint64_t flags;
};

struct toy_ftrace_ops {
	gva_t func;
	uint64_t others[17];
	gva_t direct_call;
};

struct toy_tracepoint {
	gva_t name, funcs;
};

struct toy_probe {
	gva_t func, data;
};

struct toy_ksym {
	gva_t start, end;
	char name[32];
	struct toy_list lnode;
};

struct toy_descriptor {
	uint64_t state_var, begin, next;
};

struct toy_info {
	uint64_t seq, ts_nsec;
	uint16_t text_len;
	uint8_t facility, level;
};

struct toy_ring {
	uint64_t count_bits, size_bits, head_id, tail_id;
	gva_t descs, infos, data;
};

/* Each of these parts is what one fuzz target damages. */
struct toy_lists {
	struct toy_task tasks[TOY_TASKS];
	struct toy_list threads[TOY_TASKS];
	struct toy_list modules, btf_modules;
	gva_t ftrace_pages_start, ftrace_lock;
	struct toy_site_group groups[2];
	struct toy_site sites[TOY_SITES];
	gva_t tracepoints[1];
	struct toy_tracepoint tracepoint;
	char tracepoint_name[8];
	uint64_t nr_cpu_ids, current_task, per_cpu_offset[TOY_CPUS], irq_stack_ptr[TOY_CPUS];
	struct toy_module module;
	struct toy_module_symbols module_symbols;
	struct toy_module_types module_types;
};

struct toy_log {
	gva_t prb;
	struct toy_ring ring;
	struct toy_descriptor descriptors[1 << TOY_LOG_COUNT_BITS];
	struct toy_info infos[1 << TOY_LOG_COUNT_BITS];
	char text[1 << TOY_LOG_SIZE_BITS];
};

struct toy_frames {
	int32_t addresses[TOY_RULES];
	struct toy_rule rules[TOY_RULES];
	uint64_t words[128];
};

struct toy_module_data {
	Elf64_Sym symbols[4];
	char strings[64], types[4];
	uint8_t btf[256];
};

/* What only a kernel that runs has a use for: see toy_guest.h. */
struct toy_running {
	uint32_t system_state, tsc_khz, cpu_number, preempt_count;
	struct toy_site sites[TOY_TRACEABLE];
	struct toy_ftrace_ops ftrace_ops[3];
	struct toy_probe probes[TOY_PROBES + 1];
	_Alignas(8 * TOY_STACK_WORDS) uint64_t stacks[TOY_TASKS][TOY_STACK_WORDS];
	uint64_t interrupt_stacks[TOY_CPUS][TOY_STACK_WORDS];
};

/* RAM starts at physical 0, and is mapped at TOY_BASE in three blocks. The second is not code. */
struct toy_memory {
	uint64_t tables[3][512];
	uint8_t text[TOY_FUNCTIONS + 1][TOY_FUNCTION_SIZE];
	uint8_t kallsyms[28 << 10];
	uint8_t btf[12 << 10];

	_Alignas(TOY_BLOCK) char uts[6][65];
	uint64_t stack[TOY_STACK_WORDS];
	struct toy_log log;
	struct toy_frames frames;
	struct toy_lists lists;
	struct toy_running running;
	char end[8];

	_Alignas(TOY_BLOCK) uint8_t module_text[2][TOY_FUNCTION_SIZE];
	struct toy_module_data module_data;
	_Alignas(TOY_PAGE) uint8_t module_places[2][TOY_PAGE];
	uint8_t heap[TOY_HEAP_PAGES][TOY_PAGE];
};

/* The guest's address of a member of struct toy_memory. */
#define TOY_AT(member) (TOY_BASE + offsetof(struct toy_memory, member))
