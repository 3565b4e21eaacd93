#include "vmm/run/own_tool.h"

#include <sys/socket.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/run/signals.h"

int own_tool_connect(struct own_tool *tool, struct toolbox *toolbox)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair))
		return error_errno("cannot reach the tool's launcher");

	int result = toolbox_add(toolbox, pair[0]) ?: launcher_connect(&tool->launcher, pair[1]);

	close(pair[1]);
	return result;
}

bool own_tool_settles(struct own_tool *tool, struct ending *ending)
{
	enum launcher_state state = launcher_poll(&tool->launcher);

	if (state >= LAUNCHER_ENDED)
		ending_set(ending, "tool", STATUS_DONE);
	if (state != LAUNCHER_SETTLED || tool->has_settled || ending->reason)
		return false;
	tool->has_settled = true;
	return true;
}

bool own_tool_runs(const struct own_tool *tool)
{
	return tool->launcher.state != LAUNCHER_NONE && tool->launcher.state < LAUNCHER_ENDED;
}

void own_tool_finish(struct own_tool *tool, struct ending *ending)
{
	if (tool->launcher.state == LAUNCHER_NONE)
		return;
	launcher_end(&tool->launcher, ending_explain(ending));

	int status = launcher_finish(&tool->launcher);

	signals_stop_forwarding();
	ending->status = ending_failure(ending) ?: status;
}
