/* Chooses the machine for a configuration. */
#include "proto/exec.h"
#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/machine/disk.h"
#include "vmm/machine/exec.h"
#include "vmm/machine/file.h"
#include "vmm/machine/kernel_file.h"
#include "vmm/machine/launch.h"

#define INITRD_LIMIT (2048ULL << 20)

static bool has_qemu_arguments(const struct machine_config *config)
{
	return config->qemu_arguments && config->qemu_arguments[0];
}

static struct machine *launch(const struct machine_config *config, const struct boot_files *files)
{
	if (config->backend == MACHINE_KVM && has_qemu_arguments(config)) {
		error_of(ERROR_USAGE, "arguments after -- are for QEMU, not for --backend kvm");
		return NULL;
	}
	if (config->backend == MACHINE_KVM)
		return kvm_check(config, files) ? NULL : kvm_launch(config, files);
	if (config->backend == MACHINE_QEMU)
		return qemu_launch(config, files);
	if (has_qemu_arguments(config)) {
		log_line("using QEMU: there are arguments for it");
	} else if (kvm_check(config, files)) {
		log_line("using QEMU: %s", error_text());
	} else {
		log_line("using KVM: this host can run the guest natively");
		return kvm_launch(config, files);
	}
	return qemu_launch(config, files);
}

/* A copy of the disks, each with its format. */
static struct machine_disk *settle_disks(const struct machine_config *config)
{
	struct machine_disk *disks = allocate(config->disk_count + 1, sizeof(*disks));

	for (size_t i = 0; disks && i < config->disk_count; i++) {
		disks[i] = config->disks[i];
		if (disk_settle_format(&disks[i])) {
			free(disks);
			return NULL;
		}
	}
	return disks;
}

static struct machine *load_and_launch(const struct machine_config *given)
{
	struct machine_config config = *given;
	AUTO_BUFFER kernel = { 0 };
	AUTO_BUFFER initrd = { 0 };
	AUTO_BUFFER append = { 0 };
	struct boot_files files = { .arch = kernel_file_load(config.kernel, &kernel) };
	uint64_t token = 0;

	if (!files.arch ||
	    (config.initrd && file_append(&initrd, config.initrd, "the initrd", INITRD_LIMIT)) ||
	    (config.exec && exec_pack(&initrd, &config, files.arch, &token)))
		return NULL;

	AUTO_FREE struct machine_disk *disks = settle_disks(given);

	if (!disks)
		return NULL;
	config.disks = disks;
	if (config.exec) {
		buffer_printf(&append, "rdinit=" EXEC_INIT " %s", config.append ?: "");
		config.append = buffer_text(&append);
	}
	files.kernel = (const uint8_t *)kernel.data;
	files.kernel_size = kernel.size;
	files.initrd = initrd.size ? (const uint8_t *)initrd.data : NULL;
	files.initrd_size = initrd.size;

	struct machine *machine = launch(&config, &files);

	if (machine)
		machine->exec_token = token;
	return machine;
}

struct machine *machine_open(const struct machine_config *config)
{
	return config->kernel ? load_and_launch(config) : qemu_attach(config);
}
