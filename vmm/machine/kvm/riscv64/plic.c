#include "vmm/machine/kvm/riscv64/plic.h"

#include <sys/ioctl.h>

#include "vmm/machine/kvm/devices.h"

#define PENDING 0x1000
#define ENABLES 0x2000
#define ENABLES_STRIDE 0x80
#define CONTEXTS 0x200000
#define CONTEXTS_STRIDE 0x1000
#define CONTEXT_THRESHOLD 0
#define CONTEXT_CLAIM 4
#define MAX_PRIORITY 7

_Static_assert(2 + DEVICES_MAX_VIRTIO <= PLIC_SOURCES, "every device has a source");

void plic_init(struct irqchip *plic, const struct vm *vm)
{
	plic->vm = vm;
	pthread_mutex_init(&plic->lock, NULL);
}

static uint32_t most_urgent(const struct irqchip *plic, const struct plic_context *context)
{
	uint32_t best = 0, priority = context->threshold;

	for (uint32_t left = plic->levels & ~plic->claimed & context->enabled; left;
	     left &= left - 1) {
		uint32_t source = (uint32_t)__builtin_ctz(left);

		if (plic->priorities[source] > priority) {
			best = source;
			priority = plic->priorities[source];
		}
	}
	return best;
}

/* KVM_INTERRUPT is the one vCPU ioctl that does not wait for KVM_RUN to return. */
static void update_and_unlock(struct irqchip *plic)
{
	for (unsigned int hart = 0; hart < plic->vm->cpus; hart++) {
		struct plic_context *context = &plic->contexts[hart];
		bool raised = most_urgent(plic, context);
		struct kvm_interrupt request = { raised ? KVM_INTERRUPT_SET : KVM_INTERRUPT_UNSET };

		if (raised != context->raised)
			ioctl(plic->vm->vcpus[hart].fd, KVM_INTERRUPT, &request);
		context->raised = raised;
	}
	pthread_mutex_unlock(&plic->lock);
}

void irqchip_set(struct irqchip *chip, unsigned int number, bool level)
{
	pthread_mutex_lock(&chip->lock);
	chip->levels = (chip->levels & ~(1U << number)) | (uint32_t)level << number;
	update_and_unlock(chip);
}

static void access_word(uint32_t *word, uint32_t writable, struct access *access)
{
	if (access->write)
		*word = (uint32_t)access->value & writable;
	else
		access->value = *word;
}

static void access_claim(struct irqchip *plic, const struct plic_context *context,
			 struct access *access)
{
	if (!access->write) {
		access->value = most_urgent(plic, context);
		plic->claimed |= 1U << access->value;
	} else if (access->value < PLIC_SOURCES) {
		plic->claimed &= ~(1U << access->value);
	}
}

void plic_access(struct irqchip *plic, struct access *access)
{
	uint64_t offset = access->offset;
	uint64_t enabler = (offset - ENABLES) / ENABLES_STRIDE;
	uint64_t hart = (offset - CONTEXTS) / CONTEXTS_STRIDE;

	if (access->size != sizeof(uint32_t) || offset % sizeof(uint32_t))
		return;
	pthread_mutex_lock(&plic->lock);
	if (offset < sizeof(plic->priorities))
		access_word(&plic->priorities[offset / sizeof(uint32_t)], MAX_PRIORITY, access);
	else if (offset == PENDING)
		access->value = plic->levels & ~plic->claimed;
	else if (enabler < plic->vm->cpus && offset % ENABLES_STRIDE == 0)
		access_word(&plic->contexts[enabler].enabled, ~1U, access);
	else if (hart < plic->vm->cpus && offset % CONTEXTS_STRIDE == CONTEXT_THRESHOLD)
		access_word(&plic->contexts[hart].threshold, MAX_PRIORITY, access);
	else if (hart < plic->vm->cpus && offset % CONTEXTS_STRIDE == CONTEXT_CLAIM)
		access_claim(plic, &plic->contexts[hart], access);
	update_and_unlock(plic);
}
