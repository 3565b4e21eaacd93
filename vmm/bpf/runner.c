#include "vmm/bpf/runner.h"

#include <stdarg.h>
#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/bpf/context.h"
#include "vmm/bpf/helpers_guest.h"
#include "vmm/linux/symbols.h"

static void read_layout(const struct kernel *kernel, struct guest_layout *out)
{
	*out = (struct guest_layout){
		.task_cred = field_find(kernel, "task_struct", "cred"),
		.task_cgroups = field_find(kernel, "task_struct", "cgroups"),
		.uid = field_find(kernel, "cred", "uid"),
		.gid = field_find(kernel, "cred", "gid"),
		.unified = field_find(kernel, "css_set", "dfl_cgrp"),
		.directory = field_find(kernel, "cgroup", "kn"),
		.directory_id = field_find(kernel, "kernfs_node", "id"),
		.entry_number = field_find(kernel, "syscall_trace_enter", "nr"),
		.exit_result = field_find(kernel, "syscall_trace_exit", "ret"),
		.is_foreign = kernel_arch(kernel)->id != CONTEXT_HOST_ARCH,
		.page_size = kernel_page_size(kernel),
		.init_task = symbol_address(kernel, "init_task"),
	};
	out->has_paths = !path_layout_read(kernel, &out->path);
}

void runner_prepare(struct runner *runner, const struct kernel *kernel,
		    const struct likeness *likeness, bool allow_writes)
{
	*runner =
		(struct runner){ PTHREAD_MUTEX_INITIALIZER, likeness, .allow_writes = allow_writes,
				 .random = now_ns(), .users.file = -1 };
	read_layout(kernel, &runner->layout);
}

void runner_free(struct runner *runner)
{
	buffer_free(&runner->printed);
	users_free(&runner->users);
}

void runner_fail(struct runner *runner, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	if (!runner->failure[0])
		vsnprintf(runner->failure, sizeof(runner->failure), format, arguments);
	va_end(arguments);
}

/* Each CPU's hits wait for the lock, and the guest's clock is only sampled. */
static bool run(struct firing *firing, struct surroundings surroundings, uint64_t *result)
{
	struct runner *runner = firing->runner;

	if (runner->failure[0])
		return false;
	runner->time = MAX(runner->time + 1, firing->seen->call->ts);
	surroundings.host = firing;
	surroundings.helper = helper_of_guest;
	surroundings.read_guest = firing_read_kernel;
	surroundings.cpu = firing->seen->call->cpu;
	if (!program_run(firing->loaded->program, &surroundings, result))
		return true;
	runner_fail(runner, "the program at %s has failed: %s",
		    firing->point->name[0] ? firing->point->name : firing->loaded->name,
		    error_text());
	return false;
}

bool runner_run(struct firing *firing, const void *context, size_t size, uint64_t *result)
{
	return run(firing, (struct surroundings){ .context = context, .context_size = size },
		   result);
}

void runner_fire(struct firing *firing)
{
	struct surroundings surroundings = { 0 };
	union context_room room;
	uint64_t result;

	if (context_make(firing, &room, &surroundings))
		run(firing, surroundings, &result);
}

struct loaded *loaded_hold(struct loaded *loaded)
{
	loaded->references++;
	return loaded;
}

void loaded_release(struct loaded *loaded)
{
	if (!loaded || --loaded->references)
		return;
	program_free(loaded->program);
	free(loaded);
}
