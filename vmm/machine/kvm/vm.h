/*
 * What the host's kernel holds of a guest: KVM's VM, its memory slots and its vCPUs. It is made
 * anew for each boot, which is the only complete reset that KVM has.
 */
#pragma once

#include <linux/kvm.h>

#include "vmm/machine/kvm/memory.h"

struct vcpu {
	unsigned int index;
	int fd;
	struct kvm_run *run;
};

struct vm {
	int kvm; /* /dev/kvm, which stays the caller's */
	int fd; /* -1 while there is none */
	const struct guest_memory *memory;
	unsigned int slots; /* a bit for each memory slot in use */
	struct vcpu *vcpus;
	unsigned int cpus;
	size_t run_size;
};

/* Destroy it even if one of these fails. */
int vm_create(struct vm *vm, int kvm, const struct guest_memory *memory);
int vm_create_vcpus(struct vm *vm, unsigned int count);
void vm_destroy(struct vm *vm);

/* Makes the guest's stores to this range come to us, or with a size of 0 none. Needs a stop. */
int vm_protect(struct vm *vm, gpa_t start, uint64_t size);
