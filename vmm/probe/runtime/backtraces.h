/*
 * Makes our code known to the guest's own unwinders. They stop at an address that is no kernel
 * text, and the hook that a wrapped function returns to is in the middle of its task's stack.
 *
 * Where the kernel has a BPF compiler, our code is entered among its images, which gives it a name
 * too. Without one, x86-64 functions return to a hook in the padding of the kernel's text. arm64
 * follows its frame records whatever they name, and riscv64 has no way.
 */
#pragma once

#include "vmm/probe/runtime/runtime.h"

/* What struct exo_shared is followed by: a struct bpf_ksym for each of our two images. */
#define BACKTRACES_SYMBOL_SIZE 1024
#define BACKTRACES_ROOM (2 * BACKTRACES_SYMBOL_SIZE)

/* Fails if wrapping a function would cut this kernel's backtraces. */
int backtraces_allow_returns(const struct runtime *runtime);

/* The address that wrapped functions are to return to. */
gva_t backtraces_hook(const struct runtime *runtime);

/* Adds to the batch an ORC rule for the resident code, if the kernel needs one. */
int backtraces_describe_padding(const struct runtime *runtime, struct text *text);

/* Once the code is in place. May wait. */
int backtraces_register(struct runtime *runtime);
