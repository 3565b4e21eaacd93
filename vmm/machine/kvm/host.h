/* What differs between host CPUs. One folder implements it, chosen when the program is linked. */
#pragma once

#include "vmm/machine/kvm/vm.h"

struct host_layout {
	const struct arch *arch;
	const char *arguments; /* for the kernel, before the user's */
	unsigned int max_cpus;
	uint64_t ram_base;
	uint64_t low_ram_limit; /* RAM beyond this size continues at `high_ram_base` */
	uint64_t high_ram_base;
	uint64_t virtio_base;
	uint64_t pci_window; /* below 4 GiB */
	unsigned int virtio_irq; /* of the first device; the others follow */
	unsigned int serial_irq;
};

extern const struct host_layout host_layout;

/* Fails, with the reason, if this /dev/kvm lacks something that a stock kernel needs. */
int host_probe(int kvm);

/* The argument of KVM_CREATE_VM for RAM that ends there, or -1 if the host cannot address it. */
int host_vm_type(int kvm, uint64_t ram_end);

/* Before the vCPUs exist. It leaves its own state in `vm->host`, as one allocation. */
int host_create(struct vm *vm);

/* After them: loads the kernel, describes the machine to it, and points vCPU 0 at its entry. */
int host_boot(struct vm *vm, const struct boot_files *files);

/* Safe from any thread. */
void host_set_irq(struct vm *vm, unsigned int number, bool level);

/* EXO_DOORBELL_NATIVE or EXO_DOORBELL_STORE. */
int host_doorbell_way(const struct vm *vm);

/* Each says whether it knew the exit or the guest-physical address, and so has served it. */
bool host_recognise_doorbell(struct kvm_run *run, uint64_t *line);
bool host_serve_exit(struct vcpu *vcpu);
bool host_access(struct vm *vm, struct access *access);

/* These need stopped vCPUs. Restoring sets the guest's clocks back to when they were saved. */
int host_registers(const struct vcpu *vcpu, struct vcpu_registers *out);
void host_clock_save(struct vm *vm);
int host_clock_restore(struct vm *vm);
