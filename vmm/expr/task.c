#include "vmm/expr/task.h"

#include "vmm/expr/node.h"
#include "vmm/linux/cgroup.h"

/* Not from `cred`, which the kernel swaps while it acts for someone else, as overlayfs does. */
struct node *bind_uid(struct binder *binder, const struct token *at, struct node *task)
{
	struct member credentials, uid;

	if (struct_member(binder->kernel, "task_struct", "real_cred", &credentials) ||
	    struct_member(binder->kernel, "cred", "uid", &uid))
		return bind_error(ERROR_UNSUPPORTED, binder, at, "%s", error_text());

	struct ctype pointer = ctype_pointer_to(ctype_simple(CTYPE_VOID));
	struct ctype number = ctype_integer(4, false);

	return node_retype(node_load(binder, number,
				     node_load(binder, pointer, task, credentials.offset),
				     uid.offset),
			   number);
}

struct node *bind_cgroup(struct binder *binder, const struct token *at, struct node *task)
{
	struct cgroup_layout layout;

	if (cgroup_layout_read(binder->kernel, &layout))
		return bind_error(ERROR_UNSUPPORTED, binder, at, "%s", error_text());
	return node_attach(node_unary(binder, OP_CGROUP, ctype_simple(CTYPE_STRING), task), &layout,
			   sizeof(layout));
}
