#include "vmm/machine/kernel_tree.h"

#include <libgen.h>
#include <unistd.h>

#include "arch/boot.h"
#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/machine/kernel_elf.h"

/* NULL if there is no such file. */
static char *existing(const char *folder, const char *name)
{
	char *path = path_join(folder, name);

	if (path && !access(path, F_OK))
		return path;
	free(path);
	return NULL;
}

/* A tree that was built for another CPU before still has that image. */
static char *image_in(const char *folder, const char *vmlinux)
{
	AUTO_MAPPED_FILE elf = file_map(vmlinux);
	uint64_t machine = boot_field(elf.bytes, elf.size, offsetof(Elf64_Ehdr, e_machine), 2);
	char *image = NULL;

	for (enum arch_id id = 0; id < ARCH_COUNT && !image; id++)
		if (!machine || machine == arch_get(id)->boot->elf_machine)
			image = existing(folder, arch_get(id)->boot->build_product);
	return image;
}

static int choose_in_folder(const char *folder, struct kernel_choice *out)
{
	out->vmlinux = existing(folder, "vmlinux");
	out->image = image_in(folder, out->vmlinux) ?: existing(folder, "vmlinux");
	out->is_certain = true;
	if (out->image)
		return 0;
	return error_set(
		"the folder '%s' holds no built kernel (vmlinux, or arch/*/boot/bzImage or Image): run make there, or give the folder of make's O=",
		folder);
}

/* An image lies in arch/CPU/boot, or was copied beside its vmlinux. */
static char *vmlinux_near(const char *folder)
{
	AUTO_FREE char *real = realpath(folder, NULL);
	const char *end = real ? strrchr(real, '/') : NULL;

	if (end && !strcmp(end, "/boot") && strstr(real, "/arch/"))
		return existing(dirname(dirname(dirname(real))), "vmlinux");
	return existing(folder, "vmlinux");
}

int kernel_tree_choose(const char *given, struct kernel_choice *out)
{
	if (path_is_folder(given))
		return choose_in_folder(given, out);

	AUTO_MAPPED_FILE file = file_map(given);
	AUTO_FREE char *copy = duplicate(given);
	const char *folder = copy ? dirname(copy) : ".";
	struct kernel_elf elf;

	out->is_certain = boot_has(file.bytes, file.size, 0, ELFMAG);
	out->vmlinux = out->is_certain ? duplicate(given) : vmlinux_near(folder);
	if (out->is_certain && kernel_elf_open(&elf, file.bytes, file.size) &&
	    error_kind() == ERROR_UNSUPPORTED)
		out->image = image_in(folder, given);
	out->image = out->image ?: duplicate(given);
	return out->image ? 0 : -1;
}

void kernel_choice_free(struct kernel_choice *choice)
{
	free(choice->image);
	free(choice->vmlinux);
}
