#include <bpf/btf.h>
#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

#include "vmm/bpf/calls.h"
#include "vmm/bpf/runner.h"

#define MOST_TEST_WORDS 12
#define MOST_TYPES_SIZE (16 * MIB)

/* A tool may be built with newer headers than we are. */
union attributes {
	union bpf_attr known;
	struct {
		uint64_t name;
		uint32_t program, unused;
		uint64_t cookie;
	} raw_tracepoint;
};

static int find(struct estate *estate, const struct caller *caller, uint32_t descriptor,
		enum object_kind kind, struct object **out)
{
	return objects_find(&estate->objects, caller, (int)descriptor, kind, out);
}

/* To the point that it was loaded for, or else to the tracepoint whose name is at `name_at`. */
static int64_t attach(struct estate *estate, struct caller *caller, uint32_t program,
		      uint64_t name_at, uint64_t cookie)
{
	struct object *object;
	int result = find(estate, caller, program, OBJECT_PROGRAM, &object);

	if (result)
		return result;

	struct wish wish = { object->loaded, object->loaded->point, cookie, .enabled = true };
	char name[sizeof(wish.point.name)];

	if (name_at && wish.loaded->type == BPF_PROG_TYPE_RAW_TRACEPOINT)
		result = caller_read_string(caller, name_at, name, sizeof(name)) ?:
				 point_of_tracepoint(name, &wish.point);
	else if (name_at || !wish.point.kind)
		result = -EINVAL;
	return result ?: estate_attach(estate, caller, wish);
}

/* Tools fall back from the links for many probes at once, which we lack. */
static int64_t create_link(struct estate *estate, struct caller *caller,
			   const union bpf_attr *attributes)
{
	const typeof(attributes->link_create) *link = &attributes->link_create;
	struct object *event;

	if (link->attach_type == BPF_TRACE_FENTRY || link->attach_type == BPF_TRACE_FEXIT ||
	    link->attach_type == BPF_TRACE_RAW_TP)
		return attach(estate, caller, link->prog_fd, 0, link->tracing.cookie);
	if (link->attach_type != BPF_PERF_EVENT)
		return -EINVAL;
	return find(estate, caller, link->target_fd, OBJECT_EVENT, &event) ?:
									     calls_attach_to_event(
				     estate, caller, event, (int)link->prog_fd,
				     (struct wish){ .cookie = link->perf_event.bpf_cookie });
}

static int give_back(struct caller *caller, size_t offset, uint32_t value)
{
	return caller_write(caller, caller_argument(caller, 1) + offset, &value, sizeof(value));
}

static int test_run(struct estate *estate, struct caller *caller, const union bpf_attr *attributes)
{
	uint64_t words[MOST_TEST_WORDS] = { 0 }, value;
	size_t size = attributes->test.ctx_size_in;
	uint32_t cpu = attributes->test.flags & BPF_F_TEST_RUN_ON_CPU ? attributes->test.cpu : 0;
	struct object *object;
	int result = find(estate, caller, attributes->test.prog_fd, OBJECT_PROGRAM, &object);

	if (result || size > sizeof(words))
		return result ?: -EINVAL;
	if (object->loaded->type != BPF_PROG_TYPE_RAW_TRACEPOINT)
		return -EOPNOTSUPP;
	if (cpu >= likeness_cpus(estate->runner.likeness))
		return -ENXIO;
	result = size ? caller_read(caller, attributes->test.ctx_in, words, size) : 0;
	if (result)
		return result;
	if (!placements_run(&estate->placements, object->loaded, cpu, words, sizeof(words), &value))
		return -EFAULT;
	return give_back(caller, offsetof(union bpf_attr, test.retval), value);
}

static int describe_types(struct estate *estate, struct caller *caller, const struct object *object,
			  struct bpf_btf_info *info)
{
	const char *name = "";
	const struct btf *btf = likeness_types(estate->runner.likeness, object->types - 1, &name);
	uint32_t size = 0, length = strlen(name);
	const void *raw = btf ? btf__raw_data(btf, &size) : NULL;
	int result = 0;

	if (info->btf && raw)
		result = caller_write(caller, info->btf, raw, MIN(size, info->btf_size));
	if (!result && info->name)
		result = length < info->name_len ?
				 caller_write(caller, info->name, name, length + 1) :
				 -ENOSPC;
	info->btf_size = size;
	info->name_len = length;
	info->id = object->types;
	info->kernel_btf = btf != NULL;
	return result;
}

static struct bpf_map_info describe_map(const struct object *object)
{
	const struct bpfmap_shape *shape = bpfmap_shape(object->map);
	struct bpf_map_info info = { shape->type,	 object->id,
				     shape->key_size,	 shape->value_size,
				     shape->max_entries, .map_flags = shape->flags };

	memcpy(info.name, shape->name, sizeof(info.name));
	return info;
}

static int describe(struct estate *estate, struct caller *caller, const union bpf_attr *attributes)
{
	union {
		struct bpf_btf_info types;
		struct bpf_map_info map;
		struct bpf_prog_info program;
	} info;
	size_t size = MIN(attributes->info.info_len, sizeof(info));
	struct object *object;
	int result = find(estate, caller, attributes->info.bpf_fd, OBJECT_ANY, &object);

	memset(&info, 0, sizeof(info));
	if (result)
		return result;
	if (object->kind == OBJECT_TYPES) {
		size = MIN(size, sizeof(info.types));
		result = caller_read(caller, attributes->info.info, &info, size) ?:
				 describe_types(estate, caller, object, &info.types);
	} else if (object->kind == OBJECT_MAP) {
		size = MIN(size, sizeof(info.map));
		info.map = describe_map(object);
	} else if (object->kind == OBJECT_PROGRAM) {
		info.program = (struct bpf_prog_info){ object->loaded->type, .id = object->id };
		memcpy(info.program.name, object->loaded->name, sizeof(info.program.name));
	} else {
		result = -EINVAL;
	}
	result = result ?: caller_write(caller, attributes->info.info, &info, size);
	return result ?: give_back(caller, offsetof(union bpf_attr, info.info_len), size);
}

static bool has_types(const struct estate *estate, uint32_t id)
{
	const char *name;

	return id && likeness_types(estate->runner.likeness, id - 1, &name);
}

static int64_t open_types(struct estate *estate, const struct caller *caller, size_t id)
{
	return objects_give(&estate->objects, (struct object){ OBJECT_TYPES, .types = id }, caller);
}

/* memleak fills the first from the host's sysconf(), and drsnoop scales the second's pages by it.
 */
static bool counts_in_pages(const struct btf *types)
{
	return btf__find_by_name_kind(types, "page_size", BTF_KIND_VAR) > 0 ||
	       btf__find_by_name_kind(types, "vm_zone_stat_kaddr", BTF_KIND_VAR) > 0;
}

static void check_page_size(struct runner *runner, struct caller *caller,
			    const union bpf_attr *attributes)
{
	size_t size = attributes->btf_size;

	if (runner->layout.page_size == (uint64_t)getpagesize() || size > MOST_TYPES_SIZE)
		return;

	AUTO_FREE void *raw = allocate(1, size + 1);
	struct btf *types = raw && !caller_read(caller, attributes->btf, raw, size) ?
				    btf__new(raw, size) :
				    NULL;

	if (types && counts_in_pages(types))
		runner_fail(runner,
			    "the tool reckons with this host's pages of %d bytes, but the guest's "
			    "have %" PRIu64,
			    getpagesize(), runner->layout.page_size);
	btf__free(types);
}

static int detach_link(struct estate *estate, const struct caller *caller, uint32_t descriptor)
{
	struct object *link;
	int result = find(estate, caller, descriptor, OBJECT_LINK, &link);

	if (!result)
		placements_end(&estate->placements, link->id);
	return result;
}

static int64_t serve(struct estate *estate, struct caller *caller, int command,
		     const union attributes *all)
{
	const union bpf_attr *attributes = &all->known;

	switch (command) {
	case BPF_MAP_CREATE:
	case BPF_MAP_LOOKUP_ELEM:
	case BPF_MAP_UPDATE_ELEM:
	case BPF_MAP_DELETE_ELEM:
	case BPF_MAP_GET_NEXT_KEY:
	case BPF_MAP_LOOKUP_AND_DELETE_ELEM:
	case BPF_MAP_FREEZE:
		return calls_of_maps(estate, caller, command, attributes);
	case BPF_PROG_LOAD:
		return calls_load_program(estate, caller, attributes);
	case BPF_PROG_TEST_RUN:
		return test_run(estate, caller, attributes);
	case BPF_PROG_BIND_MAP:
		return 0;
	case BPF_RAW_TRACEPOINT_OPEN:
		return attach(estate, caller, all->raw_tracepoint.program, all->raw_tracepoint.name,
			      all->raw_tracepoint.cookie);
	case BPF_LINK_CREATE:
		return create_link(estate, caller, attributes);
	case BPF_LINK_DETACH:
		return detach_link(estate, caller, attributes->link_detach.link_fd);
	case BPF_OBJ_GET_INFO_BY_FD:
		return describe(estate, caller, attributes);
	case BPF_BTF_LOAD:
		check_page_size(&estate->runner, caller, attributes);
		return open_types(estate, caller, 0);
	case BPF_BTF_GET_FD_BY_ID:
		return has_types(estate, attributes->btf_id) ?
			       open_types(estate, caller, attributes->btf_id) :
			       -ENOENT;
	case BPF_BTF_GET_NEXT_ID:
		return has_types(estate, attributes->start_id + 1) ?
			       give_back(caller, offsetof(union bpf_attr, next_id),
					 attributes->start_id + 1) :
			       -ENOENT;
	case BPF_PROG_GET_NEXT_ID:
	case BPF_MAP_GET_NEXT_ID:
	case BPF_LINK_GET_NEXT_ID:
		return estate_refuse(estate, "the guest's own BPF objects cannot be listed");
	case BPF_OBJ_PIN:
	case BPF_OBJ_GET:
		return estate_refuse(estate, "pinned BPF objects are not supported");
	default:
		return -EINVAL;
	}
}

int64_t calls_bpf(struct estate *estate, struct caller *caller)
{
	union attributes attributes;

	memset(&attributes, 0, sizeof(attributes));
	return caller_read(caller, caller_argument(caller, 1), &attributes, MIN((uint32_t)caller_argument(caller, 2), sizeof(attributes))) ?:
		       serve(estate, caller, (int)caller_argument(caller, 0), &attributes);
}
