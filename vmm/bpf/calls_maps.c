#include <errno.h>

#include "vmm/base/error.h"
#include "vmm/bpf/calls.h"

struct element {
	struct estate *estate;
	struct caller *caller;
	const union bpf_attr *attributes;
	struct bpfmap *map;
	void *key; /* NULL where the call has none */
	void *value;
	size_t value_size;
};

static int64_t create(struct estate *estate, const struct caller *caller,
		      const union bpf_attr *attributes)
{
	struct bpfmap_shape shape = {
		attributes->map_type,	attributes->key_size,
		attributes->value_size, attributes->max_entries,
		attributes->map_flags,	.cpus = likeness_cpus(estate->runner.likeness)
	};
	struct object object = { .kind = OBJECT_MAP };

	memcpy(shape.name, attributes->map_name, sizeof(shape.name) - 1);
	error_set("%s", "");

	int result = bpfmap_create(&shape, &object.map);

	/* Tools try every type with one small map, to see which there are. */
	if (result && error_kind() == ERROR_UNSUPPORTED && shape.max_entries > 1)
		estate_refuse(estate, "the map '%s': %s", shape.name, error_text());
	if (result)
		return result;
	if (bpfmap_outlet(object.map))
		object.outlet = outlet_hold(bpfmap_outlet(object.map));
	return objects_give(&estate->objects, object, caller);
}

static int set_output(const struct element *element)
{
	struct object *output;
	int32_t descriptor;
	uint32_t index;

	if (!element->key || element->value_size != sizeof(descriptor) ||
	    bpfmap_shape(element->map)->key_size != sizeof(index))
		return -EINVAL;
	memcpy(&descriptor, element->value, sizeof(descriptor));
	memcpy(&index, element->key, sizeof(index));
	if (!element->attributes->flags && !objects_find(&element->estate->objects, element->caller,
							 descriptor, OBJECT_OUTPUT, &output))
		return bpfmap_set_outlet(element->map, index, output->outlet);
	/* That fails, with the errno that the kernel would pick. */
	return bpfmap_update(element->map, element->key, element->value,
			     element->attributes->flags);
}

static int update(const struct element *element)
{
	uint32_t type = bpfmap_shape(element->map)->type;
	int result = caller_read(element->caller, element->attributes->value, element->value,
				 element->value_size);

	if (result)
		return result;
	if (type == BPF_MAP_TYPE_PERF_EVENT_ARRAY)
		return set_output(element);
	if (type == BPF_MAP_TYPE_CGROUP_ARRAY)
		return estate_refuse(element->estate,
				     "filters by a cgroup's path are not supported");
	return bpfmap_update(element->map, element->key, element->value,
			     element->attributes->flags);
}

static int give_value(const struct element *element, size_t size)
{
	return caller_write(element->caller, element->attributes->value, element->value, size);
}

static int act(const struct element *element, int command)
{
	struct bpfmap *map = element->map;

	switch (command) {
	case BPF_MAP_LOOKUP_ELEM:
		return bpfmap_lookup(map, element->key, element->value, element->attributes->flags) ?:
			       give_value(element, element->value_size);
	case BPF_MAP_LOOKUP_AND_DELETE_ELEM:
		return bpfmap_take(map, element->key, element->value) ?:
			       give_value(element, element->value_size);
	case BPF_MAP_GET_NEXT_KEY:
		return bpfmap_next_key(map, element->key, element->value) ?:
			       give_value(element, bpfmap_shape(map)->key_size);
	case BPF_MAP_UPDATE_ELEM:
		return update(element);
	default:
		return bpfmap_delete(map, element->key);
	}
}

int64_t calls_of_maps(struct estate *estate, struct caller *caller, int command,
		      const union bpf_attr *attributes)
{
	struct object *object;

	if (command == BPF_MAP_CREATE)
		return create(estate, caller, attributes);

	int result = objects_find(&estate->objects, caller, (int)attributes->map_fd, OBJECT_MAP,
				  &object);

	if (result || command == BPF_MAP_FREEZE)
		return result ?: bpfmap_freeze(object->map);

	size_t key_size = bpfmap_shape(object->map)->key_size;
	size_t value_size = bpfmap_user_value_size(object->map);
	bool has_key = key_size && (attributes->key || command != BPF_MAP_GET_NEXT_KEY);
	AUTO_FREE void *key = has_key ? allocate(1, key_size) : NULL;
	AUTO_FREE void *value = allocate(1, MAX(key_size, value_size) + 1);

	if (!value || (has_key && !key))
		return -ENOMEM;
	if (!key_size && attributes->key)
		return -EINVAL;
	result = has_key ? caller_read(caller, attributes->key, key, key_size) : 0;
	return result ?:
			act(&(struct element){ estate, caller, attributes, object->map, key, value,
					       value_size },
			    command);
}
