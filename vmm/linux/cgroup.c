#include "vmm/linux/cgroup.h"

#include <inttypes.h>

#include "vmm/base/error.h"
#include "vmm/linux/user_memory.h"

#define READ_ATTEMPTS 4
#define MAX_HIERARCHIES 256
#define FLAG_ONLINE 0x2 /* CSS_ONLINE, whose enum has no name to find it by */
#define DELETED " (deleted)"

struct reading {
	const struct kernel *kernel;
	const struct cgroup_layout *layout;
	bool failed;
	/* The best of the version 1 hierarchies so far. A lower rank is better. */
	gva_t chosen;
	uint64_t rank;
};

int cgroup_layout_read(const struct kernel *kernel, struct cgroup_layout *out)
{
	*out = (struct cgroup_layout){
		.task_set = field_find(kernel, "task_struct", "cgroups"),
		.set_unified = field_find(kernel, "css_set", "dfl_cgrp"),
		.set_links = field_find(kernel, "css_set", "cgrp_links"),
		.link_node = field_find(kernel, "cgrp_cset_link", "cgrp_link"),
		.link_cgroup = field_find(kernel, "cgrp_cset_link", "cgrp"),
		.flags = field_find(kernel, "cgroup", "self.flags"),
		.descendants = field_find(kernel, "cgroup", "nr_descendants"),
		.directory = field_find(kernel, "cgroup", "kn"),
		.hierarchy = field_find(kernel, "cgroup", "root"),
		.hierarchy_id = field_find(kernel, "cgroup_root", "hierarchy_id"),
		.hierarchy_name = field_find(kernel, "cgroup_root", "name"),
		.directory_parent = field_find(kernel, "kernfs_node", "__parent"),
		.directory_name = field_find(kernel, "kernfs_node", "name"),
	};
	if (!out->directory_parent.size)
		out->directory_parent = field_find(kernel, "kernfs_node", "parent");
	if (!out->task_set.size)
		return error_of(ERROR_UNSUPPORTED, "the guest's kernel has no cgroups");
	if (!out->set_unified.size || !out->set_links.size || !out->link_node.size ||
	    !out->link_cgroup.size || !out->flags.size || !out->descendants.size ||
	    !out->directory.size || !out->hierarchy.size || !out->hierarchy_id.size ||
	    !out->hierarchy_name.size || !out->directory_parent.size || !out->directory_name.size)
		return error_of(ERROR_UNSUPPORTED, "the guest's cgroups are in no known form");
	return 0;
}

/* After the first failure it reads no more, and gives 0. */
static uint64_t read_field(struct reading *reading, gva_t object, struct field field)
{
	uint64_t value = 0;

	if (!reading->failed && kernel_read(reading->kernel, object + field.offset, &value,
					    MIN(field.size, sizeof(value))))
		reading->failed = true;
	return reading->failed ? 0 : value;
}

static bool is_root(struct reading *reading, gva_t cgroup)
{
	gva_t directory = read_field(reading, cgroup, reading->layout->directory);

	return !read_field(reading, directory, reading->layout->directory_parent);
}

static bool belongs_to_systemd(struct reading *reading, gva_t hierarchy)
{
	static const char wanted[] = "systemd";
	char name[sizeof(wanted)];

	if (kernel_read(reading->kernel, hierarchy + reading->layout->hierarchy_name.offset, name,
			sizeof(name)))
		reading->failed = true;
	return !reading->failed && !memcmp(name, wanted, sizeof(name));
}

static int consider_link(void *context, gva_t node)
{
	struct reading *reading = context;
	const struct cgroup_layout *layout = reading->layout;
	gva_t cgroup = read_field(reading, node - layout->link_node.offset, layout->link_cgroup);
	gva_t hierarchy = read_field(reading, cgroup, layout->hierarchy);
	uint64_t rank = read_field(reading, hierarchy, layout->hierarchy_id);

	if (belongs_to_systemd(reading, hierarchy))
		rank = 0;
	else if (is_root(reading, cgroup))
		rank = UINT64_MAX;
	if (rank < reading->rank) {
		reading->rank = rank;
		reading->chosen = cgroup;
	}
	return reading->failed ? -1 : 0;
}

static gva_t choose_cgroup(struct reading *reading, gva_t set)
{
	const struct cgroup_layout *layout = reading->layout;
	gva_t unified = read_field(reading, set, layout->set_unified);

	if (!is_root(reading, unified) || read_field(reading, unified, layout->descendants))
		return unified;
	reading->chosen = unified;
	reading->rank = UINT64_MAX;
	if (!reading->failed && list_walk(reading->kernel, set + layout->set_links.offset,
					  MAX_HIERARCHIES, consider_link, reading))
		reading->failed = true;
	return reading->chosen;
}

/* Puts "/NAME" before `*start`. Until it is moved there, the name lies at the front of `out`. */
static int prepend_name(struct reading *reading, gva_t directory, char *out, size_t *start)
{
	gva_t name = read_field(reading, directory, reading->layout->directory_name);
	int length = reading->failed ?
			     -1 :
			     kernel_read_string(reading->kernel, 0, name, out, *start + 1);

	if (length < 0)
		return -1;
	if ((size_t)length >= *start)
		return error_set("the path is longer than %d bytes", CGROUP_PATH_SIZE - 1);
	*start -= length + 1;
	memmove(out + *start + 1, out, length);
	out[*start] = '/';
	return 0;
}

/* Each step takes a byte of `out` at least, which bounds the climb. */
static int read_path(struct reading *reading, gva_t cgroup, char *out)
{
	const struct cgroup_layout *layout = reading->layout;
	const char *ending =
		read_field(reading, cgroup, layout->flags) & FLAG_ONLINE ? "" : DELETED;
	size_t end = CGROUP_PATH_SIZE - 1 - strlen(ending), start = end;
	gva_t directory = read_field(reading, cgroup, layout->directory), parent;

	for (; (parent = read_field(reading, directory, layout->directory_parent));
	     directory = parent)
		if (prepend_name(reading, directory, out, &start))
			return -1;
	if (reading->failed)
		return -1;
	if (start == end)
		out[--start] = '/';
	memmove(out, out + start, end - start);
	return (int)(stpcpy(out + end - start, ending) - out);
}

int cgroup_path(const struct kernel *kernel, const struct cgroup_layout *layout, gva_t task,
		char out[CGROUP_PATH_SIZE])
{
	/* What we read may be freed as soon as the task has moved to another set of cgroups. */
	for (int attempt = 0; attempt < READ_ATTEMPTS; attempt++) {
		struct reading reading = { .kernel = kernel, .layout = layout };
		gva_t set = read_field(&reading, task, layout->task_set);
		int length = read_path(&reading, choose_cgroup(&reading, set), out);

		if (field_read(kernel, task, layout->task_set) != set)
			continue;
		if (length < 0)
			return error_context("cannot read the cgroup of the task at 0x%" PRIx64,
					     task);
		return length;
	}
	return error_of(ERROR_BUSY, "the task at 0x%" PRIx64 " keeps changing its cgroup", task);
}
