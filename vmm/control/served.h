/* The run, as the socket's methods see it. */
#pragma once

#include "vmm/bpf/toolbox.h"
#include "vmm/output/output.h"
#include "vmm/trace/engine.h"

/* Which requests are answered. The others wait, each with what follows it on its connection. */
enum service_level {
	SERVE_STATUS, /* only `status` and `quit` */
	SERVE_READS, /* and those that only read the guest */
	SERVE_ALL,
};

/* The program keeps it up to date, but for the last two. */
struct served {
	struct target *target;
	struct engine *engine;
	struct outputs *outputs;
	struct toolbox *toolbox;
	const struct kernel *kernel; /* NULL while it boots */
	enum service_level level;
	bool panicked;
	const char *const *handlers; /* each FILE[:ARG]; clients may use these files only */
	size_t handler_count;

	bool holding; /* vm.pause has stopped the guest */
	bool quit;
};

static inline void served_flush(const struct served *served)
{
	if (served->engine)
		engine_flush(served->engine);
}
