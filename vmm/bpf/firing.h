/* What one run of a program has to go by. */
#pragma once

#include <pthread.h>

#include "vmm/base/buffer.h"
#include "vmm/bpf/point.h"
#include "vmm/bpf/program.h"
#include "vmm/bpf/users.h"
#include "vmm/expr/path.h"
#include "vmm/linux/structs.h"
#include "vmm/trace/observer.h"

/* A program as the tool has loaded it. */
struct loaded {
	unsigned int references;
	struct program *program;
	uint32_t type; /* BPF_PROG_TYPE_* */
	char name[BPF_OBJ_NAME_LEN];
	struct point point; /* if its type of attachment names one */
	/* From its instructions, reached or not: */
	bool is_empty;
	bool asks_for_task; /* for anything about the code that was running */
	bool overrides;
	unsigned int stack_calls;
	bool checks_stacks; /* it looks at the result of some such call */
};

/* Where the guest has what helpers and contexts are made of. */
struct guest_layout {
	struct field task_cred, task_cgroups, uid, gid, unified, directory, directory_id;
	struct field entry_number, exit_result; /* in the events of system calls */
	struct path_layout path;
	bool has_paths;
	bool is_foreign; /* its CPU is of another kind than the host's */
	uint64_t page_size;
	gva_t init_task;
};

struct runner {
	pthread_mutex_t lock; /* for all below, and for the tool's maps and outlets */
	const struct likeness *likeness;
	struct guest_layout layout;
	bool allow_writes;
	uint64_t time; /* the latest that a program has had */
	uint64_t random;
	char failure[512]; /* with one, no program runs any more */
	struct buffer printed; /* lines for trace_pipe */
	struct users users;
	uint64_t user_stacks; /* that were asked for in vain */
};

/* One run, as contexts and helpers see it. */
struct firing {
	struct runner *runner;
	const struct loaded *loaded;
	const struct point *point;
	uint64_t cookie;
	const struct observation *seen; /* its kernel is NULL once that has gone */
	gva_t address_space; /* of its task, once it has been read */
};
