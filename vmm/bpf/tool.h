/* One tool, from vmm's side: ties its launcher to a likeness and a stand-in. Private to toolbox.c.
 */
#pragma once

#include "vmm/bpf/toolbox.h"

struct tool;

/* Takes over `link`, and keeps the descriptors that ask for a step in the epoll set `wakers`. */
struct tool *tool_create(int link, const struct toolbox_host *host, int wakers);
void tool_destroy(struct tool *tool);

/* Returns how long to wait at most. */
uint64_t tool_step(struct tool *tool);

bool tool_is_over(const struct tool *tool);

void tool_end(struct tool *tool, const char *why, int status);
