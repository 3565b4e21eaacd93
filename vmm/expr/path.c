#include "vmm/expr/path.h"

#include <inttypes.h>
#include <stdio.h>

#include "vmm/linux/symbols.h"

/* Past NAME_MAX, since FUSE allows names of 1024 bytes. */
#define NAME_ROOM 1026
/* Every name takes at least one byte of the result, but crossing a mount takes none. */
#define MAX_MOUNTS 1024
#define DELETED " (deleted)"

struct walk {
	struct evaluation *eval;
	const uint32_t *offsets;
	gva_t dentry;
	gva_t mount; /* a struct mount; 0 to stay within the file system */
	gva_t reader; /* a task; 0 for PID 1 */
	gva_t root_dentry, root_mount; /* where it ends early; 0 for nowhere */
	char *room;
	size_t start; /* the path grows towards the front of `room` */
};

int path_layout_read(const struct kernel *kernel, struct path_layout *out)
{
	static const char *const members[PATH_OFFSET_COUNT][2] = {
		[PATH_FILE_PATH] = { "file", "f_path" },
		[PATH_PATH_MOUNT] = { "path", "mnt" },
		[PATH_PATH_DENTRY] = { "path", "dentry" },
		[PATH_DENTRY_PARENT] = { "dentry", "d_parent" },
		[PATH_DENTRY_NAME] = { "dentry", "d_name.name" },
		[PATH_DENTRY_INODE] = { "dentry", "d_inode" },
		[PATH_INODE_NUMBER] = { "inode", "i_ino" },
		[PATH_MOUNT_PUBLIC] = { "mount", "mnt" },
		[PATH_MOUNT_ROOT] = { "mount", "mnt.mnt_root" },
		[PATH_MOUNT_PARENT] = { "mount", "mnt_parent" },
		[PATH_MOUNT_POINT] = { "mount", "mnt_mountpoint" },
		[PATH_DENTRY_HASH_LINK] = { "dentry", "d_hash.pprev" },
		[PATH_DENTRY_OPERATIONS] = { "dentry", "d_op" },
		[PATH_OPERATIONS_NAMER] = { "dentry_operations", "d_dname" },
		[PATH_INODE_PRIVATE] = { "inode", "i_private" },
		[PATH_NAMESPACE_OPERATIONS] = { "ns_common", "ops" },
		[PATH_NAMESPACE_NAME] = { "proc_ns_operations", "name" },
		[PATH_DENTRY_PRIVATE] = { "dentry", "d_fsdata" },
		[PATH_DMA_BUFFER_NAME] = { "dma_buf", "name" },
		[PATH_TASK_LINK] = { "task_struct", "tasks" },
		[PATH_TASK_FS] = { "task_struct", "fs" },
		[PATH_FS_ROOT] = { "fs_struct", "root" },
	};

	out->init_task = symbol_address(kernel, "init_task");
	for (size_t i = 0; i < PATH_OFFSET_COUNT; i++) {
		struct member member;

		if (!struct_member(kernel, members[i][0], members[i][1], &member))
			out->offsets[i] = member.offset;
		else if (i >= PATH_FIRST_OPTIONAL)
			out->offsets[i] = PATH_NO_OFFSET;
		else
			return -1;
	}
	return 0;
}

static uint64_t fail_unknown_kind(const struct walk *walk)
{
	return evaluation_fail(walk->eval, "unknown kind of file");
}

static uint64_t word_of(const struct walk *walk, gva_t object, enum path_offset member)
{
	uint64_t word;

	if (walk->offsets[member] == PATH_NO_OFFSET)
		return fail_unknown_kind(walk);
	return evaluation_read(walk->eval, object + walk->offsets[member], &word, sizeof(word)) ?
		       word :
		       0;
}

static void prepend(struct walk *walk, const char *bytes, size_t length)
{
	if (length > walk->start) {
		evaluation_fail(walk->eval, "path too long");
		return;
	}
	walk->start -= length;
	memcpy(walk->room + walk->start, bytes, length);
}

static void prepend_text(struct walk *walk, const char *text)
{
	prepend(walk, text, strlen(text));
}

static void prepend_name(struct walk *walk, gva_t object, enum path_offset member)
{
	gva_t address = word_of(walk, object, member);
	char name[NAME_ROOM];

	if (walk->eval->failure)
		return;

	int length = kernel_read_string(walk->eval->kernel, 0, address, name, sizeof(name));

	if (length < 0)
		evaluation_fail_at(walk->eval, address);
	else if (length == sizeof(name) - 1)
		evaluation_fail(walk->eval, "path too long");
	else
		prepend(walk, name, length);
}

static void prepend_dentry_name(struct walk *walk)
{
	prepend_name(walk, walk->dentry, PATH_DENTRY_NAME);
}

static void prepend_inode_number(struct walk *walk)
{
	gva_t inode = word_of(walk, walk->dentry, PATH_DENTRY_INODE);
	char number[32];

	snprintf(number, sizeof(number), ":[%" PRIu64 "]", word_of(walk, inode, PATH_INODE_NUMBER));
	prepend_text(walk, number);
}

static void prepend_namespace(struct walk *walk)
{
	gva_t inode = word_of(walk, walk->dentry, PATH_DENTRY_INODE);
	gva_t namespace = word_of(walk, inode, PATH_INODE_PRIVATE);

	prepend_inode_number(walk);
	prepend_name(walk, word_of(walk, namespace, PATH_NAMESPACE_OPERATIONS),
		     PATH_NAMESPACE_NAME);
}

static void prepend_as_deleted(struct walk *walk)
{
	prepend_text(walk, DELETED);
	prepend_dentry_name(walk);
}

static void prepend_dma_buffer(struct walk *walk)
{
	gva_t buffer = word_of(walk, walk->dentry, PATH_DENTRY_PRIVATE);

	if (word_of(walk, buffer, PATH_DMA_BUFFER_NAME))
		prepend_name(walk, buffer, PATH_DMA_BUFFER_NAME);
	prepend_text(walk, ":");
	prepend_dentry_name(walk);
}

/* Files that hang under no directory have a function that names them. These do as each does. */
static const struct namer {
	const char *function;
	const char *start;
	void (*prepend_rest)(struct walk *walk);
} namers[] = {
	{ "pipefs_dname", "pipe", prepend_inode_number },
	{ "sockfs_dname", "socket", prepend_inode_number },
	{ "ns_dname", "", prepend_namespace },
	{ "anon_inodefs_dname", "anon_inode:", prepend_dentry_name },
	{ "simple_dname", "/", prepend_as_deleted },
	{ "dmabuffs_dname", "/", prepend_dma_buffer },
	{ "pidfs_dname", "anon_inode:[pidfd]", NULL },
	{ "failfs_dname", "failfs:/", NULL },
};

/* The compiler may have given the function a suffix. */
static const struct namer *namer_at(const struct kernel *kernel, gva_t function)
{
	struct symbol symbol;

	if (!symbol_at(kernel, function, &symbol))
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(namers); i++) {
		size_t length = strlen(namers[i].function);

		if (length == strcspn(symbol.name, ".") &&
		    !strncmp(symbol.name, namers[i].function, length))
			return &namers[i];
	}
	return NULL;
}

static bool is_mount_root(const struct walk *walk)
{
	return walk->mount && walk->dentry == word_of(walk, walk->mount, PATH_MOUNT_ROOT);
}

/* False for an ordinary file, and for one that is mounted somewhere, as a namespace can be. */
static bool name_special_file(struct walk *walk)
{
	gva_t operations = word_of(walk, walk->dentry, PATH_DENTRY_OPERATIONS);
	gva_t function = operations ? word_of(walk, operations, PATH_OPERATIONS_NAMER) : 0;

	if (!function)
		return false;

	const struct namer *namer = namer_at(walk->eval->kernel, function);

	/* The root of failfs is its only file, and cannot be mounted. */
	if (is_mount_root(walk) && !(namer && !strcmp(namer->function, "failfs_dname")))
		return false;
	if (!namer) {
		fail_unknown_kind(walk);
		return true;
	}
	if (namer->prepend_rest)
		namer->prepend_rest(walk);
	prepend_text(walk, namer->start);
	return true;
}

/* A dentry without an inode is still being looked up, or names a file that is yet to be made. */
static bool is_deleted(const struct walk *walk)
{
	return !word_of(walk, walk->dentry, PATH_DENTRY_HASH_LINK) &&
	       word_of(walk, walk->dentry, PATH_DENTRY_PARENT) != walk->dentry &&
	       word_of(walk, walk->dentry, PATH_DENTRY_INODE);
}

static gva_t mount_of(const struct walk *walk, gva_t path)
{
	gva_t public = word_of(walk, path, PATH_PATH_MOUNT);

	return public ? public - walk->offsets[PATH_MOUNT_PUBLIC] : 0;
}

/*
 * A link in /proc starts at the root of whoever reads it. We read as PID 1 does, which is the first
 * task on the list. There is none early in the boot, and it has no root once it has exited.
 */
static void find_root(struct walk *walk, gva_t init_task)
{
	struct evaluation attempt = *walk->eval;
	const struct walk search = { .eval = &attempt, .offsets = walk->offsets };
	gva_t reader = walk->reader;

	if (!reader)
		reader =
			word_of(&search, init_task, PATH_TASK_LINK) - walk->offsets[PATH_TASK_LINK];

	gva_t root = word_of(&search, reader, PATH_TASK_FS) + walk->offsets[PATH_FS_ROOT];

	walk->root_mount = mount_of(&search, root);
	walk->root_dentry = word_of(&search, root, PATH_PATH_DENTRY);
}

/* Moves to where the mount is attached. False at the root of all mounts. */
static bool leave_mount(struct walk *walk)
{
	gva_t parent = word_of(walk, walk->mount, PATH_MOUNT_PARENT);

	if (parent == walk->mount)
		return false;
	walk->dentry = word_of(walk, walk->mount, PATH_MOUNT_POINT);
	walk->mount = parent;
	return true;
}

static void climb(struct walk *walk)
{
	size_t end = walk->start;
	unsigned int mounts = 0;

	while (!walk->eval->failure) {
		if (walk->mount && walk->mount == walk->root_mount &&
		    walk->dentry == walk->root_dentry)
			return;
		if (is_mount_root(walk)) {
			if (!leave_mount(walk))
				return;
			if (++mounts > MAX_MOUNTS)
				evaluation_fail(walk->eval, "path too long");
			continue;
		}

		gva_t parent = word_of(walk, walk->dentry, PATH_DENTRY_PARENT);

		if (parent == walk->dentry) {
			/* It was moved out of a bind mount, and the kernel then tells nothing of
			 * it. */
			if (walk->mount)
				walk->start = end;
			return;
		}
		prepend_dentry_name(walk);
		prepend_text(walk, "/");
		walk->dentry = parent;
	}
}

static void name_ordinary_file(struct walk *walk, gva_t init_task)
{
	if (is_deleted(walk))
		prepend_text(walk, DELETED);

	size_t end = walk->start;

	if (walk->mount && init_task)
		find_root(walk, init_task);
	climb(walk);
	if (walk->start == end)
		prepend_text(walk, "/");
}

/* `object` is a struct path, or else a dentry. */
static struct string name_file(struct walk walk, const struct path_layout *layout, gva_t object,
			       bool is_path)
{
	walk.offsets = layout->offsets;
	walk.start = VALUE_MAX_STRING;
	walk.dentry = object;
	if (is_path) {
		walk.mount = mount_of(&walk, object);
		walk.dentry = word_of(&walk, object, PATH_PATH_DENTRY);
	}
	if (!name_special_file(&walk))
		name_ordinary_file(&walk, layout->init_task);
	return (struct string){ walk.room + walk.start, VALUE_MAX_STRING - walk.start, false };
}

struct string evaluate_path(struct evaluation *eval, const struct node *node, gva_t object,
			    char room[STRING_ROOM])
{
	return name_file((struct walk){ .eval = eval, .room = room }, node->data, object,
			 node->number);
}

struct string path_seen_by(const struct kernel *kernel, const struct path_layout *layout,
			   gva_t task, gva_t path, char room[STRING_ROOM])
{
	struct evaluation eval = { .kernel = kernel };
	struct string name = name_file((struct walk){ .eval = &eval, .reader = task, .room = room },
				       layout, path, true);

	return eval.failure ? (struct string){ 0 } : name;
}
