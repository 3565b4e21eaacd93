/* All that --triage reads of a guest, gathered in small steps. */
#pragma once

#include "vmm/linux/printk.h"
#include "vmm/linux/sampler.h"
#include "vmm/output/stack_lines.h"
#include "vmm/target/trouble.h"

#define KEPT_RECORDS 4
#define KEPT_TEXT 256

struct kept_record {
	struct printk_record record; /* its text is the one here */
	enum trouble trouble; /* none for an OOM kill */
	char text[KEPT_TEXT];
};

/* The first of a kind, which often explains the rest, and the latest few. */
struct log_excerpt {
	struct kept_record kept[KEPT_RECORDS];
	uint64_t total;
};

enum triage_phase {
	TRIAGE_FIRST_SAMPLE,
	TRIAGE_LOG,
	TRIAGE_BLOCKED,
	TRIAGE_SECOND_SAMPLE,
	TRIAGE_CPUS,
	TRIAGE_PAUSED_CPUS,
	TRIAGE_DONE,
};

/* Start with `kernel` and `interval` set. */
struct triage_facts {
	struct kernel *kernel;
	uint64_t interval; /* between the two samples, unless the machine stands still */

	const struct sample *sample;
	struct log_excerpt kills, reports;
	struct kept_record panic; /* the first, if its `trouble` says that there is one */
	struct stacks blocked;
	struct stack_groups groups; /* of those */
	struct stacks cpus;
	/* Why a phase has failed; else "". The sample tells of its own parts. */
	char problems[TRIAGE_DONE][VITALS_TEXT_SIZE];

	enum triage_phase phase;
	struct sampler *sampler;
	struct printk_pass log;
	bool after_rule;
	struct stack_survey *survey;
};

/* A part that cannot be read is no failure. */
enum progress triage_facts_step(struct triage_facts *facts);

/* At any point, and also after the kernel has been closed. */
void triage_facts_free(struct triage_facts *facts);

static inline size_t log_excerpt_count(const struct log_excerpt *excerpt)
{
	return MIN(excerpt->total, KEPT_RECORDS);
}

/* The stack of what that CPU runs, or NULL. */
const struct stack *triage_facts_stack(const struct triage_facts *facts, size_t cpu);
