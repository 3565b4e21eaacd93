/* The toy kernel's functions that bear a name of Linux's. */
#pragma once

#include <stdbool.h>

#define TOY_FIRST_NAMED 16
#define TOY_MOST_WORDS 10

enum toy_name {
	/* These have an ftrace site, and are `long f(long serial, int value)`. */
	TOY_VFS_READ,
	TOY_VFS_WRITE,
	TOY_VFS_OPEN,
	TOY_VFS_RENAME, /* has TOY_MOST_WORDS arguments, so some are on the stack */
	TOY_KMALLOC,
	TOY_KFREE,
	TOY_IRQ_ENTER,
	TOY_IRQ_EXIT,
	TOY_DO_INIT_MODULE,
	TOY_MACHINE_RESTART,
	/* These two are the module's: `void toy_probe(int count)`, and one without a prototype. */
	TOY_MODULE_PROBE,
	TOY_MODULE_REMOVE,
	TOY_TRACEABLE,

	TOY_TICK = TOY_TRACEABLE, /* the tracepoint, whose probes get `serial` and `value` too */

	/* Each of these pairs is a caller and its callee, which a detour comes between. */
	TOY_KERNEL_INIT_FREEABLE,
	TOY_INIT_MM_INTERNALS,
	TOY_UPDATE_PROCESS_TIMES,
	TOY_RUN_POSIX_CPU_TIMERS,
	TOY_ARCH_FTRACE_UPDATE_CODE,
	TOY_FTRACE_MODIFY_ALL_CODE,

	/* The guest's own tracers. */
	TOY_FTRACE_CALLER,
	TOY_FTRACE_OPS_NOP_FUNC,
	TOY_FUNCTION_TRACE_CALL,
	TOY_BPF_TRAMPOLINE,

	/* What the host asks the service for. */
	TOY_VMALLOC,
	TOY_VFREE,
	TOY_SI_MEM_AVAILABLE,
	TOY_SET_MEMORY_RO,
	TOY_SET_MEMORY_X,
	TOY_BPF_KSYM_ADD,
	TOY_PROBE_REGISTER,
	TOY_PROBE_UNREGISTER,

	/* What only the real code in a guest would call. */
	TOY_EXECUTE_IN_PROCESS_CONTEXT,
	TOY_MSLEEP,
	TOY_KTIME_GET,
	TOY_FTRACE_LOCATION,
	TOY_ARM64_POKE_TEXT,
	TOY_ARM64_POKE_LITERAL,
	TOY_RISCV64_POKE,
	TOY_X86_64_POKE,
	TOY_X86_64_POKE_FINISH,
	TOY_NAMES,
};

extern const char *const toy_names[TOY_NAMES];

/* TOY_NAMES if there is none. */
enum toy_name toy_name_find(const char *name);

static inline bool toy_is_in_module(enum toy_name name)
{
	return name == TOY_MODULE_PROBE || name == TOY_MODULE_REMOVE;
}
