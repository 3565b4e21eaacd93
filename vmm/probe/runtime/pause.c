#include "vmm/probe/runtime/pause.h"

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/probe/runtime/runtime.h"

#define PATIENCE_NS (60 * NS_PER_SECOND)
#define FIRST_DELAY_NS (200 * NS_PER_US)
#define LONGEST_DELAY_NS (20 * NS_PER_MS)
#define FEWEST_ATTEMPTS 3
/* Refusals that nobody has followed up for so long belong to a change that was given up. */
#define STALE_NS (5 * NS_PER_SECOND)

void pause_free(struct pause *pause)
{
	hazards_free(&pause->hazards);
	pause->hazards = (struct hazards){ 0 };
	pause->refusals = 0;
	pause->next_at = 0;
}

static int give_up(struct runtime *runtime)
{
	runtime->stuck = true;
	return error_of(ERROR_STUCK,
			"%s, and has stayed so for %llu s: the guest seems to be hung, which "
			"--stacks and --dmesg can explain",
			error_text(), PATIENCE_NS / NS_PER_SECOND);
}

static int take_refusal(struct runtime *runtime, struct pause *pause)
{
	uint64_t now = now_ns();
	struct machine_status status;

	if (!pause->refusals++)
		pause->first_refused_at = now;
	if (pause->refusals > FEWEST_ATTEMPTS &&
	    (runtime->stuck || now - pause->first_refused_at > PATIENCE_NS))
		return give_up(runtime);
	log_debug("trying again: %s", error_text());
	machine_status(runtime->machine, &status);
	pause->next_at = now;
	if (status.held)
		return pause->refusals < FEWEST_ATTEMPTS ? PROGRESS_WAITING : PROGRESS_HELD;
	/* A machine that we keep paused gets nowhere unless we let it. */
	if (runtime->machine->pauses)
		return machine_run_briefly(runtime->machine) ?: PROGRESS_WAITING;
	pause->next_at += MIN(FIRST_DELAY_NS << MIN(pause->refusals - 1, 16), LONGEST_DELAY_NS);
	return PROGRESS_WAITING;
}

static int conclude(struct runtime *runtime, struct pause *pause, int result)
{
	if (result < 0 && error_kind() == ERROR_BUSY)
		result = take_refusal(runtime, pause);
	if (result != PROGRESS_WAITING)
		pause_free(pause);
	return result;
}

int pause_begin(struct runtime *runtime, struct pause *pause)
{
	uint64_t now = now_ns();

	if (now < pause->next_at)
		return PROGRESS_WAITING;
	if (now - pause->next_at > STALE_NS)
		pause_free(pause);
	if (machine_pause(runtime->machine))
		return conclude(runtime, pause, -1);
	pause->text = (struct text){ .kernel = runtime->kernel };
	pause->hazards.current = false;

	int runs = kernel_is_running(runtime->kernel);

	if (runs > 0 && runtime_is_ours(runtime))
		return 0;
	if (runs >= 0)
		error_of(ERROR_GUEST_GONE, "the guest no longer runs the same kernel");
	return pause_end(runtime, pause, -1);
}

int pause_end(struct runtime *runtime, struct pause *pause, int result)
{
	text_free(&pause->text);
	return conclude(runtime, pause, machine_resume(runtime->machine) ?: result);
}
