/* The model kernel's functions. Only their BTF is used. */
#include "tests/model/types.h"

long model_read(struct file *file, char *buffer, unsigned long count, long *position)
{
	return 0;
}

int model_numbers(signed char a, unsigned short b, int c, unsigned int d, long e)
{
	return 0;
}

struct file *model_open(const char *name, enum colour colour, _Bool create, umode_t mode, gfp_t gfp)
{
	return 0;
}

count_t model_inspect(struct sample *s, struct small *small, struct pair pair, int pid)
{
	return 0;
}

/* The C library has these too, so they are not among the types that the tests include. */
struct in_addr {
	unsigned int s_addr;
};

struct in6_addr {
	u8 bytes[16];
};

struct sockaddr {
	unsigned short sa_family;
	char sa_data[14];
};

union either_address {
	struct in_addr in;
	struct in6_addr in6;
};

struct user_arg_ptr {
	_Bool is_compat;
	union {
		const char *const *native;
	} ptr;
};

#define PER_CPU __attribute__((section(".data..percpu")))

PER_CPU struct sample model_counters;
PER_CPU int level; /* as an argument of model_inner() is called */

int model_network(struct in_addr passed, struct sockaddr *socket, union either_address *either,
		  char **vector, int uid)
{
	return 0;
}

/* For BPF, the compiler only declares a struct that nothing but a member points to. */
struct others {
	struct task_struct task;
	struct mm_struct mm;
	struct mount mount;
	struct dentry dentry;
	struct inode inode;
	struct dentry_operations operations;
	struct huge huge;
	struct cred cred;
	struct css_set set;
	struct cgroup cgroup;
	struct cgroup_root root;
	struct cgrp_cset_link link;
	struct kernfs_node directory;
	struct user_arg_ptr arguments;
};

void model_others(struct others *others)
{
}

void model_outer(void)
{
}

int model_inner(int level)
{
	return 0;
}

unsigned int model_leaf(void)
{
	return 0;
}
