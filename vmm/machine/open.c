/* Chooses the machine for a configuration. */
#include "proto/exec.h"
#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/base/log.h"
#include "vmm/machine/disk.h"
#include "vmm/machine/exec/exec.h"
#include "vmm/machine/kernel_file.h"
#include "vmm/machine/launch.h"
#include "vmm/machine/qemu/boot_disk.h"

#define INITRD_LIMIT (2048ULL << 20)

/* Why only QEMU will do, whatever the host; NULL if our VMM might. */
static const char *reason_for_qemu(const struct machine_config *config)
{
	if (!config->kernel)
		return "our VMM has no firmware to boot a disk without --kernel";
	if (config->qemu_arguments && config->qemu_arguments[0])
		return "arguments after -- are for QEMU";
	if (config->root || config->share_count)
		return "our VMM cannot serve the folders of --root and --share";
	if (config->gdb)
		return "our VMM has no stub for --gdb";
	if (config->export_count)
		return "it serves the kernel's modules on demand; --modules none does without";
	return config->qemu_program ? "--qemu is given" : NULL;
}

static struct machine *launch(const struct machine_config *config, const struct boot_files *files)
{
	if (config->backend == MACHINE_KVM)
		return kvm_check(config, files) ? NULL : kvm_launch(config, files);
	if (config->backend == MACHINE_QEMU)
		return qemu_launch(config, files);
	if (reason_for_qemu(config)) {
		log_line("using QEMU: %s", reason_for_qemu(config));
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

/* An --initrd takes the place of a unified image's own. */
static const struct arch *load_kernel(const struct machine_config *config,
				      struct kernel_file *kernel, struct buffer *initrd)
{
	const struct arch *arch = kernel_file_load(kernel, config->kernel);

	if (!config->initrd) {
		*initrd = kernel->initrd;
		kernel->initrd = (struct buffer){ 0 };
	}
	if (!arch || !config->arch || arch == config->arch)
		return arch;
	error_of(ERROR_USAGE, "the kernel '%s' is for %s, but --arch says %s", config->kernel,
		 arch->name, config->arch->name);
	return NULL;
}

/* A debugger takes its addresses from vmlinux. */
static const char *complete_command_line(const struct machine_config *config, struct buffer *out)
{
	buffer_printf(out, "%s%s%s",
		      machine_config_runs_init(config) ? "rdinit=" EXEC_INIT " " : "",
		      config->gdb ? "nokaslr " : "", config->append ?: "");
	return buffer_text(out);
}

static struct machine *load_and_launch(const struct machine_config *given)
{
	struct machine_config config = *given;
	AUTO_KERNEL_FILE kernel = { 0 };
	AUTO_BUFFER initrd = { 0 };
	AUTO_BUFFER append = { 0 };
	struct boot_files files = { .arch = load_kernel(given, &kernel, &initrd) };
	AUTO_EXEC_SETUP setup = { 0 };

	if (!files.arch ||
	    (config.initrd && file_append(&initrd, config.initrd, "the initrd", INITRD_LIMIT)))
		return NULL;

	AUTO_FREE struct machine_disk *disks = settle_disks(given);

	if (!disks)
		return NULL;
	config.disks = disks;
	buffer_puts(&kernel.command_line, config.append ?: "");
	config.append = buffer_text(&kernel.command_line);
	config.append = complete_command_line(&config, &append);
	files.kernel = (const uint8_t *)kernel.image.data;
	files.kernel_size = kernel.image.size;
	if (machine_config_runs_init(&config) && exec_prepare(&setup, &initrd, &config, &files))
		return NULL;
	config.exports = setup.exports.items;
	config.export_count = setup.exports.count;
	files.initrd = initrd.size ? (const uint8_t *)initrd.data : NULL;
	files.initrd_size = initrd.size;

	struct machine *machine = launch(&config, &files);

	if (machine)
		machine->exec_token = setup.token;
	return machine;
}

static struct machine *launch_disk(const struct machine_config *given)
{
	AUTO_FREE struct machine_disk *disks = settle_disks(given);
	struct machine_config config = *given;
	struct boot_files files = { 0 };

	config.disks = disks;
	return !disks || boot_disk_plan(&config, &files) ? NULL : qemu_launch(&config, &files);
}

struct machine *machine_open(const struct machine_config *config)
{
	if (config->dump)
		return dump_open(config->dump);
	if (!machine_config_launches(config))
		return qemu_attach(config);
	if (config->backend == MACHINE_KVM && reason_for_qemu(config)) {
		error_of(ERROR_USAGE, "--backend kvm cannot be used: %s", reason_for_qemu(config));
		return NULL;
	}
	return config->kernel ? load_and_launch(config) : launch_disk(config);
}
