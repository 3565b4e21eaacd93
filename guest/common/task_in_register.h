/* For CPUs whose kernel keeps the CPU number and the preempt count in the running task. */
#pragma once

static inline uint64_t cpu_task_at(uint64_t place)
{
	return cpu_task();
}

static inline uint32_t cpu_number(void)
{
	return READ(*(const uint32_t *)(cpu_task() + exo_runtime.fields[EXO_FIELD_CPU]));
}

static inline uint32_t cpu_preempt_count(void)
{
	return READ(*(const uint32_t *)(cpu_task() + exo_runtime.fields[EXO_FIELD_PREEMPT]));
}

/* Nothing interrupts these CPUs while interrupts are masked. */
#define CPU_INCREMENT(counter) WRITE(counter, (counter) + 1)

static inline void cpu_return_at_once(struct exo_live *live, uint64_t result)
{
	live->words[0] = result;
	live->resume = live->caller;
}
