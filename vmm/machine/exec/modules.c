#include "vmm/machine/exec/modules.h"

#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/machine/exec/module_file.h"
#include "vmm/machine/exec/module_list.h"
#include "vmm/machine/exec/module_search.h"
#include "vmm/machine/exec/needs.h"
#include "vmm/machine/qemu/command.h"
#include "vmm/machine/qemu/target.h"

#define SMALL_FOLDER (8 << 20)
#define USUAL_COMPRESSION 5
/* Where nothing is served, a disk can be mounted if it has one of these. */
#define FILE_SYSTEMS "fs-ext4 fs-xfs fs-btrfs fs-vfat nls_cp437 nls_ascii nls_iso8859_1"

struct stock {
	struct packing *packing;
	char release[RELEASE_SIZE];
	struct buffer index;
	struct map packed; /* by name */
	bool serves;
	bool lacks_some;
};

static bool has_record(const struct stock *stock, enum module_record kind, const char *name)
{
	struct module_cursor cursor = module_list_start(&stock->index);

	return module_index_next(&cursor, kind, name);
}

static int pack_list(struct stock *stock, const char *list);

/* An emulated CPU is slow at unpacking, and not every kernel can. */
static int pack_file(struct packing *packing, const struct module_cursor *module)
{
	AUTO_FREE char *path = path_join(module->folder, module->value);
	AUTO_MODULE_FILE file = { 0 };
	char packed[sizeof(EXEC_PACKED_MODULES) + MODULE_NAME_SIZE + sizeof(".ko")];

	if (!path || module_file_open(&file, path))
		return -1;
	snprintf(packed, sizeof(packed), EXEC_PACKED_MODULES "/%s.ko", module->key);
	packing_add(packing, packed, S_IFREG | 0644, file.elf.bytes, file.elf.size);
	return 0;
}

static int pack_module(struct stock *stock, const char *name)
{
	struct module_cursor module = module_list_start(&stock->index);
	struct module_cursor needs = module, wants = module;

	if (!module_index_next(&module, MODULE_FILE, name))
		return 0;

	bool *packed = map_get(&stock->packed, module.key, strlen(module.key));

	if (!packed || *packed)
		return packed ? 0 : -1;
	*packed = true;
	if (pack_file(stock->packing, &module))
		log_line("%s", error_text());
	while (module_index_next(&wants, MODULE_WANTS, name))
		if (pack_list(stock, wants.value))
			return -1;
	return module_index_next(&needs, MODULE_NEEDS, name) ? pack_list(stock, needs.value) : 0;
}

/* Of names and aliases, with all that they need. What is missing may be built in. */
static int pack_list(struct stock *stock, const char *list)
{
	char name[MODULE_NAME_SIZE];

	while (module_list_next(&list, name)) {
		struct module_cursor alias = module_list_start(&stock->index);
		bool is_module = has_record(stock, MODULE_FILE, name);

		if (pack_module(stock, name))
			return -1;
		while (!is_module && module_index_next(&alias, MODULE_ALIAS, name))
			if (pack_module(stock, alias.value))
				return -1;
	}
	return 0;
}

static bool next_in_folder(struct module_cursor *cursor, unsigned int number)
{
	return module_index_next(cursor, MODULE_FILE, NULL) && cursor->folders == number;
}

static bool fits_in(struct module_cursor folder, uint64_t room)
{
	uint64_t total = 0;

	for (unsigned int number = folder.folders;
	     total <= room && next_in_folder(&folder, number);) {
		AUTO_FREE char *path = path_join(folder.folder, folder.value);
		struct stat status;

		if (path && !stat(path, &status))
			total += status.st_size *
				 (module_file_is_compressed(path) ? USUAL_COMPRESSION : 1);
	}
	return total <= room;
}

static int pack_folder(struct stock *stock, struct module_cursor folder)
{
	for (unsigned int number = folder.folders; next_in_folder(&folder, number);)
		if (pack_module(stock, folder.key))
			return -1;
	return 0;
}

/* The guest tells by the one file in the folder that it has yet to mount it. */
static int serve_folder(struct stock *stock, const struct module_cursor *folder)
{
	char tag[MACHINE_TAG_SIZE], path[sizeof(EXEC_FOLDER) + sizeof(tag) + sizeof("/unmounted")];

	snprintf(tag, sizeof(tag), EXEC_MODULES_TAG "%u", folder->folders - 1);
	snprintf(path, sizeof(path), EXEC_FOLDER "/%s", tag);
	packing_add(stock->packing, path, S_IFDIR | 0755, NULL, 0);
	snprintf(path, sizeof(path), EXEC_FOLDER "/%s/unmounted", tag);
	packing_add(stock->packing, path, S_IFREG | 0644, NULL, 0);
	stock->serves = true;
	return packing_export(stock->packing, folder->key, tag, false);
}

/* What ran without --modules must not fail for want of a QEMU, or of a PCI bus in it. */
static bool can_serve(const struct stock *stock)
{
	const struct machine_config *config = stock->packing->config;
	AUTO_FREE char *qemu = needs_find_on_host(target_of(stock->packing->arch)->program);
	char name[MODULE_NAME_SIZE];

	if (config->root || config->share_count)
		return true;
	for (const char *list = EXEC_9P_MODULES; module_list_next(&list, name);)
		if (!has_record(stock, MODULE_FILE, name) &&
		    !has_record(stock, MODULE_BUILT_IN, name))
			return false;
	return config->backend != MACHINE_KVM && (qemu || config->qemu_program) &&
	       !command_lacks_pci(config);
}

static bool is_installed(const struct stock *stock, const struct module_cursor *folder)
{
	return stock->packing->config->root && folder_has(folder->key, "modules.dep");
}

static int bring_folders(struct stock *stock)
{
	struct module_cursor folder = module_list_start(&stock->index);
	bool may_serve = can_serve(stock);
	uint64_t room = may_serve ? SMALL_FOLDER : MAX(stock->packing->limit / 8, SMALL_FOLDER);

	while (module_index_next(&folder, MODULE_FOLDER, NULL)) {
		bool fits = !is_installed(stock, &folder) && fits_in(folder, room);

		if (fits && pack_folder(stock, folder))
			return -1;
		if (!fits && may_serve && serve_folder(stock, &folder))
			return -1;
		stock->lacks_some |= !fits && !may_serve;
	}
	return 0;
}

static int load(struct stock *stock, const char *list)
{
	char name[MODULE_NAME_SIZE];

	for (const char *rest = list; module_list_next(&rest, name);)
		packing_step(stock->packing, EXEC_LOAD, name, NULL);
	return pack_list(stock, list);
}

static int load_drivers(struct stock *stock)
{
	struct packing *packing = stock->packing;
	const struct machine_config *config = packing->config;
	bool mounts = stock->serves || config->root || config->share_count;

	if ((mounts && pack_list(stock, EXEC_9P_MODULES)) ||
	    (config->root && pack_list(stock, "overlay")) ||
	    ((config->disk_count || config->net) &&
	     load(stock, mounts ? "virtio_pci" : "virtio_pci virtio_mmio")) ||
	    (config->disk_count && load(stock, "virtio_blk")) ||
	    (config->net && load(stock, "virtio_net")) ||
	    (config->disk_count && stock->lacks_some && pack_list(stock, FILE_SYSTEMS)))
		return -1;
	if (command_adds_devices(config))
		packing_step(packing, EXEC_LOAD_DRIVERS, NULL, NULL);
	if (config->disk_count)
		packing_step(
			packing, EXEC_EXPECT, "/sys/block/vda",
			"the guest had no driver for its --disk: it needs virtio_blk and virtio_pci, built in or from --modules DIR");
	return 0;
}

/* Opening such a node is what makes the kernel ask for its module, as with /dev/fuse. */
static void offer_device(struct stock *stock, const char *module, const char *name)
{
	struct module_cursor alias = module_list_start(&stock->index);
	AUTO_FREE char *path = path_join("/dev", name);
	unsigned int major, minor;
	char number[24];

	while (path && module_index_next(&alias, MODULE_ALIAS, NULL)) {
		// NOLINTBEGIN(cert-err34-c): a wrong number only makes a useless node
		if (strcmp(alias.value, module) != 0 ||
		    sscanf(alias.key, "char-major-%u-%u", &major, &minor) != 2)
			continue;
		// NOLINTEND(cert-err34-c)
		snprintf(number, sizeof(number), "%u", (unsigned int)makedev(major, minor));
		packing_step(stock->packing, EXEC_OFFER_DEVICE, path, number);
		return;
	}
}

static void offer_devices(struct stock *stock)
{
	struct module_cursor alias = module_list_start(&stock->index);

	while (module_index_next(&alias, MODULE_ALIAS, NULL))
		if (text_behind(alias.key, "devname:"))
			offer_device(stock, alias.value, text_behind(alias.key, "devname:"));
}

/* With the link, the root's own modinfo and /sbin/modprobe work too. */
static void link_installed(struct stock *stock)
{
	struct module_cursor folder = module_list_start(&stock->index);
	char number[16], link[sizeof("/lib/modules/") + RELEASE_SIZE];

	snprintf(link, sizeof(link), "/lib/modules/%s", stock->release);
	while (module_index_next(&folder, MODULE_FOLDER, NULL)) {
		snprintf(number, sizeof(number), "%u", folder.folders - 1);
		if (is_installed(stock, &folder))
			packing_step(stock->packing, EXEC_SERVE_MODULES, number, link);
	}
}

static int stock_up(struct stock *stock)
{
	struct packing *packing = stock->packing;

	if (module_search(packing, stock->release, &stock->index))
		return -1;
	if (stock->index.failed)
		return error_set("out of memory for the list of modules");
	packing_add(packing, EXEC_MODULE_INDEX, S_IFREG | 0644, stock->index.data,
		    stock->index.size);
	packing_add(packing, EXEC_PACKED_MODULES, S_IFDIR | 0755, NULL, 0);
	if (bring_folders(stock) || load_drivers(stock))
		return -1;
	offer_devices(stock);
	if (packing->config->root)
		packing_step(packing, EXEC_ROOT, NULL, NULL);
	link_installed(stock);
	return 0;
}

int modules_pack(struct packing *packing, const uint8_t *image, size_t size)
{
	struct stock stock = { packing, .packed.value_size = sizeof(bool) };

	module_search_release(image, size, stock.release);

	int result = stock_up(&stock);

	buffer_free(&stock.index);
	map_free(&stock.packed);
	return result;
}
