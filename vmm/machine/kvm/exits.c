#include "vmm/machine/kvm/exits.h"

#include <inttypes.h>
#include <string.h>

#include "vmm/base/error.h"
#include "vmm/machine/kvm/cpu.h"

/* An address with nothing behind it reads as all ones and ignores writes, as on a PC's bus. */
static void serve_mmio(struct board *board, struct devices *devices, struct kvm_run *run)
{
	struct access access = {
		.offset = run->mmio.phys_addr,
		.size = MIN(run->mmio.len, sizeof(run->mmio.data)),
		.write = run->mmio.is_write,
	};

	if (access.write)
		memcpy(&access.value, run->mmio.data, access.size);
	if (!devices_access(devices, &access) && !board_access(board, &access))
		access.value = UINT64_MAX;
	if (!access.write)
		memcpy(run->mmio.data, &access.value, access.size);
}

static int serve_system_event(const struct kvm_run *run, enum machine_state *state)
{
	uint32_t type = run->system_event.type;

	if (type != KVM_SYSTEM_EVENT_SHUTDOWN && type != KVM_SYSTEM_EVENT_RESET)
		return error_set("KVM reports system event %u", type);
	*state = type == KVM_SYSTEM_EVENT_RESET ? MACHINE_REBOOTING : MACHINE_POWERED_OFF;
	return 0;
}

static int serve(struct board *board, struct devices *devices, struct kvm_run *run,
		 enum machine_state *state)
{
	switch (run->exit_reason) {
	case KVM_EXIT_MMIO:
		serve_mmio(board, devices, run);
		return 0;
	case KVM_EXIT_SYSTEM_EVENT:
		return serve_system_event(run, state);
	case KVM_EXIT_INTR:
		return 0;
	case KVM_EXIT_FAIL_ENTRY:
		return error_set("the CPU refused to enter the guest (reason 0x%llx)",
				 run->fail_entry.hardware_entry_failure_reason);
	case KVM_EXIT_INTERNAL_ERROR:
		if (run->internal.suberror == KVM_INTERNAL_ERROR_EMULATION)
			return error_set("KVM cannot emulate an instruction");
		return error_set("KVM reports internal error %u", run->internal.suberror);
	default:
		if (board_serve_exit(board, run, state))
			return 0;
		return error_set("KVM left the guest for the unknown reason %u", run->exit_reason);
	}
}

enum machine_state exits_serve(struct board *board, struct devices *devices,
			       const struct vcpu *vcpu, int failure)
{
	enum machine_state state = MACHINE_ALIVE;
	struct vcpu_registers registers = { 0 };

	if (failure)
		error_set("KVM_RUN failed: %s", strerror(failure));
	else if (!serve(board, devices, vcpu->run, &state))
		return state;
	cpu_registers(vcpu, &registers);
	error_context("vCPU %u stopped at 0x%" PRIx64 " (try --backend qemu)", vcpu->index,
		      registers.pc);
	return MACHINE_LOST;
}
