#include "tests/support/whole_reads.h"

#include <assert.h>

int read_all_tasks(const struct kernel *kernel, struct tasks *out)
{
	struct task_walk *walk = task_walk_open(kernel, out);
	enum progress progress = PROGRESS_MORE;

	assert(walk);
	while (progress > PROGRESS_DONE)
		progress = task_walk_step(walk);
	task_walk_close(walk);
	return progress;
}

int read_all_stacks(const struct kernel *kernel, enum stacks_scope scope, struct stacks *out)
{
	struct stack_survey *survey = stack_survey_open(kernel, scope, out);
	enum progress progress = PROGRESS_MORE;

	assert(survey);
	while (progress > PROGRESS_DONE) {
		progress = stack_survey_step(survey);
		assert(!kernel_machine(kernel)->pauses);
	}
	stack_survey_close(survey);
	return progress;
}
