#include "vmm/linux/btf.h"

#include <bpf/libbpf.h>
#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/numbers.h"

#define BTF_MAX_SIZE (64 * MIB)
#define BTF_MAX_NAME 4096

void types_free(struct types *types)
{
	if (!types)
		return;
	for (size_t i = 0; types->prototypes && i < btf__type_cnt(types->btf) - types->first_id;
	     i++)
		free(types->prototypes[i]);
	free((void *)types->prototypes);
	hash_index_free(&types->index);
	map_free(&types->sought_enumerators);
	map_free(&types->sought_parameters);
	btf__free(types->btf);
	free(types);
}

static bool reference_is_valid(const struct btf *btf, uint32_t name, uint32_t id)
{
	const char *text = btf__name_by_offset(btf, name);

	return text && id < btf__type_cnt(btf) && strnlen(text, BTF_MAX_NAME) < BTF_MAX_NAME;
}

static bool item_is_valid(const struct btf *btf, const struct btf_type *record, size_t i)
{
	switch (btf_kind(record)) {
	case BTF_KIND_STRUCT:
	case BTF_KIND_UNION:
		return reference_is_valid(btf, btf_members(record)[i].name_off,
					  btf_members(record)[i].type);
	case BTF_KIND_FUNC_PROTO:
		return reference_is_valid(btf, btf_params(record)[i].name_off,
					  btf_params(record)[i].type);
	case BTF_KIND_ENUM:
		return reference_is_valid(btf, btf_enum(record)[i].name_off, 0);
	case BTF_KIND_ENUM64:
		return reference_is_valid(btf, btf_enum64(record)[i].name_off, 0);
	default:
		return true;
	}
}

/* libbpf before 1.3 checks the sizes of records, but not what they refer to. */
static bool record_is_valid(const struct btf *btf, const struct btf_type *record)
{
	bool refers = btf_is_ptr(record) || btf_is_mod(record) || btf_is_typedef(record) ||
		      btf_is_func(record) || btf_is_func_proto(record) || btf_is_var(record);
	uint32_t id = btf_is_array(record) ? btf_array(record)->type : refers ? record->type : 0;

	for (size_t i = 0; i < btf_vlen(record); i++) {
		if (!item_is_valid(btf, record, i))
			return false;
	}
	return reference_is_valid(btf, record->name_off, id);
}

static int types_index(struct types *types)
{
	uint32_t end = btf__type_cnt(types->btf);

	if (hash_index_reset(&types->index, end - types->first_id))
		return -1;
	for (uint32_t id = end; id-- > types->first_id;) {
		const struct btf_type *record = btf__type_by_id(types->btf, id);

		if (!record_is_valid(types->btf, record))
			return error_set("BTF type %u refers to a type or name that is not there",
					 id);
		if (record->name_off)
			hash_index_add(&types->index,
				       name_hash(btf__name_by_offset(types->btf, record->name_off)),
				       id - types->first_id);
	}
	return 0;
}

/* Takes over `btf`, which is NULL with errno set if libbpf refused it. */
static struct types *types_adopt(struct btf *btf, const struct types *base)
{
	if (!btf) {
		error_errno("libbpf %s cannot parse it", libbpf_version_string());
		return NULL;
	}

	struct types *types = allocate(1, sizeof(*types));

	if (!types) {
		btf__free(btf);
		return NULL;
	}
	btf__set_pointer_size(btf, sizeof(gva_t));
	types->btf = btf;
	types->first_id = base ? btf__type_cnt(base->btf) : 1;
	if (types_index(types)) {
		types_free(types);
		return NULL;
	}
	return types;
}

/* libbpf before 1.4 reads split BTF only from a file. */
static struct btf *parse_split(const void *raw, size_t size, struct btf *base)
{
	int fd = memfd_create("btf", MFD_CLOEXEC);
	struct btf *btf = NULL;
	char path[32];

	if (fd < 0)
		return NULL;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	if (write(fd, raw, size) == (ssize_t)size)
		btf = btf__parse_raw_split(path, base);

	int cause = errno;

	close(fd);
	errno = cause;
	return btf;
}

uint64_t types_raw_size(const struct btf_header *header)
{
	uint64_t types_end = (uint64_t)header->type_off + header->type_len;
	uint64_t total = (uint64_t)header->hdr_len + header->str_off + header->str_len;

	return header->magic == BTF_MAGIC && header->version == BTF_VERSION &&
			       header->hdr_len >= sizeof(*header) && header->hdr_len % 4 == 0 &&
			       header->type_off % 4 == 0 && header->type_len % 4 == 0 &&
			       types_end <= header->str_off && total <= BTF_MAX_SIZE ?
		       total :
		       0;
}

struct types *types_parse(void *raw, size_t size, const struct types *base)
{
	struct btf_header header = { 0 };

	libbpf_set_print(NULL);
	memcpy(&header, raw, MIN(size, sizeof(header)));
	if (!types_raw_size(&header) || types_raw_size(&header) > size) {
		error_set("its header is damaged");
		return NULL;
	}
	/* Later fields describe sections that we do without, and make some libbpfs refuse. */
	memset((char *)raw + sizeof(header), 0, header.hdr_len - sizeof(header));
	size = types_raw_size(&header);
	return types_adopt(base ? parse_split(raw, size, base->btf) : btf__new(raw, size), base);
}

struct types *types_parse_file(const char *path)
{
	libbpf_set_print(NULL);
	return types_adopt(btf__parse(path, NULL), NULL);
}

struct types *types_create_empty(void)
{
	return types_adopt(btf__new_empty(), NULL);
}

uint32_t types_lookup(const struct types *types, const char *name, unsigned int kind, size_t index)
{
	hash_index_for_each(item, &types->index, name_hash(name)) {
		struct type type = { types->btf, types->first_id + item };
		const struct btf_type *record = type_record(type);

		if (btf_kind(record) == kind &&
		    !strcmp(type_string(type, record->name_off), name) && !index--)
			return type.id;
	}
	return 0;
}
