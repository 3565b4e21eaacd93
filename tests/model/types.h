/* The model kernel's types. The compiler lays them out for the tests, and describes them in BTF. */
#pragma once

typedef unsigned char u8;
typedef unsigned short umode_t;
typedef unsigned int gfp_t;
typedef long count_t;

enum colour {
	RED,
	GREEN = 5,
	BLUE,
	grey
};
enum slope {
	DOWN = -1,
	LEVEL,
	UP
};
enum vast {
	VAST = 0x100000000
};

struct pair {
	short low;
	int high;
};

struct sample {
	signed char tiny;
	u8 byte;
	short half;
	unsigned short unsigned_half;
	int word;
	unsigned int unsigned_word;
	long wide;
	unsigned long unsigned_wide;
	_Bool truth;
	unsigned int three : 3;
	int seven : 7;
	unsigned int thirty : 30;
	unsigned long forty : 40;
	enum colour colour;
	enum slope slope;
	union {
		unsigned int whole;
		struct {
			unsigned short bottom, top;
		};
	};
	struct pair pairs[3];
	int grid[2][3];
	char label[8];
	const char *text;
	struct sample *next;
	void *opaque;
};

struct small {
	struct pair pair;
	unsigned int flag : 1;
	int level : 4;
	enum colour colour;
	enum vast vast;
	char name[4];
	u8 bytes[2];
	union {
		int number;
		_Bool set;
	};
	void *pointer;
	double ratio;
};

struct huge {
	char bytes[20000];
};

struct mm_struct {
	void *pgd;
	unsigned long task_size;
};

struct list_head {
	struct list_head *next, *prev;
};

struct cred {
	unsigned int uid, euid;
};

struct kernfs_node {
	struct kernfs_node *parent;
	const char *name;
};

struct cgroup_root {
	int hierarchy_id;
	char name[64];
};

struct cgroup {
	struct {
		unsigned int flags;
	} self;
	int nr_descendants;
	struct kernfs_node *kn;
	struct cgroup_root *root;
};

struct cgrp_cset_link {
	struct cgroup *cgrp;
	struct list_head cgrp_link;
};

struct css_set {
	struct cgroup *dfl_cgrp;
	struct list_head cgrp_links;
};

struct task_struct {
	int pid;
	char comm[16];
	struct mm_struct *mm;
	struct cred *real_cred;
	struct css_set *cgroups;
	struct {
		unsigned int status;
	} thread_info;
};

struct inode {
	unsigned long i_ino;
};

struct dentry_operations {
	void *d_dname;
};

struct dentry {
	struct dentry *d_parent;
	struct {
		unsigned long hash;
		const unsigned char *name;
	} d_name;
	struct inode *d_inode;
	struct dentry_operations *d_op;
	struct {
		void *pprev;
	} d_hash;
};

struct vfsmount {
	struct dentry *mnt_root;
};

struct mount {
	struct mount *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
};

struct path {
	struct vfsmount *mnt;
	struct dentry *dentry;
};

struct file {
	unsigned int f_mode;
	struct path f_path;
};
