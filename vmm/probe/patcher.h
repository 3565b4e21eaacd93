/*
 * Brings the dirty sites into line with their needs. The order of its writes makes every prefix of
 * them safe: the detours that sites rely on, the journals, the text, and then what is left over.
 */
#pragma once

#include "vmm/probe/source.h"

/* During a pause. It makes these detours stand too. ERROR_BUSY asks for another moment. */
int patcher_run(struct setup *setup, struct pause *pause, enum patch_mode mode,
		unsigned int detours);

/* During a pause: fails with ERROR_BUSY while the guest may be changing its sites. */
int patcher_check_ftrace_is_idle(const struct kernel *kernel);
