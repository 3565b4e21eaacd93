/* Reading guest memory by its virtual addresses. */
#include "vmm/linux/internal.h"
#include "vmm/linux/user_memory.h"

#define SEARCH_CHUNK (256U << 10)
#define STRING_CHUNK 256

static bool read_entry(void *machine, gpa_t address, uint64_t *entry)
{
	return !machine_read(machine, address, entry, sizeof(*entry));
}

bool tables_walk(struct machine *machine, const struct page_tables *tables, gva_t address,
		 struct page_mapping *out)
{
	const struct entry_reader reader = { read_entry, machine };

	return paging_walk(machine->arch->paging, tables, &reader, address, out);
}

static gpa_t image_physical(const struct kernel *kernel, gva_t address)
{
	return GPA(address - kernel->image_offset);
}

bool tables_map_image(const struct kernel *kernel, const struct page_tables *tables, gva_t address)
{
	struct page_mapping mapping;

	return tables_walk(kernel->machine, tables, address, &mapping) &&
	       mapping.address.value == image_physical(kernel, address).value;
}

int image_read(const struct kernel *kernel, gva_t address, void *to, size_t size)
{
	return machine_read(kernel->machine, image_physical(kernel, address), to, size);
}

gva_t image_search(const struct kernel *kernel, struct range range, const void *bytes, size_t size)
{
	AUTO_FREE char *copy = NULL;

	while (range.size >= size) {
		size_t length = MIN(range.size, SEARCH_CHUNK);
		const char *chunk =
			machine_map(kernel->machine, image_physical(kernel, range.start), length);

		if (!chunk) {
			copy = copy ? copy : allocate(1, SEARCH_CHUNK);
			if (!copy || image_read(kernel, range.start, copy, length))
				return 0;
			chunk = copy;
		}

		const char *found = memmem(chunk, length, bytes, size);

		if (found)
			return range.start + (found - chunk);
		range.start += length - size + 1;
		range.size -= length - size + 1;
	}
	return 0;
}

int tables_of_kernel(const struct kernel *kernel, struct page_tables *out)
{
	gva_t root = core_symbol(kernel, "init_top_pgt");
	gva_t init_mm = core_symbol(kernel, "init_mm");

	if (!root)
		root = core_symbol(kernel, "swapper_pg_dir");
	if (!root && init_mm && image_read(kernel, init_mm + kernel->task.pgd.offset, &root, 8))
		return -1;
	if (!range_has(kernel->image, root))
		return error_of(
			ERROR_UNSUPPORTED,
			"cannot find the kernel's page tables: build it with CONFIG_KALLSYMS_ALL=y");
	*out = kernel->tables;
	/* An arm64 kernel built for more address bits than its CPU has starts inside the page. */
	out->root = gpa_add(image_physical(kernel, root),
			    kernel->tables.root.value % kernel_page_size(kernel));
	return 0;
}

static int not_mapped(gva_t address)
{
	return error_set("guest address 0x%" PRIx64 " is not mapped", address);
}

/* While the kernel replaces its first tables, only the place of its image is certain. */
static bool walk_early(const struct kernel *kernel, gva_t address, struct page_mapping *out)
{
	uint64_t page = kernel_page_size(kernel);
	struct page_tables tables;

	if (!range_has(kernel->image, address))
		return !tables_of_kernel(kernel, &tables) &&
		       tables_walk(kernel->machine, &tables, address, out);
	if (tables_map_image(kernel, &kernel->tables, address))
		return tables_walk(kernel->machine, &kernel->tables, address, out);

	bool code = range_has(kernel->text, address) || range_has(kernel->init_text, address);

	*out = (struct page_mapping){
		.address = image_physical(kernel, address),
		.size = page - address % page,
		.executable = code,
		.writable = !code,
	};
	return true;
}

int kernel_translate(const struct kernel *kernel, gva_t address, struct kernel_mapping *out)
{
	struct page_mapping found;

	if (!address_is_kernel(address) ||
	    !(kernel->settled ? tables_walk(kernel->machine, &kernel->tables, address, &found) :
				walk_early(kernel, address, &found)))
		return not_mapped(address);
	*out = (struct kernel_mapping){ found.address, found.size, found.executable,
					found.writable };
	return 0;
}

/* Returns how many bytes it has read, all from one page or block. */
static int64_t read_piece(const struct kernel *kernel, gva_t task, gva_t address, void *to,
			  size_t size)
{
	struct kernel_mapping mapping;

	/* Only the top byte is ignored in a data address: other stray bits make it a bad one. */
	if (kernel_arch(kernel)->paging->split)
		address = bits_signed(address, 55, 0);
	if (!address_is_kernel(address))
		return user_read_page(kernel, task, address, to, size);
	if (kernel_translate(kernel, address, &mapping))
		return -1;
	size = MIN(size, mapping.size);
	return machine_read(kernel->machine, mapping.address, to, size) ?: (int64_t)size;
}

int kernel_read_as(const struct kernel *kernel, gva_t task, gva_t address, void *to, size_t size)
{
	for (size_t done = 0; done < size;) {
		int64_t length =
			read_piece(kernel, task, address + done, (char *)to + done, size - done);

		if (length < 0)
			return -1;
		done += length;
	}
	return 0;
}

int kernel_read(const struct kernel *kernel, gva_t address, void *to, size_t size)
{
	return kernel_read_as(kernel, 0, address, to, size);
}

int kernel_read_string(const struct kernel *kernel, gva_t task, gva_t address, char *to,
		       size_t size)
{
	size_t done = 0;

	if (!size)
		return 0;
	while (done < size - 1) {
		/* Aligned pieces never reach into a page that the string does not. */
		size_t length =
			MIN(size - 1 - done, STRING_CHUNK - (address + done) % STRING_CHUNK);

		if (kernel_read_as(kernel, task, address + done, to + done, length)) {
			to[done] = '\0';
			return -1;
		}

		size_t used = strnlen(to + done, length);

		done += used;
		if (used < length)
			break;
	}
	to[done] = '\0';
	return (int)done;
}

gva_t kernel_strip_pointer(const struct kernel *kernel, gva_t address)
{
	return paging_strip(kernel_arch(kernel)->paging, &kernel->tables, address);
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
