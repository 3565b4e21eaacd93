/*
 * The platform-level interrupt controller, which KVM leaves to us. It has 31 level-triggered
 * sources, and one context for each hart's supervisor mode.
 */
#pragma once

#include <pthread.h>

#include "vmm/machine/kvm/device.h"
#include "vmm/machine/kvm/irqchip.h"
#include "vmm/machine/kvm/vm.h"

#define PLIC_BASE 0x0c000000
#define PLIC_SIZE 0x04000000
#define PLIC_SOURCES 32 /* source 0 stands for none */
#define PLIC_MAX_HARTS 512

struct plic_context {
	uint32_t enabled;
	uint32_t threshold;
	bool raised;
};

struct irqchip {
	const struct vm *vm;
	pthread_mutex_t lock;
	uint32_t levels;
	uint32_t claimed;
	uint32_t priorities[PLIC_SOURCES];
	struct plic_context contexts[PLIC_MAX_HARTS];
};

/* For one that is all zeros. */
void plic_init(struct irqchip *plic, const struct vm *vm);
void plic_access(struct irqchip *plic, struct access *access);
