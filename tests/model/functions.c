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

/* For BPF, the compiler only declares a struct that nothing but a member points to. */
struct others {
	struct task_struct task;
	struct mm_struct mm;
	struct mount mount;
	struct dentry dentry;
	struct inode inode;
	struct dentry_operations operations;
	struct huge huge;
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
