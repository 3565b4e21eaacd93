/* What the files of vmm/linux share among themselves. Nothing else includes this. */
#pragma once

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "arch/code.h"
#include "arch/convention.h"
#include "arch/paging.h"
#include "vmm/base/error.h"
#include "vmm/base/lock.h"
#include "vmm/linux/modules.h"
#include "vmm/linux/names.h"
#include "vmm/linux/sites.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/tasks.h"

#define MIB (1ULL << 20)
#define IMAGE_MAX_SIZE (512 * MIB)
#define SYMBOL_MAX_NAME 512

struct range {
	gva_t start;
	uint64_t size;
};

static inline bool range_has(struct range range, gva_t address)
{
	return address - range.start < range.size;
}

/* A number of up to 8 bytes in a copy of guest memory. All three CPUs are little-endian. */
static inline uint64_t number_at(const void *bytes, size_t size)
{
	uint64_t value = 0;

	memcpy(&value, bytes, MIN(size, sizeof(value)));
	return value;
}

struct symbol_entry {
	gva_t address;
	const char *name;
	char type;
};

struct symbol_table {
	VECTOR(struct symbol_entry) list; /* sorted by address */
	struct name_index index;
	char *names; /* NULL if they are in the kernel's pool */
};

/* One BTF object: the core's, or a module's on top of it. */
struct types {
	struct btf *btf;
	uint32_t first_id;
	struct name_index index; /* items are ids less `first_id` */
	struct prototype **prototypes; /* likewise; made on demand */
	uint64_t digest; /* of a module's raw BTF */
};

/* A scalar member of a guest struct. Its size is 0 if the kernel has no such member. */
struct field {
	uint32_t offset;
	uint32_t size;
};

static inline bool field_fits(struct field field, uint64_t struct_bytes)
{
	return field.size && (uint64_t)field.offset + field.size <= struct_bytes;
}

/* From a copy of a struct that the field fits. */
static inline uint64_t field_get(const void *copy, struct field field)
{
	return number_at((const char *)copy + field.offset, field.size);
}

/* For qsort(). */
static inline int order_of(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

#define MODULE_MAX_REGIONS 12
#define MODULES_MAX_SYMBOLS (2U << 20)

/* What is known of a module besides its `struct module`. */
struct module_detail {
	struct symbol_table symbols;
	struct types *types; /* NULL without BTF */
	struct range regions[MODULE_MAX_REGIONS];
	gva_t symbols_source; /* its struct mod_kallsyms when the symbols were read */
	uint64_t identity; /* tells it from another module at the same address */
	bool types_sought;
};

struct module_region {
	struct range range;
	size_t module;
};

struct module_list {
	VECTOR(struct module) list;
	VECTOR(struct module_detail) details; /* in the same order */
	VECTOR(struct module_region) regions; /* sorted */
};

/* Tells this boot from another one of the same kernel at the same addresses. */
struct boot_identity {
	gva_t task;
	uint64_t start_time;
	uint64_t canary;
};

#define TASK_MAX_SPAN (32U << 10)

struct task_fields {
	struct field tid, pid, comm, stack, flags, state, exit_state, on_cpu, cpu, parent, cred;
	struct field uid, mm, pgd, tasks, signal, thread_head, thread_node, start_time, canary;
	struct field kthread, voluntary_switches, forced_switches;
	uint64_t span; /* of the start of a task_struct, which has all that `struct task` tells */
};

/* In struct pt_regs. */
struct saved_fields {
	struct field pc, sp, fp, link, status, record;
};

struct orc_table {
	gva_t addresses;
	gva_t rules;
	uint64_t count;
	int32_t *copy; /* of the addresses, or NULL */
};

struct orc {
	struct orc_table core;
	struct field module_addresses, module_rules, module_count;
	const uint8_t *bases;
	uint16_t kind_mask, signal_mask, end_mask;
	unsigned int call_number;
};

struct kernel {
	struct machine *machine;
	struct lock *lock; /* NULL without other threads */
	struct page_tables tables;
	bool settled; /* `tables` are the final ones */
	struct boot_identity identity;
	struct vcpu_registers *first_registers; /* of each vCPU when the kernel was found */
	char release[65];

	/* The image is contiguous in physical memory too, `image_offset` below its addresses. */
	uint64_t image_offset;
	struct range image;
	struct range text;
	struct range init_text;

	struct symbol_table symbols;
	bool lists_data; /* CONFIG_KALLSYMS_ALL */
	struct symbol_table unlisted; /* without it: exported and recovered variables, unsorted */
	struct name_pool names;

	struct types *types;
	char *types_file; /* NULL if they are the guest's own */
	bool types_file_has_build_id; /* and so is surely of this build */
	bool types_are_foreign; /* from a file, and numbered otherwise than the modules' expect */
	VECTOR(struct types *) module_types; /* of every module seen so far */
	uint64_t module_types_bytes;
	struct prototype *unknown_prototype;

	gva_t init_task;
	uint64_t stack_size; /* 0 if unknown */
	struct task_fields task;
	struct module_list modules;
	struct generated *generated; /* has a lock of its own */
	VECTOR(struct tracepoint) tracepoints;
	VECTOR(struct prototype *) probe_prototypes;

	struct saved_fields saved;
	struct range exception_code; /* RISC-V: where the handlers of exceptions return to */
	struct range exception_path; /* RISC-V: that, and the way back out */
	struct orc orc;
	VECTOR(gva_t) hidden_returns;

	struct printk_ring *log; /* its layout, in a kernel that has no types to find it by */
};

/* kernel.c: these enclose each change of what a function that takes a const kernel reads. */

void kernel_change_begin(struct kernel *kernel);
void kernel_change_end(struct kernel *kernel);

/* memory.c */

bool tables_walk(struct machine *machine, const struct page_tables *tables, gva_t address,
		 struct page_mapping *out);
/* Do these tables map `address` to where the image has it? */
bool tables_map_image(const struct kernel *kernel, const struct page_tables *tables, gva_t address);
/* The kernel's own tables as its variables name them now. */
int tables_of_kernel(const struct kernel *kernel, struct page_tables *out);

/* Reads the image where it was loaded, whatever the page tables say. */
int image_read(const struct kernel *kernel, gva_t address, void *to, size_t size);
/* The first address in `range` of the image with these bytes, or 0. */
gva_t image_search(const struct kernel *kernel, struct range range, const void *bytes, size_t size);
/* A malloc'ed copy of guest memory, with a NUL behind it. */
void *kernel_copy(const struct kernel *kernel, gva_t address, size_t size);

/* These give 0 for what is missing or cannot be read. */
uint64_t kernel_number(const struct kernel *kernel, gva_t address, size_t size);
uint64_t field_read(const struct kernel *kernel, gva_t object, struct field field);

/*
 * Calls `each` for the nodes of a list_head, and stops with the first result that is not 0. Fails
 * with ERROR_BUSY if the list does not close within `limit` nodes.
 */
int list_walk(const struct kernel *kernel, gva_t head, size_t limit,
	      int (*each)(void *context, gva_t node), void *context);

/* locate.c: finds the image and its symbols from the registers of all vCPUs. */
int locate_kernel(struct kernel *kernel, const struct vcpu_registers *registers, size_t count);

/* kallsyms.c */

/* Every token table holds these bytes: the ten digits, each a token of its own. */
extern const char kallsyms_digits[20];
/*
 * Decodes the tables around the digits at `digits`. Fails with ERROR_NOT_FOUND if they are not in a
 * token table, and with ERROR_UNSUPPORTED if the rest is not understood.
 */
int kallsyms_read(const struct kernel *kernel, gva_t digits, struct symbol_table *out);

/* symbols.c */

int symbol_table_index(struct symbol_table *table);
void symbol_table_free(struct symbol_table *table);
const struct symbol_entry *symbol_table_find(const struct symbol_table *table, const char *name);
/* The module whose memory holds `address`, or NULL. */
const struct module_region *module_region_at(const struct kernel *kernel, gva_t address);
/* Of the core kernel alone, so that no module's static variable can stand in. 0 if missing. */
gva_t core_symbol(const struct kernel *kernel, const char *name);
/* Makes a symbol known that kallsyms leaves out. Index `unlisted` again afterwards. */
int symbol_add_unlisted(struct kernel *kernel, const char *name, gva_t address);

/* exports.c and recover.c: for kernels that list no data symbols. */

int exports_read(struct kernel *kernel);
int variables_recover(struct kernel *kernel);
/* What the code of a core function refers to. Empty if there is no such function. */
void function_scan(const struct kernel *kernel, const char *name, struct code_facts *out);

/* btf.c */

int types_load_core(struct kernel *kernel, const char *path);
/* Parses raw BTF, split from `base` unless that is NULL. May change `raw`. */
struct types *types_parse(void *raw, size_t size, const struct types *base);
void types_free(struct types *types);

/* btf_check.c: of the core's types, if they come from a file. `own` are the guest's, or NULL. */

/* Against what can be seen of a kernel at any time. */
int types_check_image(struct kernel *kernel, const struct types *own);
/* Against what the kernel has set up by the time that it is settled. */
int types_check_running(struct kernel *kernel);

/* btf_sizes.c: the sizes of structs, against those of the guest's objects. */

int sizes_check_variables(const struct kernel *kernel);
int sizes_check_slabs(const struct kernel *kernel);

/* btf_compare.c: fails if something that both describe differs. They may be numbered otherwise. */
int types_compare(const struct types *given, const struct types *own);

/* types.c */

/* The id of the `index`th type of that kind and name among `types`' own, or 0. */
uint32_t types_lookup(const struct types *types, const char *name, unsigned int kind, size_t index);
/* Takes a type of NULL `btf` as void. */
const struct btf_type *type_record(struct type type);
const char *type_string(struct type type, uint32_t offset);
bool enumerator_of(struct type type, const char *name, int64_t *value);
struct field field_find(const struct kernel *kernel, const char *name, const char *path);
/* field_read() of field_find(). */
uint64_t member_read(const struct kernel *kernel, gva_t object, const char *name, const char *path);
/* 0 if the core has no such struct. */
uint32_t struct_size(const struct kernel *kernel, const char *name);

/* prototype.c */

/* A new prototype from a BTF one, less its first `hidden` parameters, which still take words. */
struct prototype *prototype_build(const struct kernel *kernel, struct type type, size_t hidden);
const struct prototype *prototype_unknown(struct kernel *kernel);

/* context.c */

int task_fields_find(struct kernel *kernel);
uint64_t task_stack_size(const struct kernel *kernel);
/* A per-CPU variable's distance from a CPU's base, or that of `hot_name` in x86's pcpu_hot. */
bool per_cpu_find(const struct kernel *kernel, const char *name, const char *hot_name,
		  uint64_t *out);

/* task_names.c: replaces the `comm` in `name` with what /proc shows, given the task's flags. */
void kernel_thread_name(const struct kernel *kernel, gva_t task, uint64_t flags,
			char name[TASK_NAME_SIZE]);

/* modules.c */

void module_list_free(struct module_list *modules);

/* module_contents.c */

/* Fills `detail->symbols` with at most `budget` symbols. */
int module_symbols_read(struct kernel *kernel, struct module_detail *detail, size_t budget);
/* Looks for the BTF of the modules that have none yet. One whose BTF is bad does without. */
void module_types_attach(struct kernel *kernel, struct module_list *modules);

/* generated.c */

struct generated *generated_create(void);
void generated_destroy(struct generated *generated);

/* tracepoints.c */

size_t tracepoint_entry_size(const struct kernel *kernel);
/* The struct tracepoint that an entry of the kernel's table of them points to. */
gva_t tracepoint_of_entry(const struct kernel *kernel, gva_t entry);

/* unwind.c */

void unwind_prepare(struct kernel *kernel);
