#include "vmm/linux/btf_sizes.h"

#include <inttypes.h>

#include "vmm/base/error.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/symbols.h"

#define MAX_SLAB_CACHES 4096

struct typed_name {
	const char *name;
	const char *type;
};

static const struct typed_name variables[] = {
	{ "init_task", "task_struct" },
	{ "init_mm", "mm_struct" },
	{ "init_signals", "signal_struct" },
	{ "init_files", "files_struct" },
	{ "init_cred", "cred" },
	{ "init_net", "net" },
	{ "init_user_ns", "user_namespace" },
	{ "init_pid_ns", "pid_namespace" },
	{ "init_ipc_ns", "ipc_namespace" },
	{ "init_css_set", "css_set" },
	{ "root_user", "user_struct" },
	{ "root_task_group", "task_group" },
	{ "cgrp_dfl_root", "cgroup_root" },
	{ "platform_bus", "device" },
	{ "noop_qdisc", "Qdisc" },
	{ "noop_backing_dev_info", "backing_dev_info" },
	{ "inet_stream_ops", "proto_ops" },
	{ "tcp_prot", "proto" },
	{ "def_chr_fops", "file_operations" },
	{ "global_trace", "trace_array" },
};

/* Each is a struct proto, which holds the size of its sockets. */
static const struct typed_name protocols[] = {
	{ "tcp_prot", "tcp_sock" },	      { "udp_prot", "udp_sock" },
	{ "tcpv6_prot", "tcp6_sock" },	      { "netlink_proto", "netlink_sock" },
	{ "unix_stream_proto", "unix_sock" },
};

/* Only caches whose objects are just that struct, with nothing behind it. */
static const struct typed_name caches[] = {
	{ "dentry", "dentry" },
	{ "inode_cache", "inode" },
	{ "filp", "file" },
	{ "mnt_cache", "mount" },
	{ "bdev_cache", "bdev_inode" },
	{ "proc_inode_cache", "proc_inode" },
	{ "shmem_inode_cache", "shmem_inode_info" },
	{ "kernfs_node_cache", "kernfs_node" },
	{ "buffer_head", "buffer_head" },
	{ "vm_area_struct", "vm_area_struct" },
	{ "anon_vma", "anon_vma" },
	{ "signal_cache", "signal_struct" },
	{ "sighand_cache", "sighand_struct" },
	{ "files_cache", "files_struct" },
	{ "skbuff_head_cache", "sk_buff" },
	{ "net_namespace", "net" },
	{ "key_jar", "key" },
};

int sizes_check_variables(const struct kernel *kernel)
{
	struct field socket_size = field_find(kernel, "proto", "obj_size");
	struct symbol symbol;

	for (size_t i = 0; i < ARRAY_SIZE(protocols); i++) {
		gva_t protocol = core_symbol(kernel, protocols[i].name);
		uint32_t size = struct_size(kernel, protocols[i].type);
		uint64_t real = field_read(kernel, protocol, socket_size);

		if (protocol && size && size != real)
			return error_set("%s says that struct %s has %" PRIu64 " bytes, not %u",
					 protocols[i].name, protocols[i].type, real, size);
	}
	/* A symbol's size includes the padding behind it, and is 0 if it is not listed. */
	for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
		uint32_t size = struct_size(kernel, variables[i].type);

		if (symbol_find(kernel, variables[i].name, 0, &symbol) && symbol.size &&
		    size > symbol.size)
			return error_set("%s has no room for a struct %s of %u bytes", symbol.name,
					 variables[i].type, size);
	}
	return 0;
}

/* A cache without a constructor may also serve other objects that take the same aligned room. */
static int check_cache(const struct kernel *kernel, gva_t cache, const struct typed_name *known)
{
	uint64_t real = member_read(kernel, cache, "kmem_cache", "object_size");
	uint64_t slack = member_read(kernel, cache, "kmem_cache", "ctor") ?
				 1 :
				 member_read(kernel, cache, "kmem_cache", "align");
	uint32_t size = struct_size(kernel, known->type);

	if (size && real - size >= MAX(slack, 1))
		return error_set("the objects of the slab cache %s have %" PRIu64 " bytes, not %u",
				 known->name, real, size);
	return 0;
}

/* Returns 1 at a cache that does not fit. */
static int visit_cache(void *context, gva_t node)
{
	const struct kernel *kernel = context;
	gva_t cache = node - field_find(kernel, "kmem_cache", "list").offset;
	char name[32];

	if (kernel_read_string(kernel, 0, member_read(kernel, cache, "kmem_cache", "name"), name,
			       sizeof(name)) < 0)
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(caches); i++) {
		if (!strcmp(name, caches[i].name))
			return check_cache(kernel, cache, &caches[i]) ? 1 : 0;
	}
	return 0;
}

/* A list that is changing or wrecked says nothing against the file. */
int sizes_check_slabs(const struct kernel *kernel)
{
	gva_t head = core_symbol(kernel, "slab_caches");

	return head && list_walk(kernel, head, MAX_SLAB_CACHES, visit_cache, (void *)kernel) > 0 ?
		       -1 :
		       0;
}
