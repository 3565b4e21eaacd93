#include "vmm/linux/recover.h"

#include "vmm/linux/function_scan.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/task_fields.h"
#include "vmm/linux/tracepoints.h"

struct recipe {
	const char *variable;
	const char *function;
	enum code_use use;
	const char *callee; /* for CODE_ARGUMENT */
	/* The variable's address if `candidate` leads to it, else 0. NULL takes the first. */
	gva_t (*check)(const struct kernel *kernel, gva_t candidate);
	bool last; /* take the last candidate and not the first */
};

static gva_t pointer_at(const struct kernel *kernel, gva_t address)
{
	return kernel_number(kernel, address, sizeof(gva_t));
}

static gva_t check_list(const struct kernel *kernel, gva_t head)
{
	return pointer_at(kernel, pointer_at(kernel, head) + 8) == head ||
			       pointer_at(kernel, pointer_at(kernel, head + 8)) == head ?
		       head :
		       0;
}

/* The function takes the lock that is inside init_mm. */
static gva_t check_init_mm(const struct kernel *kernel, gva_t lock)
{
	gva_t mm = lock - field_find(kernel, "mm_struct", "page_table_lock").offset;
	gva_t root = field_read(kernel, mm, kernel->task->pgd);
	gva_t code = field_read(kernel, mm, field_find(kernel, "mm_struct", "end_code"));

	return range_has(kernel->space.image, root) && root % kernel_page_size(kernel) == 0 &&
			       (!code ||
				code == kernel->space.text.start + kernel->space.text.size) ?
		       mm :
		       0;
}

static gva_t check_log(const struct kernel *kernel, gva_t variable)
{
	gva_t ring = pointer_at(kernel, variable);
	uint64_t bits = field_read(
		kernel, ring, field_find(kernel, "printk_ringbuffer", "text_data_ring.size_bits"));
	gva_t data = field_read(kernel, ring,
				field_find(kernel, "printk_ringbuffer", "text_data_ring.data"));

	return range_has(kernel->space.image, ring) && bits >= 12 && bits <= 31 &&
			       address_is_kernel(data) ?
		       variable :
		       0;
}

/* An entry of the table of tracepoints leads to one, whose name is an identifier. */
static bool is_tracepoint_entry(const struct kernel *kernel, gva_t entry)
{
	char name[64];

	return kernel_read_string(kernel, 0,
				  field_read(kernel, tracepoint_of_entry(kernel, entry),
					     field_find(kernel, "tracepoint", "name")),
				  name, sizeof(name)) > 0 &&
	       name_is_identifier(name);
}

static gva_t check_tracepoints_start(const struct kernel *kernel, gva_t start)
{
	return is_tracepoint_entry(kernel, start) ? start : 0;
}

static gva_t check_tracepoints_end(const struct kernel *kernel, gva_t end)
{
	return is_tracepoint_entry(kernel, end - tracepoint_entry_size(kernel)) &&
			       !is_tracepoint_entry(kernel, end) ?
		       end :
		       0;
}

/* The list is empty early in a boot. Later, its oldest event has a system with a name. */
static gva_t check_events(const struct kernel *kernel, gva_t head)
{
	gva_t event = pointer_at(kernel, head + 8) -
		      field_find(kernel, "trace_event_call", "list").offset;
	gva_t class = field_read(kernel, event, field_find(kernel, "trace_event_call", "class"));
	gva_t system = field_read(kernel, class, field_find(kernel, "trace_event_class", "system"));
	char name[64];

	if (pointer_at(kernel, head) == head)
		return check_list(kernel, head);
	if (kernel_read_string(kernel, 0, system, name, sizeof(name)) <= 0)
		return 0;
	return name_is_identifier(name) ? check_list(kernel, head) : 0;
}

/* Several recipes for one variable are tried in turn. */
static const struct recipe recipes[] = {
	{ "ftrace_pages_start", "ftrace_rec_iter_start", .use = CODE_LOAD },
	{ "ftrace_disabled", "ftrace_is_dead", .use = CODE_LOAD },
	{ "ftrace_lock", "ftrace_module_enable", CODE_ARGUMENT, .callee = "mutex_lock" },
	{ "ftrace_lock", "ftrace_release_mod", CODE_ARGUMENT, .callee = "mutex_lock" },
	{ "modules", "print_modules", CODE_LOAD, .check = check_list },
	{ "btf_modules", "btf_try_get_module", CODE_LOAD, .check = check_list },
	{ "btf_modules", "btf_module_notify", CODE_LOAD, .check = check_list },
	{ "bpf_tree", "bpf_ksym_find", .use = CODE_LOAD },
	{ "bpf_tree", "is_bpf_text_address", .use = CODE_LOAD },
	{ "prb", "devkmsg_poll", CODE_LOAD, .check = check_log },
	{ "prb", "devkmsg_llseek", CODE_LOAD, .check = check_log },
	{ "__start___tracepoints_ptrs", "for_each_kernel_tracepoint", CODE_ADDRESS,
	  .check = check_tracepoints_start },
	{ "__stop___tracepoints_ptrs", "for_each_kernel_tracepoint", CODE_ADDRESS,
	  .check = check_tracepoints_end },
	{ "ftrace_events", "perf_trace_init", CODE_LOAD, .check = check_events },
	{ "ftrace_events", "event_trace_add_tracer", CODE_LOAD, .check = check_events },
	/* The first thing that an entry from user space looks up. */
	{ "__entry_task", "el0t_64_sync", .use = CODE_ADDRESS },
	{ "__entry_task", "el0_sync", .use = CODE_ADDRESS },
	/* The pointer to the shadow call stack comes first, if there is one. */
	{ "irq_stack_ptr", "call_on_irq_stack", CODE_ADDRESS, .last = true },
	{ "irq_stack_ptr", "el1_irq", CODE_ADDRESS, .last = true },
};

static gva_t recipe_follow(const struct kernel *kernel, const struct recipe *recipe)
{
	gva_t callee = recipe->callee ? core_symbol(kernel, recipe->callee) : 0;
	struct code_facts facts;

	function_scan(kernel, recipe->function, &facts);
	for (size_t i = 0; i < facts.count; i++) {
		const struct code_fact *fact = &facts.items[recipe->last ? facts.count - 1 - i : i];

		if (fact->use != recipe->use || fact->callee != callee ||
		    !range_has(kernel->space.image, fact->value) ||
		    range_has(kernel->space.text, fact->value))
			continue;

		gva_t address = recipe->check ? recipe->check(kernel, fact->value) : fact->value;

		if (address)
			return address;
	}
	return 0;
}

static int recover(struct kernel *kernel, const struct recipe *recipe)
{
	gva_t address = core_symbol(kernel, recipe->variable) ? 0 : recipe_follow(kernel, recipe);

	if (!address)
		return 0;
	return symbol_set_add_unlisted(&kernel->symbols, recipe->variable, address) ?:
		       symbol_table_index(&kernel->symbols.unlisted);
}

int recover_init_mm(struct kernel *kernel)
{
	static const struct recipe recipe = { "init_mm", "__pte_alloc_kernel", CODE_ADDRESS,
					      .check = check_init_mm };

	return recover(kernel, &recipe);
}

int recover_variables(struct kernel *kernel)
{
	for (size_t i = 0; i < ARRAY_SIZE(recipes); i++) {
		if (recover(kernel, &recipes[i]))
			return -1;
	}
	return 0;
}
