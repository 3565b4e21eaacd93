/* What the guest's C code needs of an arm64 CPU. */
#pragma once

#define CPU_ARGUMENT_REGISTERS 8
#define CPU_SECOND_RESULT 1 /* x1, among the argument registers */
#define CPU_FP_TO_SP 16
#define CPU_FRAME_END(frame) ((frame)->fp) /* a frame record may lie anywhere in its frame */
#define CPU_STEP step_by_record
#define CPU_SPARE(live) ((live)->words[7]) /* steps keep it, and no system call needs it */

static inline uint64_t cpu_task(void)
{
	return __builtin_arm_rsr64("sp_el0");
}

#include "guest/common/task_in_register.h"

static inline uint64_t cpu_counter(void)
{
	return __builtin_arm_rsr64("cntvct_el0");
}

static inline uint64_t cpu_counter_frequency(void)
{
	return __builtin_arm_rsr64("cntfrq_el0");
}

/* PSTATE.I also holds back the kernel's pseudo-NMIs. */
static inline uint64_t cpu_mask_interrupts(void)
{
	uint64_t mask;

	__asm__ volatile("mrs %0, daif; msr daifset, #3" : "=r"(mask) : : "memory");
	return mask;
}

static inline void cpu_unmask_interrupts(uint64_t mask)
{
	__asm__ volatile("msr daif, %0" : : "r"(mask) : "memory");
}

/* Roughly how many times longer a poll takes with cpu_relax(). */
#define CPU_RELAX_COST 1

static inline void cpu_relax(void)
{
	__asm__ volatile("yield" : : : "memory");
}

static inline void cpu_ring_doorbell(uint32_t line)
{
	register uint64_t function __asm__("x0") = EXO_HVC_FUNCTION + line;

	__asm__ volatile("hvc #0" : "+r"(function) : : "x1", "x2", "x3", "memory");
}

static inline void cpu_poke_text(uint64_t address, const uint8_t *bytes, uint32_t size)
{
	exo_call(address, *(const uint32_t *)bytes, 0, 0, exo_runtime.poke_text);
}

static inline void cpu_poke_literal(uint64_t address, uint64_t value)
{
	exo_call(address, value, 0, 0, exo_runtime.poke_literal);
}
