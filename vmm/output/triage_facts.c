#include "vmm/output/triage_facts.h"

#include <fnmatch.h>
#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/linux/cpu_stacks.h"
#include "vmm/linux/modules.h"

#define LEVEL_ERROR 3

static void keep_record(struct kept_record *kept, const struct kept_record *from)
{
	*kept = *from;
	kept->record.text = kept->text;
}

static void excerpt_add(struct log_excerpt *excerpt, const struct kept_record *record)
{
	for (size_t i = 2; excerpt->total >= KEPT_RECORDS && i < KEPT_RECORDS; i++)
		keep_record(&excerpt->kept[i - 1], &excerpt->kept[i]);
	keep_record(&excerpt->kept[MIN(excerpt->total, KEPT_RECORDS - 1)], record);
	excerpt->total++;
}

static bool is_oom_kill(const struct kept_record *kept)
{
	return kept->record.level <= LEVEL_ERROR &&
	       !fnmatch("*: Killed process [0-9]* total-vm:*", kept->text, 0);
}

static void take_record(void *context, const struct printk_record *record)
{
	struct triage_facts *facts = context;
	struct kept_record kept = { .record = *record };

	if (record->facility)
		return;
	kept.record.length = MIN(record->length, sizeof(kept.text) - 1);
	memcpy(kept.text, record->text, kept.record.length);
	kept.trouble = trouble_of(kept.text, record->level, facts->after_rule);
	facts->after_rule = kept.text[0] && !kept.text[strspn(kept.text, "=")];
	if (kept.trouble == TROUBLE_PANIC && !facts->panic.trouble)
		keep_record(&facts->panic, &kept);
	if (is_oom_kill(&kept))
		excerpt_add(&facts->kills, &kept);
	else if (kept.trouble)
		excerpt_add(&facts->reports, &kept);
}

static enum progress step_log(struct triage_facts *facts)
{
	return printk_pass_step(facts->kernel, &facts->log, take_record, facts);
}

static enum progress step_sample(struct triage_facts *facts)
{
	if (!facts->sampler && !(facts->sampler = sampler_open(facts->kernel)))
		return PROGRESS_FAILED;

	enum progress progress = sampler_step(facts->sampler);

	facts->sample = sampler_latest(facts->sampler);
	return progress;
}

static enum progress step_second_sample(struct triage_facts *facts)
{
	if (facts->sample->held)
		return PROGRESS_DONE;
	if (now_ns() - facts->sample->vitals.read_at < facts->interval)
		return PROGRESS_WAITING;
	return step_sample(facts);
}

static enum progress step_survey(struct triage_facts *facts, enum stacks_scope scope,
				 struct stacks *out)
{
	if (!facts->survey) {
		facts->survey = stack_survey_open(facts->kernel, scope, out);
		if (!facts->survey)
			return PROGRESS_FAILED;
		stack_survey_keep(facts->survey, scope == STACKS_OF_ALL ? task_state_bit('D') : 0);
	}
	return stack_survey_step(facts->survey);
}

static enum progress step_blocked(struct triage_facts *facts)
{
	/* For the frames' names only: a broken list of modules must not cost the stacks. */
	if (!facts->survey)
		modules_refresh(facts->kernel);
	return step_survey(facts, STACKS_OF_ALL, &facts->blocked) ?:
		       stack_groups_find(facts->kernel, &facts->blocked, &facts->groups);
}

static enum progress step_cpus(struct triage_facts *facts)
{
	if (facts->sample->held)
		return PROGRESS_DONE;
	if (!cpu_stacks_peek(facts->kernel, &facts->sample->vitals, &facts->cpus))
		facts->phase++;
	else if (error_kind() != ERROR_UNSUPPORTED)
		return PROGRESS_FAILED;
	return PROGRESS_DONE;
}

/* For a machine that stands still anyway, or our own, which shows registers in no other way. */
static enum progress step_paused_cpus(struct triage_facts *facts)
{
	if (facts->problems[TRIAGE_CPUS][0])
		return PROGRESS_DONE;
	return step_survey(facts, STACKS_OF_VCPUS, &facts->cpus);
}

static const struct {
	enum progress (*step)(struct triage_facts *facts);
	const char *part; /* NULL if its failure is that of the whole */
} phases[TRIAGE_DONE] = {
	[TRIAGE_FIRST_SAMPLE] = { step_sample, NULL },
	[TRIAGE_LOG] = { step_log, "the kernel log" },
	[TRIAGE_BLOCKED] = { step_blocked, "blocked tasks" },
	[TRIAGE_SECOND_SAMPLE] = { step_second_sample, NULL },
	[TRIAGE_CPUS] = { step_cpus, "the CPUs' stacks" },
	[TRIAGE_PAUSED_CPUS] = { step_paused_cpus, "the CPUs' stacks" },
};

enum progress triage_facts_step(struct triage_facts *facts)
{
	enum triage_phase phase = facts->phase;
	enum progress progress = phases[phase].step(facts);

	if (progress > PROGRESS_DONE || (progress == PROGRESS_FAILED && !phases[phase].part))
		return progress;
	if (progress == PROGRESS_FAILED)
		snprintf(facts->problems[phase], sizeof(facts->problems[phase]), "%s: %s",
			 phases[phase].part, error_text());
	stack_survey_close(facts->survey);
	facts->survey = NULL;
	return ++facts->phase == TRIAGE_DONE ? PROGRESS_DONE : PROGRESS_MORE;
}

void triage_facts_free(struct triage_facts *facts)
{
	stack_survey_close(facts->survey);
	sampler_close(facts->sampler);
	stack_groups_free(&facts->groups);
	stacks_free(&facts->blocked);
	stacks_free(&facts->cpus);
}

const struct stack *triage_facts_stack(const struct triage_facts *facts, size_t cpu)
{
	for (size_t i = 0; i < facts->cpus.vcpus.count; i++) {
		const struct stack *stack = &facts->cpus.vcpus.items[i];

		if (stack->task.address && stack->task.cpu == cpu)
			return stack;
	}
	return NULL;
}
