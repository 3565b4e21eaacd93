/* What the guest's C code needs of an x86-64 CPU. */
#pragma once

#define CPU_ARGUMENT_REGISTERS 6
#define CPU_SECOND_RESULT 2 /* %rdx, among the argument registers */
#define CPU_FP_TO_SP 16
#define CPU_FRAME_END(frame) ((frame)->sp)
#define CPU_STEP step_by_rule
#define CPU_SPARE(live) ((live)->extra) /* steps keep it, and no system call needs it */

#define PER_CPU(type, which) (*(const volatile __seg_gs type *)exo_runtime.fields[which])

/* A lone return, in assembly. */
void exo_return(void);

static inline uint64_t cpu_task_at(uint64_t place)
{
	return *(const volatile __seg_gs uint64_t *)place;
}

static inline uint64_t cpu_task(void)
{
	return PER_CPU(uint64_t, EXO_FIELD_CURRENT);
}

static inline uint32_t cpu_number(void)
{
	return PER_CPU(uint32_t, EXO_FIELD_CPU);
}

static inline uint32_t cpu_preempt_count(void)
{
	return PER_CPU(uint32_t, EXO_FIELD_PREEMPT);
}

/* One instruction, so that an NMI cannot come between the load and the store. */
#define CPU_INCREMENT(counter) \
	__asm__ volatile("add %1, %0" : "+m"(counter) : "r"((typeof(counter))1))

static inline void cpu_return_at_once(struct exo_live *live, uint64_t result)
{
	live->extra = result;
	live->resume = (uint64_t)exo_return;
}

static inline uint64_t cpu_counter(void)
{
	return __builtin_ia32_rdtsc();
}

static inline uint64_t cpu_counter_frequency(void)
{
	return 0;
}

static inline uint64_t cpu_mask_interrupts(void)
{
	uint64_t flags;

	__asm__ volatile("pushfq; popq %0; cli" : "=r"(flags) : : "memory");
	return flags;
}

static inline void cpu_unmask_interrupts(uint64_t flags)
{
	__asm__ volatile("pushq %0; popfq" : : "r"(flags) : "memory", "cc");
}

/* Roughly how many times longer a poll takes with cpu_relax(). */
#define CPU_RELAX_COST 32

static inline void cpu_relax(void)
{
	__asm__ volatile("pause" : : : "memory");
}

static inline void cpu_ring_doorbell(uint32_t line)
{
	__asm__ volatile("outl %0, %1" : : "a"(line), "d"((uint16_t)EXO_DOORBELL_PORT) : "memory");
}

static inline void cpu_poke_text(uint64_t address, const uint8_t *bytes, uint32_t size)
{
	exo_call(address, (uint64_t)bytes, size, 0, exo_runtime.poke_text);
}

/* No site has a literal here. */
static inline void cpu_poke_literal(uint64_t address, uint64_t value)
{
}
