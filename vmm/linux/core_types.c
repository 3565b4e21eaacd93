#include "vmm/linux/core_types.h"

#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/linux/btf.h"
#include "vmm/linux/btf_check.h"
#include "vmm/linux/debug_parts.h"
#include "vmm/linux/kconfig.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/symbols.h"

#define MAX_FALSE_HEADERS 16

static uint64_t image_btf_size(const struct kernel *kernel, gva_t address)
{
	struct btf_header header;

	return image_read(&kernel->space, address, &header, sizeof(header)) || !header.type_len ?
		       0 :
		       types_raw_size(&header);
}

static gva_t image_btf_find(const struct kernel *kernel)
{
	static const uint8_t magic[] = { BTF_MAGIC & 0xff, BTF_MAGIC >> 8, BTF_VERSION, 0 };
	gva_t end = kernel->space.image.start + kernel->space.image.size;
	gva_t at = core_symbol(kernel, "__start_BTF");

	if (at || kernel->symbols.lists_data)
		return at;
	at = kernel->space.text.start + kernel->space.text.size;
	for (size_t i = 0; i < MAX_FALSE_HEADERS && range_has(kernel->space.image, at); i++) {
		at = image_search(&kernel->space, (struct range){ at, end - at }, magic,
				  sizeof(magic));
		if (!at || image_btf_size(kernel, at) > MIB / 4)
			return at;
		at++;
	}
	return 0;
}

static struct types *image_types_read(const struct kernel *kernel)
{
	gva_t address = image_btf_find(kernel);
	uint64_t size = address ? image_btf_size(kernel, address) : 0;

	if (!size) {
		error_of(ERROR_NOT_FOUND, "the guest kernel carries no BTF");
		return NULL;
	}

	AUTO_FREE void *raw = allocate(1, size);

	if (!raw || image_read(&kernel->space, address, raw, size))
		return NULL;

	struct types *types = types_parse(raw, size, NULL);

	if (!types)
		error_of(ERROR_UNSUPPORTED,
			 "cannot use the guest kernel's BTF: %s; give its types with --btf FILE",
			 error_text());
	return types;
}

static int load_from_file(struct kernel *kernel, const char *path)
{
	if (access(path, R_OK))
		return error_errno("cannot read --btf %s", path);
	kernel->types.core = types_parse_file(path);
	if (!kernel->types.core)
		return error_set(
			"--btf %s is neither raw BTF nor an ELF file with a .BTF section; `pahole -J vmlinux` adds one",
			path);

	kernel->types_file = types_file_open(path);
	if (!kernel->types_file)
		return -1;

	struct types *own = image_types_read(kernel);
	int result = types_file_check_image(kernel->types_file, kernel, own);
	uint32_t size = 0;

	types_free(own);
	if (result)
		return -1;
	btf__raw_data(kernel->types.core->btf, &size);
	kernel->types.is_renumbered = size != image_btf_size(kernel, image_btf_find(kernel));
	return 0;
}

int core_types_load(struct kernel *kernel)
{
	if (kernel->aids.btf)
		return load_from_file(kernel, kernel->aids.btf);
	kernel->types.core = image_types_read(kernel);
	if (kernel->types.core || error_kind() != ERROR_NOT_FOUND)
		return kernel->types.core ? 0 : -1;
	kernel->types.is_empty = kernel->aids.log_suffices && kernel->symbols.lists_data;
	kernel->types.core =
		kernel->types.is_empty ? types_create_empty() : debug_parts_core_types(kernel);
	kernel->types.is_renumbered = true;
	if (kernel->types.core)
		return 0;
	return error_kind() == ERROR_NOT_FOUND ? kconfig_check(kernel, kernel->aids.needs) : -1;
}
