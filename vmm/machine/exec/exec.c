#include "vmm/machine/exec/exec.h"

#include "arch/boot.h"
#include "vmm/base/error.h"
#include "vmm/machine/decompress.h"
#include "vmm/machine/exec/copies.h"
#include "vmm/machine/exec/folders.h"
#include "vmm/machine/exec/modules.h"
#include "vmm/machine/exec/program.h"

#define CPIO_MAGIC "07070"

/* With our archive before it, a kernel that cannot read this one would still run the program. */
static int check_initrd(const struct machine_config *config, const struct buffer *initrd)
{
	const uint8_t *bytes = (const uint8_t *)initrd->data;
	size_t at = 0;

	while (at < initrd->size && !bytes[at])
		at++;
	if (at == initrd->size || boot_has(bytes, initrd->size, at, CPIO_MAGIC))
		return 0;
	if (boot_has(bytes, initrd->size, at, "\x04\x22\x4d\x18"))
		return error_of(
			ERROR_USAGE,
			"the initrd '%s' is in lz4's frame format, which Linux cannot unpack: make it with lz4 -l",
			config->initrd ?: config->kernel);
	if (decompress_format(bytes + at, initrd->size - at))
		return 0;
	return error_of(ERROR_USAGE,
			"the initrd '%s' is no cpio archive (-H newc), plain or compressed",
			config->initrd ?: config->kernel);
}

/* Shares are mounted last, so that nothing that we place can land on the host. */
static int pack(struct packing *packing, const struct boot_files *files)
{
	if (packing_begin(packing) || folders_settle(packing))
		return -1;
	packing_step(packing, EXEC_CHECK_UNPACKING, NULL, NULL);
	if (modules_pack(packing, files->kernel, files->kernel_size))
		return -1;
	packing_step(packing, EXEC_ENTER, packing->start, NULL);
	return copies_pack(packing) ?: program_pack(packing) ?: folders_share(packing);
}

int exec_prepare(struct exec_setup *setup, struct buffer *initrd,
		 const struct machine_config *config, const struct boot_files *files)
{
	struct packing packing = {
		.config = config, .arch = files->arch, .has_initrd = initrd->size, .setup = setup
	};
	int result = check_initrd(config, initrd) ?: pack(&packing, files);

	result = result ?: packing_finish(&packing, initrd);
	packing_free(&packing);
	return result;
}

void exec_setup_free(struct exec_setup *setup)
{
	for (size_t i = 0; i < setup->exports.count; i++)
		free(setup->exports.items[i].path);
	free(setup->exports.items);
}
