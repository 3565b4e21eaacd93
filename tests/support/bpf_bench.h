/* Assembles BPF programs and runs them, with maps and a few bytes that stand for a guest. */
#pragma once

#include "vmm/bpf/program.h"

#define INSN(opcode, target, source, offset, number) \
	((struct bpf_insn){ (opcode), (target), (source), (offset), (number) })
#define ALU(operation, target, number) INSN(BPF_ALU64 | (operation), target, 0, 0, number)
#define ALU_BY(operation, target, source) \
	INSN(BPF_ALU64 | BPF_X | (operation), target, source, 0, 0)
#define SET(target, number) ALU(BPF_MOV, target, number)
#define COPY(target, source) ALU_BY(BPF_MOV, target, source)
#define STACK(target, offset) COPY(target, 10), ALU(BPF_ADD, target, offset)
#define WIDE(target, kind, low, high) \
	INSN(BPF_LD | BPF_DW, target, kind, 0, low), INSN(0, 0, 0, 0, high)
#define SET_WIDE(target, number) WIDE(target, 0, (uint32_t)(number), (uint64_t)(number) >> 32)
#define MAP(target, index) WIDE(target, BPF_PSEUDO_MAP_FD, index, 0)
#define VARIABLE(target, index, offset) WIDE(target, BPF_PSEUDO_MAP_VALUE, index, offset)
/* Its distance counts from the second half. */
#define FUNCTION(target, distance) WIDE(target, BPF_PSEUDO_FUNC, distance, 0)
#define LOAD(size, target, base, offset) INSN(BPF_LDX | BPF_MEM | (size), target, base, offset, 0)
#define STORE(size, base, offset, source) INSN(BPF_STX | BPF_MEM | (size), base, source, offset, 0)
#define PUT(size, base, offset, number) INSN(BPF_ST | BPF_MEM | (size), base, 0, offset, number)
#define ATOMIC(size, operation, base, offset, source) \
	INSN(BPF_STX | BPF_ATOMIC | (size), base, source, offset, operation)
#define JUMP(test, target, number, distance) INSN(BPF_JMP | (test), target, 0, distance, number)
#define CALL(helper) INSN(BPF_JMP | BPF_CALL, 0, 0, 0, helper)
#define CALL_LOCAL(distance) INSN(BPF_JMP | BPF_CALL, 0, BPF_PSEUDO_CALL, 0, distance)
#define CALL_KERNEL(id) INSN(BPF_JMP | BPF_CALL, 0, BPF_PSEUDO_KFUNC_CALL, 0, id)
#define EXIT INSN(BPF_JMP | BPF_EXIT, 0, 0, 0, 0)

#define BENCH_CPUS 3
#define BENCH_GUEST_ADDRESS 0xffff800012345000
#define BENCH_GUEST_TEXT "a guest's memory"
#define BENCH_KNOWN_ID 7 /* in BTF: of that address, and of bpf_map_sum_elem_count() */
#define BENCH_HELPER_SPEND 1000 /* spends as many steps as its argument says */

/* Start with zeros. A map's descriptor is its index. */
struct bench {
	struct bpfmap *maps[16];
	size_t map_count;
	uint64_t context[4]; /* the third word is hidden */
	uint32_t cpu;
	uint64_t result;
};

/* Aborts if it cannot be made. */
struct bpfmap *bench_add_map(struct bench *bench, uint32_t type, uint32_t key_size,
			     uint32_t value_size, uint32_t max_entries, uint32_t flags);
void bench_clear(struct bench *bench);

/* 0; the loader's negative errno; or 1 if the run has failed. */
int bench_run(struct bench *bench, const struct bpf_insn *instructions, size_t count);

#define BENCH_RUN(bench, ...)                                \
	bench_run(bench, (struct bpf_insn[]){ __VA_ARGS__ }, \
		  sizeof((struct bpf_insn[]){ __VA_ARGS__ }) / sizeof(struct bpf_insn))
