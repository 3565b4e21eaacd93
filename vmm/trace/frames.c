#include "vmm/trace/frames.h"

#define FEWEST_STACKS 256

static inline struct frame_stack *stack_find(struct frames *frames, gva_t address)
{
	if (frames->recent && frames->recent->address == address)
		return frames->recent;
	hash_index_for_each(item, &frames->index, hash_word(address)) {
		if (frames->stacks.items[item].address == address)
			return frames->recent = &frames->stacks.items[item];
	}
	return NULL;
}

/* Forgets the empty stacks, and leaves at least as much room as the others take. */
static int make_room(struct frames *frames)
{
	struct frame_stack *stacks;
	size_t used = 0;

	for (size_t i = 0; i < frames->stacks.count; i++)
		used += frames->stacks.items[i].top != NULL;

	size_t room = MAX(2 * used, FEWEST_STACKS);

	frames->recent = NULL;
	if (vector_reserve(&frames->stacks, room) || hash_index_reset(&frames->index, room))
		return -1;
	stacks = frames->stacks.items;
	used = 0;
	for (size_t i = 0; i < frames->stacks.count; i++) {
		if (!stacks[i].top)
			continue;
		hash_index_add(&frames->index, hash_word(stacks[i].address), used);
		stacks[used++] = stacks[i];
	}
	frames->stacks.count = used;
	return 0;
}

static __attribute__((cold)) struct frame_stack *stack_add(struct frames *frames, gva_t address)
{
	if (frames->stacks.count == frames->index.room && make_room(frames))
		return NULL;

	size_t item = frames->stacks.count++;

	frames->stacks.items[item] = (struct frame_stack){ .address = address };
	hash_index_add(&frames->index, hash_word(address), item);
	return &frames->stacks.items[item];
}

struct frame *frames_top(struct frames *frames, gva_t stack)
{
	const struct frame_stack *found = stack_find(frames, stack);

	return found ? found->top : NULL;
}

struct frame *frames_push(struct frames *frames, gva_t stack)
{
	struct frame_stack *found = stack_find(frames, stack) ?: stack_add(frames, stack);
	struct frame *frame = frames->spare;

	if (!found)
		return NULL;
	if (frame)
		frames->spare = frame->below;
	else if (frames->count == FRAMES_LIMIT || !(frame = malloc(sizeof(*frame))))
		return NULL;
	memset(frame, 0, offsetof(struct frame, call));
	frame->stack = stack;
	frame->below = found->top;
	frames->count++;
	return found->top = frame;
}

static void recycle(struct frames *frames, struct frame *frame)
{
	if (frame->verdict)
		free(frame->verdict);
	frame->below = frames->spare;
	frames->spare = frame;
	frames->count--;
}

void frames_pop(struct frames *frames, gva_t stack)
{
	struct frame_stack *found = stack_find(frames, stack);
	struct frame *top = found ? found->top : NULL;

	if (!top)
		return;
	found->top = top->below;
	recycle(frames, top);
}

void frames_remove_if(struct frames *frames, bool (*goes)(void *context, struct frame *frame),
		      void *context)
{
	for (size_t i = 0; frames->count && i < frames->stacks.count; i++) {
		for (struct frame **link = &frames->stacks.items[i].top, *frame; (frame = *link);) {
			if (goes(context, frame)) {
				*link = frame->below;
				recycle(frames, frame);
			} else {
				link = &frame->below;
			}
		}
	}
}

void frames_free(struct frames *frames)
{
	for (struct frame *frame; (frame = frames->spare); free(frame))
		frames->spare = frame->below;
	free(frames->stacks.items);
	hash_index_free(&frames->index);
	*frames = (struct frames){ 0 };
}
