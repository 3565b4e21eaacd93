/*
 * The calls that have been entered and have not returned, by the kernel stack that they are on.
 * A stack outlasts migration and a change of thread id, and keeps interrupts apart from tasks.
 */
#pragma once

#include "vmm/base/hash.h"
#include "vmm/probe/call.h"

#define FRAMES_LIMIT 200000

/* One call for one tracer. */
struct frame {
	struct frame *below;
	gva_t stack;
	struct tracer *tracer;
	struct site *site;
	struct verdict *verdict;
	struct tree *tree; /* holds back its events until the root's outcome is known */
	size_t place; /* of its entry in `tree` */
	uint64_t counter;
	int depth; /* -1 outside a tree */
	bool wrapped; /* its return will come; otherwise it only gives depth to what it calls */
	bool hides; /* what it calls is no part of the tree */
	bool plain; /* its return is listed, and that is all */
	bool undecided; /* nothing has been counted or sent for it yet */
	bool held; /* it is kept, and its entry waits for values that the return brings */
	bool only_retries; /* its tracer wants no return, but for those values or its condition */
	bool owns_tree;
	struct call call;
};

struct frame_stack {
	gva_t address;
	struct frame *top; /* an empty stack keeps its place until the index is full */
};

/* A zeroed one is empty and ready. */
struct frames {
	VECTOR(struct frame_stack) stacks;
	struct hash_index index;
	struct frame_stack *recent; /* or NULL: most hits are on the stack of the one before */
	struct frame *spare;
	size_t count;
};

struct frame *frames_top(struct frames *frames, gva_t stack);

/* A new top frame, cleared up to `call`. NULL at the limit. */
struct frame *frames_push(struct frames *frames, gva_t stack);
void frames_pop(struct frames *frames, gva_t stack);

/* Removes the frames for which `goes` says so, the top of each stack first. */
void frames_remove_if(struct frames *frames, bool (*goes)(void *context, struct frame *frame),
		      void *context);

/* There must be no frame left. */
void frames_free(struct frames *frames);
