/* libvirt's library, which is loaded only when it is needed. vmm can be built without it. */
#pragma once

#include <stdbool.h>

/* Fills `libvirt_api`, or fails with ERROR_UNSUPPORTED. It may be called again. */
int libvirt_load(void);

#if __has_include(<libvirt/libvirt-qemu.h>) && !defined(EXOTRACE_WITHOUT_LIBVIRT)
#define HAVE_LIBVIRT

#include <libvirt/libvirt-qemu.h>
#include <libvirt/virterror.h>

// clang-format off
#define LIBVIRT_EACH_FUNCTION(each) \
	each(virConnectClose) \
	each(virConnectDomainQemuMonitorEventDeregister) \
	each(virConnectDomainQemuMonitorEventRegister) \
	each(virConnectGetURI) \
	each(virConnectListAllDomains) \
	each(virConnectOpen) \
	each(virConnectOpenReadOnly) \
	each(virConnectRegisterCloseCallback) \
	each(virConnectUnregisterCloseCallback) \
	each(virDomainFree) \
	each(virDomainGetJobStats) \
	each(virDomainGetName) \
	each(virDomainGetState) \
	each(virDomainGetUUIDString) \
	each(virDomainIsActive) \
	each(virDomainLookupByID) \
	each(virDomainLookupByName) \
	each(virDomainLookupByUUIDString) \
	each(virDomainQemuMonitorCommand) \
	each(virDomainResume) \
	each(virEventAddTimeout) \
	each(virEventRegisterDefaultImpl) \
	each(virEventRemoveTimeout) \
	each(virEventRunDefaultImpl) \
	each(virGetLastErrorCode) \
	each(virGetLastErrorMessage) \
	each(virSetErrorFunc) \
	each(virTypedParamsFree) \
	each(virTypedParamsGetInt)
// clang-format on

#define LIBVIRT_DECLARE(name) typeof(name) *(name);

extern struct libvirt_api {
	LIBVIRT_EACH_FUNCTION(LIBVIRT_DECLARE)
} libvirt_api;

/*
 * `uri` may be NULL for libvirt's default, and must be of this host. Where no daemon listens, the
 * error is ERROR_NOT_FOUND.
 */
virConnectPtr libvirt_connect(const char *uri, bool read_only);

#endif
