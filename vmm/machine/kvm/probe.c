/* Whether this host's KVM can run a stock kernel, for our VMM or for QEMU. */
#include <sys/ioctl.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/machine/kvm/host.h"
#include "vmm/machine/kvm/ioctl.h"
#include "vmm/machine/launch.h"

static int probe_device(int kvm)
{
	if (ioctl(kvm, KVM_GET_API_VERSION, 0) != KVM_API_VERSION)
		return error_of(ERROR_UNSUPPORTED, "/dev/kvm speaks an unknown version of its API");
	if (KVM_REQUIRE(kvm, KVM_CAP_USER_MEMORY) || KVM_REQUIRE(kvm, KVM_CAP_IMMEDIATE_EXIT))
		return -1;
	return host_probe(kvm);
}

int kvm_probe(const struct arch *arch)
{
	if (arch != host_layout.arch)
		return error_of(ERROR_UNSUPPORTED, "KVM cannot run a guest for %s on this %s host",
				arch->name, host_layout.arch->name);

	int kvm = kvm_open();

	if (kvm < 0)
		return -1;

	int result = probe_device(kvm);

	close(kvm);
	return result;
}
