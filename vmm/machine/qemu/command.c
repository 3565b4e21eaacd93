#include "vmm/machine/qemu/command.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "vmm/base/buffer.h"
#include "vmm/base/error.h"
#include "vmm/base/numbers.h"
#include "vmm/machine/qemu/target.h"

/* QEMU takes one dash or two. */
static bool is_option(const char *argument, const char *name)
{
	return argument[0] == '-' && !strcmp(argument + 1 + (argument[1] == '-'), name);
}

/* What follows the user's last use of an option; NULL if there is none. */
static const char *user_option(const struct machine_config *config, const char *name)
{
	const char *value = NULL;

	for (char *const *at = config->qemu_arguments; at && *at; at++) {
		if (is_option(*at, name))
			value = at[1] ?: "";
	}
	return value;
}

/* Finds "KEY=" in a list with commas. With `implied`, a first item without a key counts too. */
static const char *property(const char *list, const char *key, bool implied)
{
	if (implied && list[strcspn(list, ",=")] != '=')
		return list;
	for (const char *at = list; *at; at += strcspn(at, ","), at += *at == ',') {
		if (!strncmp(at, key, strlen(key)))
			return at + strlen(key);
	}
	return NULL;
}

static const char *user_machine_property(const struct machine_config *config, const char *key)
{
	const char *value = NULL;

	for (char *const *at = config->qemu_arguments; at && *at; at++) {
		if ((is_option(*at, "M") || is_option(*at, "machine")) && at[1])
			value = property(at[1], key, !strcmp(key, "type=")) ?: value;
	}
	return value;
}

static const char *user_accelerator(const struct machine_config *config)
{
	if (user_option(config, "enable-kvm"))
		return "kvm";
	return user_option(config, "accel") ?: user_machine_property(config, "accel=");
}

bool command_chooses_accelerator(const struct machine_config *config)
{
	return user_accelerator(config) || user_option(config, "icount");
}

bool command_plugs_vcpus(const struct machine_config *config)
{
	return property(user_option(config, "smp") ?: "", "maxcpus=", false);
}

bool command_chooses_memory(const struct machine_config *config)
{
	return user_option(config, "m");
}

bool command_adds_devices(const struct machine_config *config)
{
	return user_option(config, "device") || user_option(config, "drive") ||
	       user_option(config, "nic");
}

bool command_lacks_pci(const struct machine_config *config)
{
	return text_behind(user_machine_property(config, "type=") ?: "", "microvm");
}

bool command_brings_firmware(const struct machine_config *config, const struct arch *arch)
{
	for (char *const *at = config->qemu_arguments; at && *at; at++) {
		if (is_option(*at, "drive") && at[1] && property(at[1], "if=pflash", false))
			return true;
	}
	return user_option(config, "pflash") || user_machine_property(config, "pflash0=") ||
	       user_option(config, target_of(arch)->has_sbi ? "kernel" : "bios");
}

static void add_word(struct command *command, char *word)
{
	if (!word || vector_reserve(command, command->count + 2)) {
		command->failed = true;
		free(word);
		return;
	}
	command->items[command->count++] = word;
}

PRINTF_LIKE(3, 4)
static void add(struct command *command, const char *option, const char *format, ...)
{
	va_list arguments;
	char *value;

	va_start(arguments, format);
	if (vasprintf(&value, format, arguments) < 0)
		value = NULL;
	va_end(arguments);
	add_word(command, strdup(option));
	add_word(command, value);
}

static void add_processors(struct command *command, const struct machine_config *config,
			   const struct qemu_target *target, enum accelerator ours)
{
	static const char *const names[] = { "kvm", "tcg", "tcg,thread=single" };
	const char *accelerator = user_accelerator(config);
	bool kvm = !strncmp(accelerator ?: names[ours], "kvm", strlen("kvm"));

	if (!accelerator)
		add(command, "-accel", "%s", names[ours]);
	if (!user_machine_property(config, "type="))
		add(command, "-machine", "%s", target->machine);
	if (!user_option(config, "cpu"))
		add(command, "-cpu", "%s", kvm ? "host" : target->emulated_cpu);
	if (!user_option(config, "smp"))
		add(command, "-smp", "%u", config->cpus);
}

/* RAM that the user lays out is reached like that of an attached guest. */
static void add_memory(struct command *command, const struct machine_config *config)
{
	const char *given = user_option(config, "m");
	const char *size = given ? property(given, "size=", true) : NULL;
	char own[32];

	if (!size) {
		snprintf(own, sizeof(own), "%" PRIu64 "M",
			 (uint64_t)(align_up(config->memory, MIB) / MIB));
		add(command, "-m", "%s", own);
		size = own;
	}
	if (user_option(config, "numa") || user_option(config, "mem-path") ||
	    user_machine_property(config, "memory-backend="))
		return;

	int length = (int)strcspn(size, ",");
	bool has_unit = (int)strspn(size, "0123456789") < length;

	add(command, "-object", "memory-backend-memfd,id=exotrace-ram,share=on,size=%.*s%s", length,
	    size, has_unit ? "" : "M");
	add(command, "-machine", "memory-backend=exotrace-ram");
}

/* In QEMU's options a comma is written twice. */
static const char *escaped(struct buffer *buffer, const char *text)
{
	for (; *text; text++)
		buffer_append(buffer, *text == ',' ? ",," : text, *text == ',' ? 2 : 1);
	return buffer_text(buffer);
}

static void add_disk(struct command *command, const struct machine_disk *disk, size_t number,
		     bool boots)
{
	AUTO_BUFFER path = { 0 };

	/* QEMU takes what comes before a colon for a protocol, unless it has a slash. */
	add(command, "-drive", "if=none,id=exotrace-disk%zu,format=%s,readonly=%s,file=%s%s",
	    number, disk->format == DISK_QCOW2 ? "qcow2" : "raw", disk->read_only ? "on" : "off",
	    disk->path[0] == '/' ? "" : "./", escaped(&path, disk->path));
	add(command, "-device", "virtio-blk-pci,drive=exotrace-disk%zu%s", number,
	    boots ? ",bootindex=0" : "");
}

static void add_kernel(struct command *command, const struct machine_config *config,
		       const struct qemu_target *target, const struct command_files *files)
{
	add(command, "-kernel", "/proc/self/fd/%d", files->kernel);
	if (files->initrd >= 0)
		add(command, "-initrd", "/proc/self/fd/%d", files->initrd);
	add(command, "-append", "console=%s %s", target->console, config->append ?: "");
}

static void add_firmware(struct command *command, const struct machine_config *config,
			 const struct qemu_target *target, const struct command_files *files)
{
	AUTO_BUFFER path = { 0 };

	if (target->has_bios) {
		/* A GRUB that is set up for graphics may reset a PC that has none. */
		if (!user_option(config, "vga"))
			add(command, "-vga", "std");
		/* The BIOS then copies its screen to the serial port. */
		add(command, "-machine", "graphics=off");
	}
	if (!files->uefi)
		return;
	add(command, "-drive", "if=pflash,unit=0,readonly=on,format=%s,file=%s",
	    files->uefi->code.format, escaped(&path, files->uefi->code.path));
	add(command, "-drive", "if=pflash,unit=1,format=%s,file=/proc/self/fd/%d",
	    files->uefi->variables.format, files->variables);
	/* Otherwise it waits some seconds for a key. */
	if (!user_option(config, "boot"))
		add(command, "-boot", "menu=on,splash-time=0");
}

static int add_network(struct command *command, const char *net)
{
	AUTO_BUFFER name = { 0 };

	if (!net)
		return 0;
	if (!strcmp(net, "user"))
		add(command, "-netdev", "user,id=exotrace-net");
	else if (!strncmp(net, "tap=", strlen("tap=")) && net[strlen("tap=")])
		add(command, "-netdev", "tap,id=exotrace-net,script=no,downscript=no,ifname=%s",
		    escaped(&name, net + strlen("tap=")));
	else
		return error_of(ERROR_USAGE, "--net takes 'user' or 'tap=NAME', not '%s'", net);
	add(command, "-device", "virtio-net-pci,netdev=exotrace-net,romfile=");
	return 0;
}

/*
 * QEMU follows no symbolic link in such a folder: the guest does, within its own tree. `remap`
 * keeps the inodes of the host's file systems apart.
 */
static void add_export(struct command *command, const struct machine_export *export)
{
	AUTO_BUFFER path = { 0 };

	add(command, "-fsdev",
	    "local,id=%s,security_model=none,multidevs=remap,readonly=%s,path=%s", export->tag,
	    export->writable ? "off" : "on", escaped(&path, export->path));
	add(command, "-device", "virtio-9p-pci,fsdev=%s,mount_tag=%s", export->tag, export->tag);
}

static void add_connections(struct command *command, const struct command_files *files)
{
	add(command, "-chardev", "socket,id=exotrace-monitor,fd=%d", files->monitor);
	add(command, "-mon", "chardev=exotrace-monitor,mode=control");
	add(command, "-chardev", "socket,id=exotrace-stub,fd=%d", files->stub);
	add(command, "-gdb", "chardev:exotrace-stub");
	add(command, "-chardev", "socket,id=exotrace-console,fd=%d", files->console);
	add(command, "-serial", "chardev:exotrace-console");
}

static int refuse_conflicts(const struct machine_config *config)
{
	static const char *const conflicts[][2] = {
		{ "s", "vmm uses QEMU's one gdbstub, which --gdb SOCKET shares" },
		{ "gdb", "vmm uses QEMU's one gdbstub, which --gdb SOCKET shares" },
		{ "daemonize", "a launched guest ends with vmm" },
		{ "incoming", "vmm boots a guest afresh" },
		{ "loadvm", "vmm boots a guest afresh" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(conflicts); i++) {
		if (user_option(config, conflicts[i][0]))
			return error_of(
				ERROR_USAGE,
				"QEMU's option -%s cannot be used: %s; start QEMU yourself and attach with --qmp",
				conflicts[i][0], conflicts[i][1]);
	}
	return 0;
}

int command_build(struct command *command, const struct machine_config *config,
		  const struct arch *arch, const struct command_files *files, enum accelerator ours)
{
	const struct qemu_target *target = target_of(arch);
	const char *const fixed[] = { config->qemu_program ?: target->program, "-S", "-nodefaults",
				      "-no-user-config" };

	if (refuse_conflicts(config))
		return -1;
	for (size_t i = 0; i < ARRAY_SIZE(fixed); i++)
		add_word(command, strdup(fixed[i]));
	add(command, "-display", "none");
	/* Both leave memory and registers as they are. */
	add(command, "-action", "reboot=shutdown,shutdown=pause");
	add_processors(command, config, target, ours);
	add_memory(command, config);
	add_connections(command, files);
	if (files->kernel >= 0)
		add_kernel(command, config, target, files);
	else
		add_firmware(command, config, target, files);
	for (size_t i = 0; i < config->disk_count; i++)
		add_disk(command, &config->disks[i], i, !i && files->kernel < 0);
	if (add_network(command, config->net))
		return -1;
	for (size_t i = 0; i < config->export_count; i++)
		add_export(command, &config->exports[i]);
	for (char *const *at = config->qemu_arguments; at && *at; at++)
		add_word(command, strdup(*at));
	return command->failed ? error_set("out of memory for QEMU's command line") : 0;
}

void command_free(struct command *command)
{
	for (size_t i = 0; i < command->count; i++)
		free(command->items[i]);
	free(command->items);
	*command = (struct command){ 0 };
}
