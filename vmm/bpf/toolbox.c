#include "vmm/bpf/toolbox.h"

#include <sys/epoll.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/bpf/tool.h"

int toolbox_check(const struct toolbox *toolbox)
{
	if (toolbox->host.target->machine->dump)
		return error_of(ERROR_UNSUPPORTED,
				"a BPF tool needs a guest that runs, not a dump");
	if (toolbox->count == MOST_TOOLS)
		return error_of(ERROR_BUSY, "vmm serves at most %d BPF tools at once", MOST_TOOLS);
	return engine_has_kernel(toolbox->host.engine) ? 0 : target_fail_without_kernel();
}

int toolbox_add(struct toolbox *toolbox, int link)
{
	if (toolbox_check(toolbox)) {
		close(link);
		return -1;
	}
	if (!toolbox->count)
		toolbox->wakers = epoll_create1(EPOLL_CLOEXEC);

	struct tool *tool = tool_create(link, &toolbox->host, toolbox->wakers);

	if (tool)
		toolbox->tools[toolbox->count++] = tool;
	else if (!toolbox->count)
		close(toolbox->wakers);
	return tool ? 0 : -1;
}

static void remove_tool(struct toolbox *toolbox, size_t index)
{
	tool_destroy(toolbox->tools[index]);
	toolbox->tools[index] = toolbox->tools[--toolbox->count];
	if (!toolbox->count)
		close(toolbox->wakers);
}

uint64_t toolbox_step(struct toolbox *toolbox)
{
	uint64_t wait_ns = UINT64_MAX;

	for (size_t i = toolbox->count; i--;) {
		uint64_t own = tool_step(toolbox->tools[i]);

		wait_ns = MIN(wait_ns, own);
		if (tool_is_over(toolbox->tools[i]))
			remove_tool(toolbox, i);
	}
	return wait_ns;
}

void toolbox_end(struct toolbox *toolbox, const char *why, int status)
{
	for (size_t i = 0; i < toolbox->count; i++)
		tool_end(toolbox->tools[i], why, status);
}

void toolbox_clear(struct toolbox *toolbox)
{
	while (toolbox->count)
		remove_tool(toolbox, 0);
}
