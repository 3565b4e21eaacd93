/* Opening /dev/kvm, and calling it. */
#pragma once

#include <linux/kvm.h>
#include <stdint.h>

/* Returns the descriptor, or -1. */
int kvm_open(void);

/* What KVM_CHECK_EXTENSION says on a system or VM descriptor: 0 if it is missing. */
int kvm_capability(int fd, int capability);
int kvm_require(int fd, int capability, const char *name);

#define KVM_REQUIRE(fd, capability) kvm_require(fd, capability, #capability)

/* An ioctl that sets the error when it returns -1. */
int kvm_ioctl(int fd, unsigned long request, const char *name, uintptr_t argument);
#define KVM_IOCTL(fd, request, argument) kvm_ioctl(fd, request, #request, (uintptr_t)(argument))
