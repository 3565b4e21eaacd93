#include "vmm/run/ending.h"

#include "vmm/base/error.h"
#include "vmm/base/log.h"

void ending_set(struct ending *ending, const char *reason, int status)
{
	if (ending->reason)
		return;
	ending->reason = reason;
	ending->status = status;
}

void ending_fail(struct ending *ending)
{
	log_line("%s", error_text());
	ending_set(ending, "error", error_kind() == ERROR_USAGE ? STATUS_USAGE : STATUS_FAILED);
}

void ending_fail_late(struct ending *ending)
{
	log_line("%s", error_text());
	if (ending->status == STATUS_DONE)
		ending->status = STATUS_FAILED;
}

const char *ending_explain(const struct ending *ending)
{
	static const char *const texts[][2] = {
		{ "error", "" },
		{ "duration", "the --duration is over" },
		{ "timeout", "the --timeout is over" },
		{ "poweroff", "the guest has powered off" },
		{ "reboot", "the guest has left its kernel" },
		{ "migration", "the guest is being migrated or snapshotted" },
		{ "panic", "the guest has panicked" },
		{ "lost", "the guest has gone" },
		{ "signal", "vmm has got a signal to end" },
		{ "quit", "vmm has been told to quit" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
		if (!strcmp(ending->reason, texts[i][0]))
			return texts[i][1];
	return "the run of vmm is over";
}

int ending_failure(const struct ending *ending)
{
	return ending->status < STATUS_SIGNAL ? ending->status : STATUS_DONE;
}

bool ending_needs_report(const struct ending *ending)
{
	return ending->status >= STATUS_PANIC && ending->status <= STATUS_FAIL_ON;
}

void ending_report(struct ending *ending, struct outputs *outputs, struct kernel *kernel)
{
	if (ending->reported || !ending_needs_report(ending))
		return;
	ending->reported = true;
	if (outputs_report(outputs, kernel, ending->reason))
		ending_fail_late(ending);
}
