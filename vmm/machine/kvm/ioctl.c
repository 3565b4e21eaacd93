#include "vmm/machine/kvm/ioctl.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>

#include "vmm/base/error.h"
#include "vmm/base/util.h"

int kvm_open(void)
{
	int kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC);

	if (kvm >= 0)
		return kvm;
	if (errno == EACCES || errno == EPERM)
		return error_of(ERROR_DENIED, "no permission to open /dev/kvm (join its group)");
	if (errno == ENOENT)
		return error_of(ERROR_UNSUPPORTED, "this host has no /dev/kvm");
	return error_errno("cannot open /dev/kvm");
}

int kvm_capability(int fd, int capability)
{
	int answer = ioctl(fd, KVM_CHECK_EXTENSION, capability);

	return MAX(answer, 0);
}

int kvm_require(int fd, int capability, const char *name)
{
	if (kvm_capability(fd, capability))
		return 0;
	return error_of(ERROR_UNSUPPORTED, "this host's KVM lacks %s", name);
}

int kvm_ioctl(int fd, unsigned long request, const char *name, uintptr_t argument)
{
	int result = ioctl(fd, request, argument);

	return result < 0 ? error_errno("%s failed", name) : result;
}
