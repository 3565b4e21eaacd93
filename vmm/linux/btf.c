/* Loads BTF, from the guest or from a file, and checks it so that its users need not. */
#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "vmm/linux/internal.h"

#define BTF_MAX_SIZE (64 * MIB)
#define BTF_MAX_NAME 4096
#define MAX_FALSE_HEADERS 16

void types_free(struct types *types)
{
	if (!types)
		return;
	for (size_t i = 0; types->prototypes && i < btf__type_cnt(types->btf) - types->first_id;
	     i++)
		free(types->prototypes[i]);
	free((void *)types->prototypes);
	name_index_free(&types->index);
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

	if (name_index_init(&types->index, end - types->first_id))
		return -1;
	for (uint32_t id = end; id-- > types->first_id;) {
		const struct btf_type *record = btf__type_by_id(types->btf, id);

		if (!record_is_valid(types->btf, record))
			return error_set("BTF type %u refers to a type or name that is not there",
					 id);
		if (record->name_off)
			name_index_add(&types->index,
				       btf__name_by_offset(types->btf, record->name_off),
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

/* The size of the BTF that starts with this header, or 0 if it is none. */
static uint64_t header_total(const struct btf_header *header)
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
	if (!header_total(&header) || header_total(&header) > size) {
		error_set("its header is damaged");
		return NULL;
	}
	/* Later fields describe sections that we do without, and make some libbpfs refuse. */
	memset((char *)raw + sizeof(header), 0, header.hdr_len - sizeof(header));
	size = header_total(&header);
	return types_adopt(base ? parse_split(raw, size, base->btf) : btf__new(raw, size), base);
}

static uint64_t image_btf_size(const struct kernel *kernel, gva_t address)
{
	struct btf_header header;

	return image_read(kernel, address, &header, sizeof(header)) || !header.type_len ?
		       0 :
		       header_total(&header);
}

static gva_t image_btf_find(const struct kernel *kernel)
{
	static const uint8_t magic[] = { BTF_MAGIC & 0xff, BTF_MAGIC >> 8, BTF_VERSION, 0 };
	gva_t end = kernel->image.start + kernel->image.size;
	gva_t at = core_symbol(kernel, "__start_BTF");

	if (at || kernel->lists_data)
		return at;
	at = kernel->text.start + kernel->text.size;
	for (size_t i = 0; i < MAX_FALSE_HEADERS && range_has(kernel->image, at); i++) {
		at = image_search(kernel, (struct range){ at, end - at }, magic, sizeof(magic));
		if (!at || image_btf_size(kernel, at) > MIB / 4)
			return at;
		at++;
	}
	return 0;
}

static struct types *image_types_read(const struct kernel *kernel)
{
	gva_t address = image_btf_find(kernel);
	uint64_t size = address ? image_btf_size(kernel, address) : 0;

	if (!size) {
		error_of(
			ERROR_UNSUPPORTED,
			"the guest kernel carries no BTF: build it with CONFIG_DEBUG_INFO_BTF=y, or give its types with --btf FILE");
		return NULL;
	}

	AUTO_FREE void *raw = allocate(1, size);

	if (!raw || image_read(kernel, address, raw, size))
		return NULL;

	struct types *types = types_parse(raw, size, NULL);

	if (!types)
		error_of(ERROR_UNSUPPORTED,
			 "cannot use the guest kernel's BTF: %s; give its types with --btf FILE",
			 error_text());
	return types;
}

static int load_from_file(struct kernel *kernel, const char *path)
{
	if (access(path, R_OK))
		return error_errno("cannot read --btf %s", path);
	libbpf_set_print(NULL);
	kernel->types = types_adopt(btf__parse(path, NULL), NULL);
	if (!kernel->types)
		return error_set(
			"--btf %s is neither raw BTF nor an ELF file with a .BTF section; `pahole -J vmlinux` adds one",
			path);

	kernel->types_file = duplicate(path);
	if (!kernel->types_file)
		return -1;

	struct types *own = image_types_read(kernel);
	int result = types_check_image(kernel, own);
	uint32_t size = 0;

	types_free(own);
	if (result)
		return -1;
	btf__raw_data(kernel->types->btf, &size);
	kernel->types_are_foreign = size != image_btf_size(kernel, image_btf_find(kernel));
	return 0;
}

int types_load_core(struct kernel *kernel, const char *path)
{
	if (path)
		return load_from_file(kernel, path);
	kernel->types = image_types_read(kernel);
	return kernel->types ? 0 : -1;
}
