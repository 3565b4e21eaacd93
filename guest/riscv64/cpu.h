/* What the guest's C code needs of a riscv64 CPU. */
#pragma once

#define CPU_ARGUMENT_REGISTERS 8
#define CPU_SECOND_RESULT 1 /* a1, among the argument registers */
#define CPU_FP_TO_SP 0
#define CPU_FRAME_END(frame) ((frame)->sp)
#define CPU_STEP step_by_record
#define CPU_SPARE(live) ((live)->words[7]) /* steps keep it, and no system call needs it */

static inline uint64_t cpu_task(void)
{
	return (uint64_t)__builtin_thread_pointer();
}

#include "guest/common/task_in_register.h"

static inline uint64_t cpu_counter(void)
{
	uint64_t time;

	__asm__ volatile("rdtime %0" : "=r"(time));
	return time;
}

static inline uint64_t cpu_counter_frequency(void)
{
	return 0;
}

static inline uint64_t cpu_mask_interrupts(void)
{
	uint64_t status;

	__asm__ volatile("csrrci %0, sstatus, 2" : "=r"(status) : : "memory");
	return status & 2;
}

static inline void cpu_unmask_interrupts(uint64_t mask)
{
	__asm__ volatile("csrs sstatus, %0" : : "r"(mask) : "memory");
}

/* Roughly how many times longer a poll takes with cpu_relax(). */
#define CPU_RELAX_COST 8

/* `pause`, which is a fence without effect on a CPU that lacks it. */
static inline void cpu_relax(void)
{
	__asm__ volatile(".word 0x0100000f" : : : "memory");
}

static inline void cpu_ring_doorbell(uint32_t line)
{
	register uint64_t value __asm__("a0") = line;
	register uint64_t function __asm__("a6") = 0;
	register uint64_t extension __asm__("a7") = EXO_SBI_EXTENSION;

	__asm__ volatile("ecall" : "+r"(value) : "r"(function), "r"(extension) : "a1", "memory");
}

static inline void cpu_poke_text(uint64_t address, const uint8_t *bytes, uint32_t size)
{
	exo_call(address, (uint64_t)bytes, size, 0, exo_runtime.poke_text);
}

static inline void cpu_poke_literal(uint64_t address, uint64_t value)
{
	exo_call(address, (uint64_t)&value, sizeof(value), 0, exo_runtime.poke_literal);
}
