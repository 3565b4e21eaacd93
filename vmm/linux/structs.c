#include "vmm/linux/structs.h"

#include <ctype.h>
#include <inttypes.h>

#include "vmm/base/error.h"
#include "vmm/linux/btf.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/types.h"

#define MAX_NAME 128

static struct type core_struct(const struct kernel *kernel, const char *name)
{
	return (struct type){ kernel->types.core->btf,
			      types_lookup(kernel->types.core, name, BTF_KIND_STRUCT, 0) };
}

struct field field_find(const struct kernel *kernel, const char *name, const char *path)
{
	struct member member;

	if (!type_member(core_struct(kernel, name), path, &member))
		return (struct field){ 0 };
	return (struct field){ member.offset, member.size };
}

uint32_t struct_size(const struct kernel *kernel, const char *name)
{
	return type_size(core_struct(kernel, name));
}

void *kernel_copy(const struct kernel *kernel, gva_t address, size_t size)
{
	void *copy = allocate(1, size + 1);

	if (copy && kernel_read(kernel, address, copy, size)) {
		free(copy);
		return NULL;
	}
	return copy;
}

uint64_t kernel_number(const struct kernel *kernel, gva_t address, size_t size)
{
	uint64_t value = 0;

	return kernel_read(kernel, address, &value, MIN(size, sizeof(value))) ? 0 : value;
}

uint64_t field_read(const struct kernel *kernel, gva_t object, struct field field)
{
	return kernel_number(kernel, object + field.offset, field.size);
}

uint64_t member_read(const struct kernel *kernel, gva_t object, const char *name, const char *path)
{
	return field_read(kernel, object, field_find(kernel, name, path));
}

uint64_t member_number(const struct kernel *kernel, gva_t object, const struct member *member)
{
	uint64_t word = kernel_number(kernel, object + member->offset, member->size);

	if (!member->bit_size || member->bit_size >= 64)
		return word;
	return word >> member->bit_offset % 64 & ((1ULL << member->bit_size) - 1);
}

const char *kernel_read_name(struct kernel *kernel, gva_t address)
{
	char name[MAX_NAME];
	int length = kernel_read_string(kernel, 0, address, name, sizeof(name));

	for (int i = 0; i < length; i++)
		if (!isascii(name[i]) || (!isalnum(name[i]) && name[i] != '_' && name[i] != '-'))
			return NULL;
	return length > 0 ? name_pool_intern(&kernel->symbols.names, name) : NULL;
}

int list_walk(const struct kernel *kernel, gva_t head, size_t limit,
	      int (*each)(void *context, gva_t node), void *context)
{
	gva_t node = head;
	gva_t marked = head; /* Brent's method: a loop that misses the head soon meets this again */

	for (size_t count = 1; count <= limit + 1; count++) {
		if (kernel_read(kernel, node, &node, sizeof(node)))
			break;
		if (node == head)
			return 0;
		if (node == marked || !address_is_kernel(node))
			break;
		if (!(count & (count - 1)))
			marked = node;

		int result = each(context, node);

		if (result)
			return result;
	}
	return error_of(ERROR_BUSY,
			"the list at 0x%" PRIx64 " is changing, corrupt or longer than %zu entries",
			head, limit);
}
