/* The callsites, from the records that ftrace keeps of them. */
#include "vmm/linux/sites.h"

#include "arch/convention.h"
#include "vmm/base/error.h"
#include "vmm/linux/modules.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/symbols.h"

#define MAX_SITES (2U << 20)
#define MAX_GROUPS 65536
#define MAX_RECORD_SIZE 64
#define RECORDS_PER_READ 256

#define RECORD_ENABLED (1ULL << 31) /* FTRACE_FL_ENABLED */
/* FTRACE_FL_DISABLED: a module's until ftrace_module_enable(), and an invalid site's for good. */
#define RECORD_DISABLED (1ULL << 25)
/* The count of users has 19 bits or more, and never gets that far. */
#define RECORD_USERS ((1ULL << 19) - 1)
#define MUTEX_FLAGS 7ULL /* in the low bits of a mutex's owner */

struct record_layout {
	struct field next, records, count, ip, flags;
	uint32_t size;
};

static int no_ftrace(void)
{
	return error_of(
		ERROR_UNSUPPORTED,
		"the guest kernel has no ftrace callsites: build it with CONFIG_FUNCTION_TRACER=y and CONFIG_DYNAMIC_FTRACE=y");
}

static int record_layout_find(const struct kernel *kernel, struct record_layout *out)
{
	*out = (struct record_layout){
		.next = field_find(kernel, "ftrace_page", "next"),
		.records = field_find(kernel, "ftrace_page", "records"),
		.count = field_find(kernel, "ftrace_page", "index"),
		.ip = field_find(kernel, "dyn_ftrace", "ip"),
		.flags = field_find(kernel, "dyn_ftrace", "flags"),
		.size = struct_size(kernel, "dyn_ftrace"),
	};
	if (!out->next.size || !out->records.size || !out->count.size ||
	    out->size > MAX_RECORD_SIZE || !field_fits(out->ip, out->size) ||
	    !field_fits(out->flags, out->size))
		return error_of(ERROR_UNSUPPORTED,
				"the guest's ftrace records are in no known form");
	return 0;
}

/* A weak function that was overridden has no symbol, and seems to be part of the one before. */
static bool is_site_of(const struct kernel *kernel, gva_t ip, gva_t function)
{
	const struct arch_convention *convention = kernel_arch(kernel)->convention;
	uint64_t offset = ip - function;

	if (offset == 0 || offset == convention->site_offset)
		return true;
	return convention->landing_pad && offset == convention->site_offset + 4 &&
	       kernel_number(kernel, function, 4) == convention->landing_pad;
}

static int site_add(const struct kernel *kernel, gva_t ip, uint64_t flags, struct ftrace_sites *out)
{
	struct symbol symbol;

	if ((flags & RECORD_DISABLED) || !symbol_at(kernel, ip, &symbol) ||
	    !is_site_of(kernel, ip, symbol.address))
		return 0;

	struct ftrace_site site = {
		.ip = ip,
		.function = symbol.address,
		.name = symbol.name,
		.module = symbol.module,
		.in_use = flags & (RECORD_ENABLED | RECORD_USERS),
		.init = !range_has(kernel->space.text, ip),
	};

	if (symbol.module) {
		const struct module *module = module_at(kernel, ip);

		site.init = ip - module->text >= module->text_size;
	}
	return vector_push(&out->list, site);
}

static int group_read(const struct kernel *kernel, const struct record_layout *layout,
		      gva_t records, size_t count, struct ftrace_sites *out)
{
	uint8_t bytes[RECORDS_PER_READ * MAX_RECORD_SIZE];

	for (size_t i = 0; i < count; i++) {
		const uint8_t *record = bytes + i % RECORDS_PER_READ * layout->size;

		if (record == bytes && kernel_read(kernel, records + i * layout->size, bytes,
						   MIN(count - i, RECORDS_PER_READ) * layout->size))
			return error_context("cannot read the guest's ftrace records");
		if (site_add(kernel, field_get(record, layout->ip),
			     field_get(record, layout->flags), out))
			return -1;
	}
	return 0;
}

static int site_compare(const void *a, const void *b)
{
	return order_of(((const struct ftrace_site *)a)->ip, ((const struct ftrace_site *)b)->ip);
}

/* Also leaves one site per function, whatever the records say. */
static void sites_sort(struct ftrace_sites *sites)
{
	struct ftrace_site *items = sites->list.items;
	size_t kept = 0;

	for (size_t i = 1; i < sites->list.count; i++) {
		if (items[i].ip < items[i - 1].ip) {
			qsort(items, sites->list.count, sizeof(*items), site_compare);
			break;
		}
	}
	for (size_t i = 0; i < sites->list.count; i++) {
		if (!kept || items[kept - 1].function != items[i].function)
			items[kept++] = items[i];
	}
	sites->list.count = kept;
}

int sites_read(const struct kernel *kernel, struct ftrace_sites *out)
{
	gva_t link = core_symbol(kernel, "ftrace_pages_start");
	struct record_layout layout;
	uint64_t records = 0;
	gva_t group;

	out->list.count = 0;
	if (!link)
		return no_ftrace();
	if (record_layout_find(kernel, &layout) || kernel_read(kernel, link, &group, sizeof(group)))
		return -1;
	if (!group)
		return error_of(ERROR_BUSY,
				"the guest's ftrace has not recorded its callsites yet");
	for (size_t groups = 0; group; groups++) {
		uint64_t count = field_read(kernel, group, layout.count);

		if (groups == MAX_GROUPS || count > MAX_SITES - records)
			return error_set("the guest's ftrace records are corrupt, or more than %u",
					 MAX_SITES);
		records += count;
		if (group_read(kernel, &layout, field_read(kernel, group, layout.records), count,
			       out))
			return -1;

		gva_t next;

		if (kernel_read(kernel, group + layout.next.offset, &next, sizeof(next)))
			return error_context("cannot read the guest's ftrace records");
		/* ftrace_release_mod() unlinks a module's group and frees it: `next` may be junk.
		 */
		if (kernel_number(kernel, link, sizeof(group)) != group)
			return error_of(ERROR_BUSY, "the guest's ftrace records are changing");
		link = group + layout.next.offset;
		group = next;
	}
	sites_sort(out);
	return 0;
}

int sites_locked(const struct kernel *kernel)
{
	gva_t lock = core_symbol(kernel, "ftrace_lock");
	struct member owner;
	gva_t task;

	if (!lock)
		return no_ftrace();
	if (struct_member(kernel, "mutex", "rtmutex.owner", &owner) &&
	    struct_member(kernel, "mutex", "owner", &owner))
		return -1;
	if (kernel_read(kernel, lock + owner.offset, &task, sizeof(task)))
		return -1;
	return (task & ~MUTEX_FLAGS) != 0;
}
