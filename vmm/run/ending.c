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

void ending_report(struct ending *ending, struct outputs *outputs, struct kernel *kernel)
{
	if (ending->reported || ending->status < STATUS_PANIC || ending->status > STATUS_FAIL_ON)
		return;
	ending->reported = true;
	if (outputs_report(outputs, kernel, ending->reason))
		ending_fail_late(ending);
}
