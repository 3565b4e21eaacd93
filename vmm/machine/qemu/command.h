/* The command line of a QEMU that we launch. */
#pragma once

#include "vmm/machine/launch.h"
#include "vmm/machine/qemu/uefi.h"

/* Descriptors that QEMU inherits. Without a kernel or an initrd, theirs is -1. */
struct command_files {
	int kernel;
	int initrd;
	int monitor;
	int stub;
	int console;
	const struct uefi *uefi; /* NULL without it */
	int variables; /* this guest's copy of its template */
};

/* The last item is NULL. */
struct command {
	char **items;
	size_t count;
	size_t capacity;
	bool failed;
};

/* Whether the user's own arguments settle between KVM and emulation. */
bool command_chooses_accelerator(const struct machine_config *config);

/* Whether they leave room for the hotplug of vCPUs. */
bool command_plugs_vcpus(const struct machine_config *config);

/* Whether they give the size of its memory, add devices, and choose a board without PCI. */
bool command_chooses_memory(const struct machine_config *config);
bool command_adds_devices(const struct machine_config *config);
bool command_lacks_pci(const struct machine_config *config);

/* Whether they give the firmware that boots a disk. */
bool command_brings_firmware(const struct machine_config *config, const struct arch *arch);

enum accelerator {
	ACCELERATOR_KVM,
	ACCELERATOR_EMULATION,
	ACCELERATOR_ONE_THREAD, /* emulates all vCPUs */
};

/* Where they do not, `ours` does. On failure, command_free() is still due. */
int command_build(struct command *command, const struct machine_config *config,
		  const struct arch *arch, const struct command_files *files,
		  enum accelerator ours);
void command_free(struct command *command);
