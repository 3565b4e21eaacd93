/*
 * What a tool's descriptors stand for. Each is the reading end of a pipe: its inode tells us which
 * object is meant, a byte in it wakes a reader of records, and its hang-up tells of the last close.
 */
#pragma once

#include "vmm/bpf/caller.h"
#include "vmm/bpf/outlet.h"
#include "vmm/bpf/runner.h"

enum object_kind {
	OBJECT_ANY,
	OBJECT_MAP,
	OBJECT_PROGRAM,
	OBJECT_TYPES,
	OBJECT_EVENT, /* a perf event that takes a program */
	OBJECT_OUTPUT, /* one that carries records */
	OBJECT_LINK,
};

struct object {
	enum object_kind kind;
	uint32_t id;
	/* It holds these, by its kind: */
	struct bpfmap *map;
	struct loaded *loaded;
	struct outlet *outlet; /* of a ring buffer too */
	struct point *point;
	size_t types; /* the likeness's index, plus 1; 0 for the tool's own */
	bool enabled; /* an event */

	struct file_identity pipe, memory;
	int writing_end;
	int reading_end; /* -1, unless the tool is yet to get it, or has its memory in its place */
	pid_t borrower; /* the thread that has, */
	int borrowed_as; /* and under which number */
};

struct objects {
	int events; /* an epoll set, to which each object is added with its own address */
	VECTOR(struct object *) all;
	uint32_t last_id;
	size_t loans;
	uint64_t lost; /* records, of the outlets that have gone */
};

/* Takes over what `contents` holds, also on failure, when it returns NULL with errno set. */
struct object *objects_add(struct objects *objects, struct object contents);

/* Returns the tool's new descriptor or a negative errno. If it has none, the object hangs up. */
int object_hand_over(struct object *object, const struct caller *caller);
void object_withhold(struct object *object);

/* Both of those. */
int objects_give(struct objects *objects, struct object contents, const struct caller *caller);

void objects_remove(struct objects *objects, struct object *object);
void objects_free(struct objects *objects);

/* Gives 0, -EBADF, or -EINVAL for an object of another kind. */
int objects_find(const struct objects *objects, const struct caller *caller, int descriptor,
		 enum object_kind kind, struct object **out);
struct object *objects_by_id(const struct objects *objects, uint32_t id);

/*
 * A pipe cannot be mapped. So for an mmap() the descriptor becomes the object's memfd, until that
 * thread's next call, or until a call that names it, which is `descriptor` unless that is -1.
 */
int object_lend_memory(struct objects *objects, struct object *object, const struct caller *caller,
		       int descriptor);
void objects_end_loans(struct objects *objects, const struct caller *caller, int descriptor);

/* Before a wait: leaves readable just the objects that have records. */
void objects_level(const struct objects *objects);

uint64_t objects_lost_records(const struct objects *objects);
