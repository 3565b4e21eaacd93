#include "vmm/linux/bringup.h"

#include "vmm/base/error.h"
#include "vmm/linux/context.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/types.h"

/* sched_init_smp() follows smp_init(). A kernel that has crashed starts no more CPUs. */
bool bringup_is_over(const struct kernel *kernel)
{
	gva_t done = core_symbol(kernel, "sched_smp_initialized");

	return !kernel_machine(kernel)->loses_inits || !done || kernel_number(kernel, done, 1) ||
	       kernel_number(kernel, core_symbol(kernel, "oops_in_progress"), 4);
}

int bringup_fail_busy(void)
{
	return error_of(ERROR_BUSY, "the guest's kernel has not started all its CPUs yet");
}

/* smp_init() registers the hotplug threads just before it starts the first of the other CPUs. */
int bringup_vcpus_to_ask(const struct kernel *kernel)
{
	int all = (int)kernel_machine(kernel)->cpus;

	if (bringup_is_over(kernel))
		return all;

	gva_t threads = core_symbol(kernel, "cpuhp_threads");
	struct field registered = field_find(kernel, "smp_hotplug_thread", "list.next");

	if (!threads || !registered.size)
		return all;
	return field_read(kernel, threads, registered) ? bringup_fail_busy() : 1;
}
