#include "vmm/machine/qemu/boot_disk.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/base/log.h"
#include "vmm/machine/child.h"
#include "vmm/machine/partitions.h"
#include "vmm/machine/qemu/command.h"
#include "vmm/machine/qemu/target.h"

#define PATIENCE (60 * NS_PER_SECOND)

static void become_qemu_img(const char *path, int head, int messages)
{
	AUTO_BUFFER input = { 0 };
	char output[32], size[32];

	/* QEMU takes what comes before a colon for a protocol, unless it has a slash. */
	buffer_printf(&input, "if=%s%s", path[0] == '/' ? "" : "./", path);
	snprintf(output, sizeof(output), "of=/proc/self/fd/%d", fcntl(head, F_DUPFD, 3));
	snprintf(size, sizeof(size), "bs=%u", PARTITIONS_HEAD_SIZE);
	dup2(messages, STDERR_FILENO);
	execlp("qemu-img", "qemu-img", "dd", "-f", "qcow2", "-O", "raw", size, "count=1",
	       buffer_text(&input), output, NULL);
	dprintf(STDERR_FILENO, "cannot run qemu-img (Debian has it in qemu-utils): %m; "
			       "with --firmware bios or uefi it is not needed");
	_exit(1);
}

/* Cloud images are compressed, and may have backing files, so QEMU's own reader does this. */
static int copy_qcow2_head(const char *path, int head)
{
	AUTO_CLOSE messages = file_in_memory("messages", NULL, 0);
	pid_t child = messages < 0 ? -1 : child_fork("qemu-img", (int[]){ head, messages }, 2);
	char said[512] = { 0 };
	int status = 0;

	if (child < 0)
		return -1;
	if (!child)
		become_qemu_img(path, head, messages);
	if (!child_wait(child, PATIENCE, &status)) {
		kill(child, SIGKILL);
		child_wait(child, PATIENCE, NULL);
		return error_set("qemu-img has not read the disk '%s' within a minute", path);
	}
	if (!status)
		return 0;
	if (pread(messages, said, sizeof(said) - 1, 0) <= 0)
		return error_set("qemu-img has failed to read the disk '%s'", path);
	return error_set("cannot read the disk '%s': %.*s", path, (int)strcspn(said, "\n"), said);
}

static int examine(const struct machine_disk *disk, struct partitions *out)
{
	bool raw = disk->format == DISK_RAW;
	AUTO_CLOSE fd = raw ? open(disk->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) :
			      file_in_memory("head", NULL, 0);

	if (fd < 0)
		return error_errno("cannot open the disk '%s'", disk->path);

	AUTO_FREE uint8_t *head = allocate(1, PARTITIONS_HEAD_SIZE);

	if (!head || (!raw && copy_qcow2_head(disk->path, fd)))
		return -1;

	ssize_t size = pread(fd, head, PARTITIONS_HEAD_SIZE, 0);

	if (size < 0)
		return error_errno("cannot read the disk '%s'", disk->path);
	*out = partitions_examine(head, size);
	return 0;
}

static int refuse(const char *path, const struct arch *arch, const struct partitions *found)
{
	if (found->boots_by_bios)
		return error_of(ERROR_USAGE,
				"the disk '%s' has no EFI system partition, which %s needs: give "
				"--arch x86_64 if it is a PC's, or else --kernel",
				path, arch->name);
	return error_of(ERROR_USAGE,
			"the disk '%s' has neither boot code nor an EFI system partition: give "
			"--kernel to boot it, or --firmware to try all the same",
			path);
}

/* Of two ways, a BIOS is the quicker, and comes with QEMU. */
static int choose_firmware(struct boot_files *files, const char *path,
			   const struct partitions *found)
{
	if (found->boots_by_bios && target_of(files->arch)->has_bios)
		files->firmware = FIRMWARE_BIOS;
	else if (found->boots_by_uefi)
		files->firmware = FIRMWARE_UEFI;
	else
		return refuse(path, files->arch, found);
	return 0;
}

int boot_disk_plan(const struct machine_config *config, struct boot_files *files)
{
	const char *path = config->disks[0].path;
	struct partitions found = { 0 };

	if (config->firmware == FIRMWARE_UNDECLARED && examine(&config->disks[0], &found))
		return -1;
	files->arch = config->arch ?: found.arch ?: target_native_arch();
	if (!files->arch)
		return error_of(ERROR_USAGE, "no guest has this host's CPU: give --arch");
	if (command_brings_firmware(config, files->arch))
		return 0;
	files->firmware = config->firmware;
	if (files->firmware == FIRMWARE_UNDECLARED && choose_firmware(files, path, &found))
		return -1;
	if (files->firmware == FIRMWARE_BIOS && !target_of(files->arch)->has_bios)
		return error_of(ERROR_USAGE, "%s has no BIOS: give --firmware uefi",
				files->arch->name);
	log_line("using QEMU: booting '%s' as %s, by %s", path, files->arch->name,
		 files->firmware == FIRMWARE_BIOS ? "BIOS" : "UEFI");
	return 0;
}
