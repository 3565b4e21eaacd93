#include "tests/support/toy_names.h"

#include <string.h>

const char *const toy_names[TOY_NAMES] = {
	[TOY_VFS_READ] = "vfs_read",
	[TOY_VFS_WRITE] = "vfs_write",
	[TOY_VFS_OPEN] = "vfs_open",
	[TOY_VFS_RENAME] = "vfs_rename",
	[TOY_KMALLOC] = "kmalloc",
	[TOY_KFREE] = "kfree",
	[TOY_IRQ_ENTER] = "irq_enter_rcu",
	[TOY_IRQ_EXIT] = "irq_exit_rcu",
	[TOY_DO_INIT_MODULE] = "do_init_module",
	[TOY_MACHINE_RESTART] = "machine_restart",
	[TOY_MODULE_PROBE] = "toy_probe",
	[TOY_MODULE_REMOVE] = "toy_remove",
	[TOY_TICK] = "tp:tick",
	[TOY_KERNEL_INIT_FREEABLE] = "kernel_init_freeable",
	[TOY_INIT_MM_INTERNALS] = "init_mm_internals",
	[TOY_UPDATE_PROCESS_TIMES] = "update_process_times",
	[TOY_RUN_POSIX_CPU_TIMERS] = "run_posix_cpu_timers",
	[TOY_ARCH_FTRACE_UPDATE_CODE] = "arch_ftrace_update_code",
	[TOY_FTRACE_MODIFY_ALL_CODE] = "ftrace_modify_all_code",
	[TOY_FTRACE_CALLER] = "ftrace_caller",
	[TOY_FTRACE_OPS_NOP_FUNC] = "ftrace_ops_nop_func",
	[TOY_FUNCTION_TRACE_CALL] = "function_trace_call",
	[TOY_BPF_TRAMPOLINE] = "bpf_trampoline",
	[TOY_VMALLOC] = "__vmalloc",
	[TOY_VFREE] = "vfree",
	[TOY_SI_MEM_AVAILABLE] = "si_mem_available",
	[TOY_SET_MEMORY_RO] = "set_memory_ro",
	[TOY_SET_MEMORY_X] = "set_memory_x",
	[TOY_BPF_KSYM_ADD] = "bpf_ksym_add",
	[TOY_PROBE_REGISTER] = "tracepoint_probe_register",
	[TOY_PROBE_UNREGISTER] = "tracepoint_probe_unregister",
	[TOY_EXECUTE_IN_PROCESS_CONTEXT] = "execute_in_process_context",
	[TOY_MSLEEP] = "msleep",
	[TOY_KTIME_GET] = "ktime_get_mono_fast_ns",
	[TOY_FTRACE_LOCATION] = "ftrace_location",
	[TOY_ARM64_POKE_TEXT] = "aarch64_insn_patch_text_nosync",
	[TOY_ARM64_POKE_LITERAL] = "aarch64_insn_write_literal_u64",
	[TOY_RISCV64_POKE] = "patch_insn_write",
	[TOY_X86_64_POKE] = "text_poke_queue",
	[TOY_X86_64_POKE_FINISH] = "text_poke_finish",
};

enum toy_name toy_name_find(const char *name)
{
	enum toy_name found = 0;

	while (found < TOY_NAMES && strcmp(toy_names[found], name) != 0)
		found++;
	return found;
}
