/* The toy guest's instructions, from the CPUs' manuals, so that arch/ is not its own judge. */
#pragma once

#include "tests/support/toy_kernel.h"

/* A function begins with this many bytes that ftrace may change. */
#define TOY_ENTRY_SIZE 8
/* It is no branch and no filler on any of the CPUs. */
#define TOY_BODY_BYTE 0x90

struct toy_branch {
	enum {
		TOY_NO_BRANCH,
		TOY_CALLS,
		TOY_JUMPS,
		TOY_GARBAGE,
	} kind;
	gva_t target;
};

/* A plain call, in TOY_ENTRY_SIZE bytes. */
void toy_encode_call(enum arch_id arch, gva_t address, gva_t target, uint8_t *bytes);
struct toy_branch toy_decode_call(enum arch_id arch, gva_t address, const uint8_t *bytes);

/* A function's entry that calls `target` if it is `on`. One that is off may still name it. */
void toy_encode_entry(const struct toy_options *options, gva_t function, gva_t target, bool on,
		      uint8_t *bytes);
struct toy_branch toy_decode_entry(enum arch_id arch, gva_t function, const uint8_t *bytes);

/* How far into a function its ftrace record points. */
size_t toy_site_offset(const struct toy_options *options);

/* Where sites have literals: the branch with which ftrace_caller leaves for a direct call. */
uint32_t toy_direct_test(enum arch_id arch);
