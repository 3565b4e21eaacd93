#include "vmm/machine/kvm/arm64/stage2.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/machine/kvm/host.h"
#include "vmm/machine/kvm/ioctl.h"

/* PAGEMAP_SCAN came with Linux 6.7, after the oldest headers that we build with. */
struct page_scan {
	uint64_t size, flags, start, end;
	uint64_t unused[8];
};

#define PAGE_SCAN _IOWR('f', 16, struct page_scan)
#define PAGE_SCAN_WRITE_PROTECT 1

/* Too small for a block mapping, so that each page faults by itself. */
#define SCRATCH_SIZE (1 << 20)

/*
 * The scan write-protects only memory that has been registered for it with userfaultfd, which
 * QEMU's is not. But it tells KVM beforehand, whatever the memory. No interface promises that,
 * hence the probe.
 */
int stage2_drop(int page_map, uint64_t address, size_t size)
{
	struct page_scan scan = { .size = sizeof(scan),
				  .flags = PAGE_SCAN_WRITE_PROTECT,
				  .start = align_down(address, getpagesize()),
				  .end = address + size };

	return ioctl(page_map, PAGE_SCAN, &scan) < 0 ? -1 : 0;
}

/* At guest-physical 0: reports CTR_EL0 by a store past the RAM, reads every page, and repeats. */
static const uint32_t scratch_code[] = {
	0xd53b0020, /* 0: mrs x0, ctr_el0 */
	0xd2a00201, /* mov x1, #SCRATCH_SIZE */
	0xf9000020, /* str x0, [x1] */
	0xf1400421, /* 1: subs x1, x1, #4096 */
	0xf9400022, /* ldr x2, [x1] */
	0x54ffffc1, /* b.ne 1b */
	0x17fffffa, /* b 0b */
};

struct scratch {
	int vm;
	int vcpu;
	char *ram;
	struct kvm_run *run;
};

static void scratch_close(struct scratch *scratch)
{
	if (scratch->run != MAP_FAILED)
		munmap(scratch->run, sizeof(*scratch->run));
	file_close(&scratch->vcpu);
	file_close(&scratch->vm);
	if (scratch->ram != MAP_FAILED)
		munmap(scratch->ram, SCRATCH_SIZE);
}

static int scratch_open(struct scratch *scratch, int kvm)
{
	struct kvm_userspace_memory_region region = { .memory_size = SCRATCH_SIZE };
	int access = PROT_READ | PROT_WRITE;
	struct kvm_vcpu_init init;

	scratch->ram = mmap(NULL, SCRATCH_SIZE, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (scratch->ram == MAP_FAILED)
		return error_errno("cannot map RAM for a scratch VM");
	memcpy(scratch->ram, scratch_code, sizeof(scratch_code));
	region.userspace_addr = (uintptr_t)scratch->ram;
	scratch->vm = KVM_IOCTL(kvm, KVM_CREATE_VM, host_vm_type(kvm, SCRATCH_SIZE));
	if (scratch->vm < 0 || KVM_IOCTL(scratch->vm, KVM_SET_USER_MEMORY_REGION, &region) ||
	    KVM_IOCTL(scratch->vm, KVM_ARM_PREFERRED_TARGET, &init))
		return -1;
	scratch->vcpu = KVM_IOCTL(scratch->vm, KVM_CREATE_VCPU, 0);
	if (scratch->vcpu < 0 || KVM_IOCTL(scratch->vcpu, KVM_ARM_VCPU_INIT, &init))
		return -1;
	scratch->run = mmap(NULL, sizeof(*scratch->run), access, MAP_SHARED, scratch->vcpu, 0);
	return scratch->run == MAP_FAILED ? error_errno("cannot map a scratch vCPU") : 0;
}

static int run_to_report(const struct scratch *scratch)
{
	while (ioctl(scratch->vcpu, KVM_RUN, 0))
		if (errno != EINTR)
			return error_errno("cannot run a scratch VM");
	if (scratch->run->exit_reason != KVM_EXIT_MMIO)
		return error_set("a scratch VM stopped for reason %u", scratch->run->exit_reason);
	return 0;
}

/* How often the vCPU has left its guest, also for what KVM handles by itself. 0 if unknown. */
static uint64_t count_exits(const struct scratch *scratch)
{
	AUTO_CLOSE file = ioctl(scratch->vcpu, KVM_GET_STATS_FD, 0);
	struct kvm_stats_header header;
	struct kvm_stats_desc statistic;
	char name[sizeof("exits")];
	uint64_t exits = 0;

	if (pread(file, &header, sizeof(header), 0) < 0)
		return 0;
	for (size_t i = 0; i < header.num_desc; i++) {
		off_t at = header.desc_offset + i * (sizeof(statistic) + header.name_size);

		if (pread(file, &statistic, sizeof(statistic), at) > 0 &&
		    pread(file, name, sizeof(name), at + sizeof(statistic)) > 0 &&
		    !memcmp(name, "exits", sizeof(name)) &&
		    pread(file, &exits, sizeof(exits), header.data_offset + statistic.offset) > 0)
			break;
	}
	return exits;
}

static int observe(const struct scratch *scratch, struct stage2_facts *out)
{
	AUTO_CLOSE page_map = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);

	/* By its second report, the guest has been given every page. */
	for (int report = 0; report < 2; report++)
		if (run_to_report(scratch))
			return -1;
	*out = (struct stage2_facts){ 0 };
	memcpy(&out->cache_type, scratch->run->mmio.data, sizeof(out->cache_type));

	uint64_t before = count_exits(scratch);

	if (stage2_drop(page_map, (uintptr_t)scratch->ram, SCRATCH_SIZE))
		return 0;
	if (run_to_report(scratch))
		return -1;
	out->drops = count_exits(scratch) > before + SCRATCH_SIZE / getpagesize();
	return 0;
}

int stage2_probe(struct stage2_facts *out)
{
	struct scratch scratch = { .vm = -1, .vcpu = -1, .ram = MAP_FAILED, .run = MAP_FAILED };
	AUTO_CLOSE kvm = kvm_open();
	int result = kvm < 0 || scratch_open(&scratch, kvm) ? -1 : observe(&scratch, out);

	scratch_close(&scratch);
	return result;
}
