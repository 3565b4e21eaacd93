/* The machine interface on our own VMM, which owns its parts and wires them together. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/machine/icache.h"
#include "vmm/machine/kvm/board.h"
#include "vmm/machine/kvm/cpu.h"
#include "vmm/machine/kvm/host.h"
#include "vmm/machine/kvm/ioctl.h"
#include "vmm/machine/kvm/runner.h"
#include "vmm/machine/kvm/sandbox.h"

#define RAM_GRANULE (1ULL << 20)

struct kvm_machine {
	struct machine machine;
	char *command_line;
	struct boot_files kept; /* our own copy, for a restart; empty if there will be none */
	int kvm;
	struct guest_memory memory;
	struct devices devices;
	struct doorbell doorbell;
	struct runner runner;
	uint64_t resets;

	/* Of one boot: */
	struct vm vm;
	struct board *board;
};

static struct kvm_machine *of(struct machine *machine)
{
	return container_of(machine, struct kvm_machine, machine);
}

static void *map(struct machine *machine, gpa_t address, size_t size)
{
	return guest_memory_at(&of(machine)->memory, address, size);
}

static int write_text(struct machine *machine, const struct machine_text *writes, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (!map(machine, writes[i].address, writes[i].size))
			return error_set("guest text was to be written outside RAM");
	for (size_t i = 0; i < count; i++) {
		void *to = map(machine, writes[i].address, writes[i].size);

		memcpy(to, writes[i].bytes, writes[i].size);
		if (icache_clean(to, writes[i].size))
			return -1;
	}
	return icache_finish(true);
}

static int pause_all(struct machine *machine)
{
	runner_stop(&of(machine)->runner, STOP_PAUSED);
	return 0;
}

static int resume_all(struct machine *machine)
{
	return runner_release(&of(machine)->runner, STOP_PAUSED);
}

static int hold(struct machine *machine, bool held)
{
	if (!held)
		return runner_release(&of(machine)->runner, STOP_HELD);
	runner_stop(&of(machine)->runner, STOP_HELD);
	return 0;
}

static int run_briefly(struct machine *machine)
{
	if (machine->pauses != 1)
		return error_set("a guest that is not paused exactly once was to run briefly");
	return runner_run_slice(&of(machine)->runner);
}

static int registers(struct machine *machine, unsigned int cpu, struct vcpu_registers *out)
{
	const struct vm *vm = &of(machine)->vm;

	if (cpu >= vm->cpus)
		return error_set("the guest has no vCPU %u", cpu);
	if (!machine->pauses)
		return error_set("registers were to be read while the guest runs");
	return cpu_registers(&vm->vcpus[cpu], out);
}

static int protect_page(struct kvm_machine *own, gpa_t page, uint64_t size)
{
	runner_stop(&own->runner, STOP_REMAPPING);

	int result = vm_protect(&own->vm, page, size);

	own->doorbell.page = page;
	own->doorbell.page_size = size;
	if (result)
		runner_end(&own->runner, MACHINE_LOST);
	runner_release(&own->runner, STOP_REMAPPING);
	return result;
}

static int open_page(struct kvm_machine *own, gpa_t page, uint64_t size)
{
	uint64_t host_page = (uint64_t)getpagesize();

	if (!size || !guest_memory_at(&own->memory, page, size))
		return error_set("the doorbell's page at 0x%" PRIx64 " is not in RAM", page.value);
	if (page.value % host_page || size % host_page)
		return error_of(
			ERROR_UNSUPPORTED,
			"this host's KVM has no SMCCC filter (Linux 6.4), and its pages are "
			"larger than the guest's: use --backend qemu");
	return protect_page(own, page, size);
}

static void close_doorbell(struct machine *machine)
{
	struct kvm_machine *own = of(machine);

	doorbell_close(&own->doorbell);
	if (own->doorbell.page_size)
		protect_page(own, GPA(0), 0);
}

static int open_doorbell(struct machine *machine, const struct machine_doorbell *wanted)
{
	struct kvm_machine *own = of(machine);
	int way = board_doorbell_way(own->board);

	if (wanted->lines > EXO_MAX_CPUS)
		return error_set("a doorbell has at most %d lines", EXO_MAX_CPUS);
	close_doorbell(machine);
	if (way == EXO_DOORBELL_STORE && open_page(own, wanted->spare_page, wanted->spare_size))
		return -1;
	doorbell_open(&own->doorbell, wanted);
	return way;
}

static void status(struct machine *machine, struct machine_status *out)
{
	struct kvm_machine *own = of(machine);

	out->state = own->runner.state;
	if (out->state == MACHINE_LOST)
		out->reason = own->runner.reason;
	if (out->state == MACHINE_ALIVE && own->devices.serial.console.terminal.quit)
		out->state = MACHINE_QUIT;
	out->resets = own->resets;
	out->held = own->runner.stop & STOP_HELD;
}

/* The vCPUs are left paused. After a failure, shut it down. */
static int boot(struct kvm_machine *own, const struct boot_files *files)
{
	struct vm *vm = &own->vm;

	if (vm_create(vm, own->kvm, &own->memory))
		return -1;
	own->board = board_create(vm, &own->devices);
	if (!own->board || vm_create_vcpus(vm, own->machine.cpus) || cpus_set_up(vm) ||
	    board_boot(own->board, files, own->command_line) || icache_finish(true))
		return -1;
	devices_connect(&own->devices, vm->fd, board_irqchip(own->board));
	return runner_start(&own->runner, vm, own->board);
}

static void shut_down(struct kvm_machine *own)
{
	if (own->vm.fd < 0)
		return;
	runner_join(&own->runner);
	devices_reset(&own->devices);
	free(own->board);
	own->board = NULL;
	vm_destroy(&own->vm);
}

static int restart(struct machine *machine)
{
	struct kvm_machine *own = of(machine);

	if (!own->kept.kernel)
		return error_set("this guest was launched to boot only once");
	close_doorbell(machine);
	shut_down(own);
	own->resets++;
	machine->pauses = 1;
	if (!guest_memory_clear(&own->memory) && !boot(own, &own->kept))
		return 0;
	runner_end(&own->runner, MACHINE_LOST);
	return -1;
}

static void destroy(struct machine *machine)
{
	struct kvm_machine *own = of(machine);

	shut_down(own);
	devices_close(&own->devices);
	guest_memory_destroy(&own->memory);
	file_close(&own->kvm);
	doorbell_destroy(&own->doorbell);
	free((void *)own->kept.kernel);
	free(own->command_line);
	free(own);
}

static const struct machine_ops ops = {
	.map = map,
	.write_text = write_text,
	.pause = pause_all,
	.resume = resume_all,
	.hold = hold,
	.run_briefly = run_briefly,
	.registers = registers,
	.doorbell_open = open_doorbell,
	.doorbell_close = close_doorbell,
	.status = status,
	.restart = restart,
	.destroy = destroy,
};

static struct guest_memory plan_memory(uint64_t wanted)
{
	uint64_t size = align_up(wanted, RAM_GRANULE);
	uint64_t low = MIN(size, host_layout.low_ram_limit);

	return (struct guest_memory){
		.ranges = { { GPA(host_layout.ram_base), low },
			    { GPA(host_layout.high_ram_base), size - low } },
		.count = size > low ? 2 : 1,
	};
}

int kvm_check(const struct machine_config *config, const struct boot_files *files)
{
	if (kvm_probe(files->arch) || devices_check(config))
		return -1;

	AUTO_CLOSE kvm = kvm_open();

	if (kvm < 0)
		return -1;

	struct guest_memory memory = plan_memory(config->memory);
	unsigned int limit = (unsigned int)kvm_capability(kvm, KVM_CAP_MAX_VCPUS);

	limit = MIN(limit, host_layout.max_cpus);
	if (!config->cpus || config->cpus > limit)
		return error_of(ERROR_UNSUPPORTED,
				"our VMM runs 1 to %u vCPUs on this host, not %u", limit,
				config->cpus);
	return host_vm_type(kvm, guest_memory_end(&memory)) < 0 ? -1 : 0;
}

static int keep_files(struct kvm_machine *own, const struct boot_files *files)
{
	uint8_t *copy = allocate(1, files->kernel_size + files->initrd_size);

	if (!copy)
		return -1;
	own->kept = *files;
	own->kept.kernel = memcpy(copy, files->kernel, files->kernel_size);
	if (files->initrd)
		own->kept.initrd =
			memcpy(copy + files->kernel_size, files->initrd, files->initrd_size);
	return 0;
}

static int set_up(struct kvm_machine *own, const struct machine_config *config,
		  const struct boot_files *files)
{
	const char *append = config->append ?: "";

	if (asprintf(&own->command_line, "%s%s%s", host_layout.arguments, *append ? " " : "",
		     append) < 0) {
		own->command_line = NULL;
		return error_set("out of memory");
	}
	if (!config->boots_once && keep_files(own, files))
		return -1;
	own->kvm = kvm_open();
	if (own->kvm < 0 || guest_memory_create(&own->memory) || doorbell_create(&own->doorbell) ||
	    devices_open(&own->devices, &own->memory, config) || boot(own, files))
		return -1;
	return sandbox_enter();
}

struct machine *kvm_launch(const struct machine_config *config, const struct boot_files *files)
{
	struct kvm_machine *own = kvm_check(config, files) ? NULL : allocate(1, sizeof(*own));

	if (!own)
		return NULL;
	own->vm.fd = own->kvm = -1;
	own->memory = plan_memory(config->memory);
	runner_init(&own->runner, &own->devices, &own->doorbell);
	own->machine = (struct machine){
		.ops = &ops,
		.arch = host_layout.arch,
		.backend = "kvm",
		.launched = true,
		.cpus = config->cpus,
		.ram = own->memory.ranges,
		.ram_count = own->memory.count,
		.pauses = 1,
	};
	if (!set_up(own, config, files))
		return &own->machine;
	destroy(&own->machine);
	return NULL;
}
