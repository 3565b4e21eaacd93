#include "vmm/machine/qemu/private_code.h"

#if defined(__aarch64__)

#include <fcntl.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/machine/kvm/arm64/stage2.h"
#include "vmm/machine/qemu/proc.h"

/* CTR_EL0.IDC and DIC: instruction fetch sees a write with no cleaning and no invalidation. */
#define CTR_COHERENT (3ULL << 28)

#define REMEDY \
	"share the guest's RAM (memory-backend-memfd, or in libvirt a memfd source with shared access)"

static enum {
	WAY_UNKNOWN,
	WAY_NOTHING_NEEDED,
	WAY_DROP_PAGES,
} way;

static bool is_coherent(uint64_t cache_type)
{
	return (cache_type & CTR_COHERENT) == CTR_COHERENT;
}

/*
 * On Neoverse N1, Linux hides DIC from us but not from guests. That is for erratum 1542419, which
 * does not touch CPUs that are stopped while their code changes.
 */
int private_code_check(void)
{
	struct stage2_facts facts;

	if (way != WAY_UNKNOWN)
		return 0;
	__asm__ volatile("mrs %0, ctr_el0" : "=r"(facts.cache_type));
	if (!is_coherent(facts.cache_type) && stage2_probe(&facts))
		return error_context("to keep this host's instruction caches right, let vmm use "
				     "KVM, or " REMEDY);
	if (is_coherent(facts.cache_type))
		way = WAY_NOTHING_NEEDED;
	else if (facts.drops)
		way = WAY_DROP_PAGES;
	else
		return error_of(ERROR_UNSUPPORTED,
				"this host's CPU must be told of new code, and its kernel offers "
				"no way to do that for QEMU's private RAM, as Linux has since 6.7: "
				"upgrade the host, or " REMEDY);
	return 0;
}

int private_code_clean(struct private_code *code, uint64_t host)
{
	uint64_t page = align_down(host, getpagesize());

	if (private_code_check())
		return -1;
	if (way == WAY_NOTHING_NEEDED || page == code->last_page)
		return 0;
	if (code->page_map < 0)
		code->page_map = proc_open(code->qemu, O_RDONLY, "pagemap");
	if (code->page_map < 0 || stage2_drop(code->page_map, page, getpagesize()))
		return proc_explain(code->qemu, "have the instruction caches cleaned for");
	code->last_page = page;
	return 0;
}

#else

int private_code_check(void)
{
	return 0;
}

int private_code_clean(struct private_code *code, uint64_t host)
{
	return 0;
}

#endif
