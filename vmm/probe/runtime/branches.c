#include "vmm/probe/runtime/branches.h"

#include <fnmatch.h>
#include <string.h>

#include "arch/callsite.h"
#include "vmm/base/error.h"
#include "vmm/linux/symbols.h"

/*
 * Ordinary C code, with hundreds of returns and dozens of indirect calls. One of each would not do:
 * against Indirect Target Selection, only those in the lower half of a cache line are guarded.
 */
#define SAMPLE_FUNCTION "vfs_read"
#define SAMPLE_SIZE (64 << 10)
#define BRANCH_SIZE 5

/* `lfence`, and then a call or jump through a register: spectre_v2=retpoline,lfence. */
static bool is_fenced_branch(const uint8_t *code)
{
	static const uint8_t lfence[] = { 0x0f, 0xae, 0xe8 };
	const uint8_t *branch = code + sizeof(lfence);

	if (memcmp(code, lfence, sizeof(lfence)) != 0)
		return false;
	branch += *branch == 0x41; /* the prefix for %r8 to %r15 */
	return branch[0] == 0xff && ((branch[1] & 0xf8) == 0xd0 || (branch[1] & 0xf8) == 0xe0);
}

static bool has_name(const struct kernel *kernel, gva_t address, const char *pattern)
{
	struct symbol symbol;

	for (size_t i = 0; symbol_alias(kernel, address, i, &symbol); i++)
		if (!fnmatch(pattern, symbol.name, 0))
			return true;
	return false;
}

int branch_guards_find(const struct kernel *kernel, struct branch_guards *out)
{
	gva_t start = symbol_address(kernel, SAMPLE_FUNCTION);
	AUTO_FREE uint8_t *code = NULL;

	*out = (struct branch_guards){ 0 };
	if (kernel_arch(kernel)->id != ARCH_X86_64)
		return 0;
	code = allocate(1, SAMPLE_SIZE + CALLSITE_MAX_SIZE);
	if (!code || kernel_read(kernel, start, code, SAMPLE_SIZE))
		return error_context("cannot tell how the guest guards against Spectre");
	for (size_t at = 0; at < SAMPLE_SIZE; at++) {
		gva_t target = callsites_x86_64.call_target(code + at, start + at);

		if (target && has_name(kernel, target, "*_return_thunk"))
			out->return_thunk = target;
		else if (target ? has_name(kernel, target, "__x86_indirect_*") ||
					  has_name(kernel, target, "__x86_retpoline_*") :
				  is_fenced_branch(code + at))
			out->retpolines = true;
	}
	/* With some return thunks, indirect branches go through thunks that have no symbol. */
	out->retpolines |= out->return_thunk != 0;
	return 0;
}

int branch_relocate(const struct branch_guards *guards, const struct exo_fixup *fixup,
		    uint8_t *image, gva_t address)
{
	/* jmp *(%r10), and int3 against straight-line speculation. */
	static const uint8_t bare_dispatch[BRANCH_SIZE] = { 0x41, 0xff, 0x22, 0xcc, 0xcc };
	const struct callsite site = { .address = address + fixup->offset };
	uint8_t *bytes = image + fixup->offset;

	if (fixup->field == EXO_FIXUP_DISPATCH) {
		if (!guards->retpolines)
			memcpy(bytes, bare_dispatch, sizeof(bare_dispatch));
		return 0;
	}
	if (guards->return_thunk &&
	    !callsites_x86_64.encode(&site, BRANCH_JUMP, guards->return_thunk, bytes))
		return error_of(ERROR_UNSUPPORTED,
				"the guest's return thunk is out of the tracer's reach");
	return 0;
}
