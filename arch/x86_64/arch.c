#include "arch/arch.h"
#include "arch/boot.h"
#include "arch/callsite.h"
#include "arch/code.h"
#include "arch/convention.h"
#include "arch/paging.h"

const struct arch arch_x86_64 = {
	.id = ARCH_X86_64,
	.name = "x86_64",
	.argument_registers = 6,
	.callsites = &callsites_x86_64,
	.paging = &paging_x86_64,
	.convention = &convention_x86_64,
	.code = &code_x86_64,

	.boot = &boot_x86_64,
};

#define EFER_SVME (1ULL << 12)
#define CR4_VMXE (1ULL << 13)

/* No VM can be entered without its vendor's bit, whatever its hypervisor shows to it. */
enum vcpu_nesting nesting_of_x86_64(uint64_t efer, uint64_t control)
{
	return efer & EFER_SVME || control & CR4_VMXE ? NESTING_POSSIBLE : NESTING_NONE;
}
