/*
 * A task's cgroup, as /proc/PID/cgroup names it to a reader in the root cgroup namespace.
 *
 * That is its path in the unified hierarchy, the line "0::PATH". A guest that has made no cgroup
 * there is taken to use version 1. Then the path is that of the hierarchy "name=systemd", or
 * without one of the first mounted hierarchy in which the task is not at the root.
 */
#pragma once

#include "vmm/linux/structs.h"

/* The kernel's own limit, PATH_MAX. */
#define CGROUP_PATH_SIZE 4096

struct cgroup_layout {
	struct field task_set, set_unified, set_links, link_node, link_cgroup;
	struct field flags, descendants, directory, hierarchy, hierarchy_id, hierarchy_name;
	struct field directory_parent, directory_name;
};

/* Fails with ERROR_UNSUPPORTED in a kernel without cgroups. */
int cgroup_layout_read(const struct kernel *kernel, struct cgroup_layout *out);

/*
 * Puts the path of `task`, a task_struct, in `out` with a NUL, and returns its length. The guest
 * may be running. Allocates nothing, and is safe from any thread.
 */
int cgroup_path(const struct kernel *kernel, const struct cgroup_layout *layout, gva_t task,
		char out[CGROUP_PATH_SIZE]);
