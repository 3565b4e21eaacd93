/* A file's name as the guest's /proc/PID/fd has it. */
#pragma once

#include "vmm/expr/evaluation.h"
#include "vmm/expr/program.h"

enum path_offset {
	PATH_FILE_PATH,
	PATH_PATH_MOUNT,
	PATH_PATH_DENTRY,
	PATH_DENTRY_PARENT,
	PATH_DENTRY_NAME,
	PATH_DENTRY_INODE,
	PATH_INODE_NUMBER,
	PATH_MOUNT_PUBLIC, /* the vfsmount inside a struct mount */
	PATH_MOUNT_ROOT,
	PATH_MOUNT_PARENT,
	PATH_MOUNT_POINT,
	PATH_DENTRY_HASH_LINK, /* NULL while the dentry cannot be looked up */
	PATH_DENTRY_OPERATIONS,
	PATH_OPERATIONS_NAMER,

	/* A kernel may lack the rest. */
	PATH_FIRST_OPTIONAL,
	PATH_INODE_PRIVATE = PATH_FIRST_OPTIONAL,
	PATH_NAMESPACE_OPERATIONS,
	PATH_NAMESPACE_NAME,
	PATH_DENTRY_PRIVATE,
	PATH_DMA_BUFFER_NAME,
	PATH_TASK_LINK,
	PATH_TASK_FS,
	PATH_FS_ROOT,
	PATH_OFFSET_COUNT,
};

#define PATH_NO_OFFSET UINT32_MAX

struct path_layout {
	uint32_t offsets[PATH_OFFSET_COUNT];
	gva_t init_task; /* 0 if unknown */
};

int path_layout_read(const struct kernel *kernel, struct path_layout *out);

/* Evaluates an OP_PATH whose operand is `object`. */
struct string evaluate_path(struct evaluation *eval, const struct node *node, gva_t object,
			    char room[STRING_ROOM]);

/* Of a struct path, from the root of `task` on. Its `bytes` are NULL if it cannot be read. */
struct string path_seen_by(const struct kernel *kernel, const struct path_layout *layout,
			   gva_t task, gva_t path, char room[STRING_ROOM]);
