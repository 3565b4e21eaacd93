#include "vmm/machine/qemu/libvirt.h"

#include "vmm/base/error.h"

#ifdef HAVE_LIBVIRT

#include <dlfcn.h>
#include <string.h>

#define DESCRIBE(name) { #name, (void **)&libvirt_api.name },

struct libvirt_api libvirt_api;

static void stay_quiet(void *context, virErrorPtr error)
{
}

/* The library is never unloaded: it keeps threads. */
int libvirt_load(void)
{
	static bool loaded;
	const struct {
		const char *name;
		void **address;
	} functions[] = { LIBVIRT_EACH_FUNCTION(DESCRIBE) };

	if (loaded)
		return 0;

	void *library = dlopen("libvirt-qemu.so.0", RTLD_NOW);

	for (size_t i = 0; i < ARRAY_SIZE(functions); i++) {
		if (!library || !(*functions[i].address = dlsym(library, functions[i].name)))
			return error_of(ERROR_UNSUPPORTED,
					"--domain needs libvirt (Debian's libvirt0): %s",
					dlerror());
	}
	libvirt_api.virSetErrorFunc(NULL, stay_quiet);
	if (libvirt_api.virEventRegisterDefaultImpl())
		return error_set("cannot start libvirt: %s", libvirt_api.virGetLastErrorMessage());
	loaded = true;
	return 0;
}

/* A URI with a host, as in qemu+ssh://host/system, leads to memory that is not on this machine. */
static int refuse_remote(const char *uri)
{
	const char *rest = uri ? strstr(uri, "://") : NULL;

	if (!rest || rest[strlen("://")] == '/')
		return 0;
	return error_of(
		ERROR_UNSUPPORTED,
		"'%s' names a host: run vmm on the domain's own host, with a URI such as qemu:///system",
		uri);
}

static void explain_refusal(void)
{
	const char *why = libvirt_api.virGetLastErrorMessage();
	bool no_daemon = libvirt_api.virGetLastErrorCode() == VIR_ERR_SYSTEM_ERROR;

	if (strstr(why, "ermission denied") || strstr(why, "authentication"))
		error_of(ERROR_DENIED, "cannot connect to libvirt: %s: run vmm as root", why);
	else
		error_of(no_daemon ? ERROR_NOT_FOUND : ERROR_FAILED,
			 "cannot connect to libvirt: %s", why);
}

virConnectPtr libvirt_connect(const char *uri, bool read_only)
{
	if (refuse_remote(uri))
		return NULL;

	virConnectPtr connection = read_only ? libvirt_api.virConnectOpenReadOnly(uri) :
					       libvirt_api.virConnectOpen(uri);

	if (!connection) {
		explain_refusal();
		return NULL;
	}

	/* The default, or an alias, may be remote too. */
	AUTO_FREE char *chosen = libvirt_api.virConnectGetURI(connection);

	if (!refuse_remote(chosen))
		return connection;
	libvirt_api.virConnectClose(connection);
	return NULL;
}

#else

int libvirt_load(void)
{
	return error_of(
		ERROR_UNSUPPORTED,
		"this vmm was built without libvirt: install libvirt-dev and build it again");
}

#endif
