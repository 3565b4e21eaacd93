#include "vmm/machine/kvm/doorbell.h"

#include <stdatomic.h>
#include <string.h>

#include "vmm/base/error.h"
#include "vmm/machine/kvm/board.h"

#define TAKEN_POLL_NS (100 * NS_PER_US)

int doorbell_create(struct doorbell *doorbell)
{
	doorbell->line = aligned_alloc(_Alignof(struct doorbell_line),
				       EXO_MAX_CPUS * sizeof(struct doorbell_line));
	return doorbell->line ? 0 : error_set("out of memory");
}

void doorbell_destroy(struct doorbell *doorbell)
{
	free(doorbell->line);
}

void doorbell_open(struct doorbell *doorbell, const struct machine_doorbell *wanted)
{
	for (; doorbell->prepared < wanted->lines; doorbell->prepared++)
		atomic_init(&doorbell->line[doorbell->prepared].taken, false);
	doorbell->ring = wanted->ring;
	doorbell->context = wanted->context;
	doorbell->lines = wanted->lines;
}

/* Far cheaper than a mutex. Only a hostile guest, or the closing of the doorbell, has to wait. */
static inline void take(struct doorbell_line *line)
{
	while (atomic_exchange_explicit(&line->taken, true, memory_order_acquire))
		sleep_ns(TAKEN_POLL_NS);
}

static inline void give_back(struct doorbell_line *line)
{
	atomic_store_explicit(&line->taken, false, memory_order_release);
}

void doorbell_close(struct doorbell *doorbell)
{
	unsigned int lines = doorbell->lines;

	doorbell->lines = 0;
	for (unsigned int line = 0; line < lines; line++) {
		take(&doorbell->line[line]);
		give_back(&doorbell->line[line]);
	}
}

bool doorbell_recognise(const struct doorbell *doorbell, struct kvm_run *run, uint64_t *line)
{
	if (run->exit_reason != KVM_EXIT_MMIO)
		return board_recognise_doorbell(run, line);
	if (run->mmio.phys_addr - doorbell->page.value >= doorbell->page_size ||
	    !run->mmio.is_write || run->mmio.len != sizeof(uint32_t))
		return false;
	*line = 0;
	memcpy(line, run->mmio.data, sizeof(uint32_t));
	return true;
}

void doorbell_ring(struct doorbell *doorbell, uint64_t line)
{
	if (line >= doorbell->lines)
		return;
	take(&doorbell->line[line]);
	if (line < doorbell->lines)
		doorbell->ring(doorbell->context, (unsigned int)line);
	give_back(&doorbell->line[line]);
}
