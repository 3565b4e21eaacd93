/* Where the page tables have no page, this works out what a page fault would map. */
#include "vmm/linux/user_memory.h"

#include <inttypes.h>

#include "vmm/base/error.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/task_fields.h"
#include "vmm/linux/trees.h"
#include "vmm/linux/types.h"

#define STRING_CHUNK 256
#define VM_READ 1
#define QUEUED_LOCKED 1
#define QUEUED_PENDING 0x100

/* An access that the page tables cannot serve. */
struct fault {
	const struct kernel *kernel;
	gva_t task;
	gva_t mm;
	gva_t address;
	gpa_t empty_entry; /* its last-level entry, if that is all zeros; else 0 */
	gva_t area; /* its struct vm_area_struct */
};

/* One page and its struct page, from which all others follow. */
struct page_array {
	gva_t descriptor;
	gpa_t page;
	int64_t stride;
	int64_t page_size;
};

static uint64_t area_read(const struct fault *fault, const char *path)
{
	return member_read(fault->kernel, fault->area, "vm_area_struct", path);
}

/*
 * Each CPU places the array in its own way, but a virtually mapped stack lists its struct pages.
 * They form one array unless the kernel has SPARSEMEM without VMEMMAP.
 */
static bool page_array_find(const struct fault *fault, struct page_array *out)
{
	const struct kernel *kernel = fault->kernel;
	gva_t stack = member_read(kernel, fault->task, "task_struct", "stack_vm_area");
	gva_t pages = member_read(kernel, stack, "vm_struct", "pages");
	struct kernel_mapping first;

	if (!stack ||
	    !(core_symbol(kernel, "vmemmap_populate") || core_symbol(kernel, "mem_map")) ||
	    kernel_translate(kernel, member_read(kernel, stack, "vm_struct", "addr"), &first))
		return false;
	*out = (struct page_array){ kernel_number(kernel, pages, sizeof(gva_t)), first.address,
				    struct_size(kernel, "page"),
				    (int64_t)kernel_page_size(kernel) };
	return out->descriptor && out->stride;
}

static gpa_t page_of_descriptor(const struct page_array *array, gva_t descriptor)
{
	uint64_t pages = (int64_t)(descriptor - array->descriptor) / array->stride;

	return gpa_add(array->page, pages * array->page_size);
}

static gva_t descriptor_of_page(const struct page_array *array, gpa_t address)
{
	uint64_t distance = align_down(address.value, array->page_size) - array->page.value;
	uint64_t pages = (int64_t)distance / array->page_size;

	return array->descriptor + pages * array->stride;
}

/*
 * A free queued lock is 0, and a free ticket lock has equal halves, which a queued lock that is
 * taken has only with QUEUED_PENDING. A lock of another size has debugging fields.
 */
static bool is_unlocked(const struct kernel *kernel, gva_t object, struct field lock)
{
	uint16_t halves[2];

	return lock.size == sizeof(halves) &&
	       !kernel_read(kernel, object + lock.offset, halves, sizeof(halves)) &&
	       halves[0] == halves[1] && (halves[0] & ~QUEUED_LOCKED) != QUEUED_PENDING;
}

/*
 * Reclaim, copy-on-write and mprotect() clear an entry for a moment, under the lock of its table.
 * One that is empty before and after that lock is seen free has no private page.
 */
static bool entry_stays_empty(const struct fault *fault)
{
	const struct kernel *kernel = fault->kernel;
	struct field lock = field_find(kernel, "ptdesc", "ptl");
	struct page_array array;
	uint64_t entry;

	if (!lock.size)
		lock = field_find(kernel, "page", "ptl");
	return fault->empty_entry.value && page_array_find(fault, &array) &&
	       is_unlocked(kernel, descriptor_of_page(&array, fault->empty_entry), lock) &&
	       is_unlocked(kernel, fault->mm, field_find(kernel, "mm_struct", "page_table_lock")) &&
	       !machine_read(kernel->space.machine, fault->empty_entry, &entry, sizeof(entry)) &&
	       !entry;
}

/* anon_vma_prepare() precedes the first private page of an area. */
static bool may_have_private_page(const struct fault *fault)
{
	bool area_has_none = field_find(fault->kernel, "vm_area_struct", "anon_vma").size &&
			     !area_read(fault, "anon_vma");

	return !area_has_none && !entry_stays_empty(fault);
}

static bool folio_holds(const struct kernel *kernel, gva_t folio, gva_t mapping, uint64_t first)
{
	struct type flags;
	int64_t uptodate;

	return type_find(kernel, "enum pageflags", &flags) &&
	       enumerator_of(flags, "PG_uptodate", &uptodate) &&
	       member_read(kernel, folio, "folio", "flags") >> (uint64_t)uptodate % 64 & 1 &&
	       member_read(kernel, folio, "folio", "mapping") == mapping &&
	       member_read(kernel, folio, "folio", "index") == first;
}

/* A file system that has map_pages() maps its page cache as it is. */
static bool read_page_cache(const struct fault *fault, void *to, size_t size)
{
	const struct kernel *kernel = fault->kernel;
	uint64_t page_size = kernel_page_size(kernel);
	gva_t mapping = member_read(kernel, area_read(fault, "vm_file"), "file", "f_mapping");
	gva_t cache = mapping + field_find(kernel, "address_space", "i_pages").offset;
	uint64_t index = area_read(fault, "vm_pgoff") +
			 (fault->address - area_read(fault, "vm_start")) / page_size;
	gva_t folio = xarray_lookup(kernel, cache, index);
	uint64_t first = member_read(kernel, folio, "folio", "index");
	struct page_array array;

	if (!member_read(kernel, area_read(fault, "vm_ops"), "vm_operations_struct", "map_pages") ||
	    !folio_holds(kernel, folio, mapping, first) || first > index ||
	    xarray_lookup(kernel, cache, first) != folio || !page_array_find(fault, &array))
		return false;

	gpa_t address = gpa_add(page_of_descriptor(&array, folio),
				(index - first) * page_size + fault->address % page_size);

	/* We hold no reference, so the folio may have been reclaimed meanwhile. */
	return !machine_read(kernel->space.machine, address, to, size) &&
	       folio_holds(kernel, folio, mapping, first);
}

static int not_mapped(gva_t address)
{
	return error_set("user address 0x%" PRIx64 " is not mapped", address);
}

static int not_resident(gva_t address)
{
	return error_of(ERROR_BUSY, "the page at user address 0x%" PRIx64 " is not resident",
			address);
}

static int resolve_fault(struct fault *fault, void *to, size_t size)
{
	const struct kernel *kernel = fault->kernel;
	struct field areas = field_find(kernel, "mm_struct", "mm_mt");
	gva_t address = fault->address;

	if (!areas.size || !maple_lookup(kernel, fault->mm + areas.offset, address, &fault->area))
		return error_of(ERROR_UNSUPPORTED, "user address 0x%" PRIx64 " has no page",
				address);
	if (!fault->area)
		return not_mapped(address);
	/* We do not hold mmap_lock, so the area may have been changed, or freed and used again. */
	if (area_read(fault, "vm_mm") != fault->mm || address < area_read(fault, "vm_start") ||
	    address >= area_read(fault, "vm_end") || area_read(fault, "vm_userfaultfd_ctx") ||
	    may_have_private_page(fault))
		return not_resident(address);
	if (area_read(fault, "vm_ops") || area_read(fault, "vm_file"))
		return read_page_cache(fault, to, size) ? 0 : not_resident(address);
	if (!(area_read(fault, "vm_flags") & VM_READ))
		return not_mapped(address);
	memset(to, 0, size);
	return 0;
}

gva_t user_address_space(const struct kernel *kernel, gva_t task)
{
	return task ? field_read(kernel, task, kernel->task->mm) : 0;
}

static bool tables_of(const struct kernel *kernel, gva_t mm, struct page_tables *out)
{
	struct kernel_mapping root;

	if (!mm || kernel_translate(kernel, field_read(kernel, mm, kernel->task->pgd), &root))
		return false;
	*out = kernel->space.tables;
	out->root = root.address;
	out->user = true;
	return true;
}

int user_read_resident(const struct kernel *kernel, gva_t mm, gva_t address, void *to, size_t size)
{
	struct page_tables tables;
	struct page_mapping found;

	if (!tables_of(kernel, mm, &tables))
		return not_mapped(address);
	for (size_t done = 0, length; done < size; done += length) {
		gva_t at = kernel_untag(kernel, address + done);

		if (address_is_kernel(at) ||
		    !tables_walk(kernel->space.machine, &tables, at, &found))
			return not_mapped(at);
		length = MIN(size - done, found.size);
		if (machine_read(kernel->space.machine, found.address, (char *)to + done, length))
			return -1;
	}
	return 0;
}

struct noting_walk {
	struct machine *machine;
	struct user_place *place;
};

static bool read_and_note(void *context, gpa_t address, uint64_t *entry)
{
	struct noting_walk *walk = context;

	if (machine_read(walk->machine, address, entry, sizeof(*entry)))
		return false;
	walk->place->entry_at = address;
	walk->place->entry = *entry;
	return true;
}

bool user_place_find(const struct kernel *kernel, gva_t mm, gva_t address, struct user_place *out)
{
	struct noting_walk walk = { kernel->space.machine, out };
	struct page_tables tables;
	struct page_mapping found;

	if (!tables_of(kernel, mm, &tables) ||
	    !paging_walk(kernel_arch(kernel)->paging, &tables,
			 &(struct entry_reader){ read_and_note, &walk }, address, &found)) {
		*out = (struct user_place){ 0 };
		return false;
	}
	out->physical = found.address;
	return true;
}

bool user_place_holds(const struct kernel *kernel, const struct user_place *place)
{
	uint64_t entry;

	return place->entry_at.value &&
	       !machine_read(kernel->space.machine, place->entry_at, &entry, sizeof(entry)) &&
	       entry == place->entry;
}

/* Reads at most to the end of the page, and returns how many bytes that was. */
static int64_t read_page(const struct kernel *kernel, gva_t task, gva_t address, void *to,
			 size_t size)
{
	struct fault fault = { .kernel = kernel,
			       .task = task,
			       .mm = user_address_space(kernel, task),
			       .address = address };
	uint64_t page_size = kernel_page_size(kernel);
	struct page_tables tables;
	struct page_mapping found;

	if (!tables_of(kernel, fault.mm, &tables))
		return not_mapped(address);
	size = MIN(size, page_size - address % page_size);
	if (tables_walk(kernel->space.machine, &tables, address, &found))
		return machine_read(kernel->space.machine, found.address, to, size) ?:
										      (int64_t)size;
	/* Most misses are NULL pointers, which need no search. */
	if (address < page_size)
		return not_mapped(address);
	fault.empty_entry = found.address;
	return resolve_fault(&fault, to, size) ?: (int64_t)size;
}

int kernel_read_as(const struct kernel *kernel, gva_t task, gva_t address, void *to, size_t size)
{
	address = kernel_untag(kernel, address);
	if (address_is_kernel(address))
		return kernel_read(kernel, address, to, size);
	for (size_t done = 0; done < size;) {
		int64_t length =
			read_page(kernel, task, address + done, (char *)to + done, size - done);

		if (length < 0)
			return -1;
		done += length;
	}
	return 0;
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
