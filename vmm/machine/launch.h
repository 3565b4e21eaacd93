/* What machine_open() hands to the implementation that launches a guest. */
#pragma once

#include "vmm/machine/machine.h"

/* A kernel file with its wrapping taken off, as kernel_file.h says. */
struct boot_files {
	const struct arch *arch;
	enum firmware firmware; /* undeclared with a kernel, or with the user's own firmware */
	const uint8_t *kernel; /* NULL if firmware is to boot the first disk, which only QEMU can */
	size_t kernel_size;
	const uint8_t *initrd; /* with our init and its files, if any; NULL for none */
	size_t initrd_size;
};

/*
 * Both copy what they keep. Each puts its own console argument before `config->append`.
 * kvm_check() fails, with the reason, if our VMM cannot run this guest on this host.
 */
int kvm_check(const struct machine_config *config, const struct boot_files *files);
struct machine *kvm_launch(const struct machine_config *config, const struct boot_files *files);
struct machine *qemu_launch(const struct machine_config *config, const struct boot_files *files);

struct machine *qemu_attach(const struct machine_config *config);
struct machine *dump_open(const char *path);

/* Fails, with the reason, unless /dev/kvm can run a stock kernel of this architecture. */
int kvm_probe(const struct arch *arch);
