/* The tool of --bpf, as the run sees it. A zeroed one stands for none. */
#pragma once

#include "vmm/client/launcher.h"
#include "vmm/run/ending.h"

/* Start with launcher_start(). */
struct own_tool {
	struct launcher launcher;
	bool has_settled;
};

/* Has our own toolbox serve it. */
int own_tool_connect(struct own_tool *tool, struct toolbox *toolbox);

/* Ends the run if the tool has ended. Returns true once, when it has attached its programs. */
bool own_tool_settles(struct own_tool *tool, struct ending *ending);

bool own_tool_runs(const struct own_tool *tool);

/* Ends it, if it still runs, and waits. Its status becomes the run's unless that has failed. */
void own_tool_finish(struct own_tool *tool, struct ending *ending);
