#include "vmm/bpf/objects.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_same(struct file_identity a, struct file_identity b)
{
	return a.device == b.device && a.inode == b.inode;
}

static struct file_identity identity_of(int descriptor)
{
	struct stat status = { 0 };

	fstat(descriptor, &status);
	return (struct file_identity){ status.st_dev, status.st_ino };
}

static int memory_of(const struct object *object)
{
	if (object->map)
		return bpfmap_memory(object->map);
	return object->outlet ? outlet_memory(object->outlet) : -1;
}

/* We keep none, or the pipe would never hang up. */
static int open_reading_end(const struct object *object)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", object->writing_end);
	return open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

static void release_contents(struct object *object)
{
	if (object->outlet) {
		outlet_set_bell(object->outlet, -1);
		outlet_release(object->outlet);
	}
	if (object->map)
		bpfmap_release(object->map);
	loaded_release(object->loaded);
	free(object->point);
}

static bool open_pipe(const struct objects *objects, struct object *object)
{
	struct epoll_event hang_up = { .data.ptr = object };
	int ends[2];

	if (pipe2(ends, O_NONBLOCK | O_CLOEXEC))
		return false;
	object->reading_end = ends[0];
	object->writing_end = ends[1];
	if (!epoll_ctl(objects->events, EPOLL_CTL_ADD, ends[1], &hang_up))
		return true;
	close(ends[0]);
	close(ends[1]);
	return false;
}

struct object *objects_add(struct objects *objects, struct object contents)
{
	struct object *object = allocate(1, sizeof(*object));

	if (object)
		*object = contents;
	if (!object || vector_reserve(&objects->all, objects->all.count + 1) ||
	    !open_pipe(objects, object)) {
		int cause = errno;

		release_contents(&contents);
		free(object);
		errno = cause;
		return NULL;
	}
	object->id = ++objects->last_id;
	object->pipe = identity_of(object->writing_end);
	if (object->outlet)
		outlet_set_bell(object->outlet, object->writing_end);
	objects->all.items[objects->all.count++] = object;
	return object;
}

void object_withhold(struct object *object)
{
	if (object->reading_end >= 0)
		close(object->reading_end);
	object->reading_end = -1;
}

int object_hand_over(struct object *object, const struct caller *caller)
{
	int descriptor = caller_give(caller, object->reading_end, -1);

	object_withhold(object);
	return descriptor;
}

int objects_give(struct objects *objects, struct object contents, const struct caller *caller)
{
	struct object *object = objects_add(objects, contents);

	return object ? object_hand_over(object, caller) : -errno;
}

/* A child of ours may have a copy of the descriptor, which would keep it in the set. */
void objects_remove(struct objects *objects, struct object *object)
{
	size_t at = objects->all.count - 1;

	while (objects->all.items[at] != object)
		at--;
	objects->all.items[at] = objects->all.items[--objects->all.count];
	objects->loans -= !!object->borrower;
	objects->lost += object->outlet ? outlet_lost(object->outlet) : 0;
	release_contents(object);
	object_withhold(object);
	epoll_ctl(objects->events, EPOLL_CTL_DEL, object->writing_end, NULL);
	close(object->writing_end);
	free(object);
}

void objects_free(struct objects *objects)
{
	while (objects->all.count)
		objects_remove(objects, objects->all.items[objects->all.count - 1]);
	free((void *)objects->all.items);
	objects->all.items = NULL;
	objects->all.capacity = 0;
}

int objects_find(const struct objects *objects, const struct caller *caller, int descriptor,
		 enum object_kind kind, struct object **out)
{
	struct file_identity file;

	if (descriptor < 0 || !caller_identify(caller, descriptor, &file))
		return -EBADF;
	for (size_t i = 0; i < objects->all.count; i++) {
		*out = objects->all.items[i];
		if (is_same((*out)->pipe, file) || is_same((*out)->memory, file))
			return !kind || (*out)->kind == kind ? 0 : -EINVAL;
	}
	return -EINVAL;
}

struct object *objects_by_id(const struct objects *objects, uint32_t id)
{
	for (size_t i = 0; i < objects->all.count; i++)
		if (objects->all.items[i]->id == id)
			return objects->all.items[i];
	return NULL;
}

int object_lend_memory(struct objects *objects, struct object *object, const struct caller *caller,
		       int descriptor)
{
	int memory = memory_of(object);

	if (memory < 0)
		return -EINVAL;
	if (object->borrower)
		return -EBUSY;
	object->reading_end = open_reading_end(object);

	int result = object->reading_end < 0 ? -errno : caller_give(caller, memory, descriptor);

	if (result < 0) {
		object_withhold(object);
		return result;
	}
	object->memory = identity_of(memory);
	object->borrower = (pid_t)caller->request.pid;
	object->borrowed_as = descriptor;
	objects->loans++;
	return 0;
}

void objects_end_loans(struct objects *objects, const struct caller *caller, int descriptor)
{
	for (size_t i = 0; objects->loans && i < objects->all.count; i++) {
		struct object *object = objects->all.items[i];
		bool is_borrower = object->borrower == (pid_t)caller->request.pid;
		struct file_identity file;

		if (!object->borrower || (!is_borrower && object->borrowed_as != descriptor))
			continue;
		if (caller_identify(caller, object->borrowed_as, &file) &&
		    is_same(file, object->memory))
			caller_give(caller, object->reading_end, object->borrowed_as);
		else if (!is_borrower)
			continue;
		object_withhold(object);
		object->borrower = 0;
		objects->loans--;
	}
}

static void silence(const struct object *object)
{
	int reading_end = open_reading_end(object);
	char bytes[16];

	if (reading_end < 0)
		return;
	while (read(reading_end, bytes, sizeof(bytes)) == sizeof(bytes))
		;
	close(reading_end);
}

void objects_level(const struct objects *objects)
{
	for (size_t i = 0; i < objects->all.count; i++) {
		const struct object *object = objects->all.items[i];

		if (object->outlet && !outlet_has_records(object->outlet) &&
		    !outlet_set_bell(object->outlet, object->writing_end))
			silence(object);
	}
}

uint64_t objects_lost_records(const struct objects *objects)
{
	uint64_t lost = objects->lost;

	for (size_t i = 0; i < objects->all.count; i++)
		if (objects->all.items[i]->outlet)
			lost += outlet_lost(objects->all.items[i]->outlet);
	return lost;
}
