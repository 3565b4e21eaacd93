/*
 * The toy kernel's BTF, which gives the structs of toy_layout.h the names that Linux has for them.
 */
#include <assert.h>
#include <bpf/btf.h>
#include <string.h>

#include "tests/support/toy_kernel.h"

/* A row with a `name` starts a struct. The others are members: bytes, or of the struct `type`. */
struct row {
	const char *name, *member, *type;
	uint32_t offset, size;
};

#define STRUCT(linux_name, toy) { .name = (linux_name), .size = sizeof(struct toy) }
#define AS(linux_name, toy, path)               \
	{ .member = (linux_name),               \
	  .offset = offsetof(struct toy, path), \
	  .size = sizeof(((struct toy *)0)->path) }
#define SAME(toy, path) AS(#path, toy, path)
/* The inner struct is described with the offsets that its members have in the outer one. */
#define VIEW(linux_name, inner) { .member = (linux_name), .type = (inner) }

/* clang-format off */
static const struct row rows[] = {
	STRUCT("cpu_context", toy_task), AS("pc", toy_task, thread.pc),
	AS("sp", toy_task, thread.sp), AS("fp", toy_task, thread.fp),
	STRUCT("thread_struct", toy_task), VIEW("cpu_context", "cpu_context"),
	AS("ra", toy_task, thread.pc), AS("sp", toy_task, thread.sp), AS("s", toy_task, thread.fp),
	STRUCT("thread_info", toy_task), SAME(toy_task, preempt_count),
	STRUCT("task_struct", toy_task), SAME(toy_task, tasks), SAME(toy_task, thread_node),
	SAME(toy_task, stack), SAME(toy_task, mm), SAME(toy_task, signal),
	SAME(toy_task, real_parent), SAME(toy_task, group_leader), SAME(toy_task, start_time),
	SAME(toy_task, pid), SAME(toy_task, tgid), SAME(toy_task, cpu), SAME(toy_task, on_cpu),
	SAME(toy_task, state), SAME(toy_task, exit_state), SAME(toy_task, comm),
	AS("nvcsw", toy_task, switches), VIEW("thread", "thread_struct"),
	VIEW("thread_info", "thread_info"),
	STRUCT("signal_struct", toy_list), AS("thread_head", toy_list, next),
	STRUCT("mm_struct", toy_list), AS("pgd", toy_list, next),
	STRUCT("mutex", toy_list), AS("owner", toy_list, next),
	STRUCT("tracepoint", toy_tracepoint), SAME(toy_tracepoint, name),
	SAME(toy_tracepoint, funcs),
	STRUCT("tracepoint_func", toy_probe), SAME(toy_probe, func), SAME(toy_probe, data),
	STRUCT("work_struct", toy_list),
	STRUCT("bpf_ksym", toy_ksym), SAME(toy_ksym, start), SAME(toy_ksym, end),
	SAME(toy_ksym, name), SAME(toy_ksym, lnode),
	STRUCT("inactive_task_frame", toy_list), AS("bp", toy_list, next),
	AS("ret_addr", toy_list, prev),

	STRUCT("pt_regs", toy_saved), AS("regs", toy_saved, registers), SAME(toy_saved, sp),
	SAME(toy_saved, pc), AS("epc", toy_saved, pc), AS("ip", toy_saved, pc),
	AS("s0", toy_saved, registers[29]), AS("bp", toy_saved, registers[29]),
	AS("ra", toy_saved, registers[30]), AS("r10", toy_saved, registers[10]),
	SAME(toy_saved, status), AS("pstate", toy_saved, status), AS("cs", toy_saved, status),
	AS("stackframe", toy_saved, record),
	STRUCT("orc_entry", toy_rule), SAME(toy_rule, sp_offset),

	STRUCT("module_memory", toy_region), SAME(toy_region, base), SAME(toy_region, size),
	STRUCT("mod_arch_specific", toy_module), SAME(toy_module, orc_unwind_ip),
	SAME(toy_module, orc_unwind), SAME(toy_module, num_orcs),
	STRUCT("module", toy_module), SAME(toy_module, state), SAME(toy_module, list),
	SAME(toy_module, name), SAME(toy_module, mem), SAME(toy_module, kallsyms),
	VIEW("arch", "mod_arch_specific"),
	STRUCT("mod_kallsyms", toy_module_symbols), SAME(toy_module_symbols, symtab),
	SAME(toy_module_symbols, strtab), SAME(toy_module_symbols, typetab),
	SAME(toy_module_symbols, num_symtab),
	STRUCT("btf_module", toy_module_types), SAME(toy_module_types, list),
	SAME(toy_module_types, module), SAME(toy_module_types, btf),
	STRUCT("btf", toy_module_types), SAME(toy_module_types, data),
	SAME(toy_module_types, data_size),

	STRUCT("ftrace_page", toy_site_group), SAME(toy_site_group, next),
	SAME(toy_site_group, records), SAME(toy_site_group, index),
	STRUCT("dyn_ftrace", toy_site), SAME(toy_site, ip), SAME(toy_site, flags),
	STRUCT("ftrace_ops", toy_ftrace_ops), SAME(toy_ftrace_ops, func),
	SAME(toy_ftrace_ops, direct_call),

	STRUCT("prb_data_blk_lpos", toy_descriptor), SAME(toy_descriptor, begin),
	SAME(toy_descriptor, next),
	STRUCT("prb_desc", toy_descriptor), SAME(toy_descriptor, state_var),
	VIEW("text_blk_lpos", "prb_data_blk_lpos"),
	STRUCT("printk_info", toy_info), SAME(toy_info, seq), SAME(toy_info, ts_nsec),
	SAME(toy_info, text_len), SAME(toy_info, facility), SAME(toy_info, level),
	STRUCT("prb_ring", toy_ring), SAME(toy_ring, count_bits), SAME(toy_ring, size_bits),
	SAME(toy_ring, head_id), SAME(toy_ring, tail_id), SAME(toy_ring, descs),
	SAME(toy_ring, infos), SAME(toy_ring, data),
	STRUCT("printk_ringbuffer", toy_ring), VIEW("desc_ring", "prb_ring"),
	VIEW("text_data_ring", "prb_ring"),
};
/* clang-format on */

/* The types are made in this order. */
enum {
	TYPE_BYTE = 1,
	TYPE_INT,
	TYPE_FIRST_ARRAY, /* then one for each row, of as many bytes as its size */
};

static void add_structs(struct btf *btf, enum arch_id arch)
{
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
		btf__add_array(btf, TYPE_INT, TYPE_BYTE, rows[i].size);
	for (const struct row *row = rows; row < rows + ARRAY_SIZE(rows); row++) {
		int type = row->type ? btf__find_by_name(btf, row->type) :
				       TYPE_FIRST_ARRAY + (int)(row - rows);

		if (row->name)
			btf__add_struct(btf, row->name, row->size);
		else if (arch == ARCH_ARM64 || strcmp(row->member, "stackframe") != 0)
			btf__add_field(btf, row->member, type, 8 * row->offset, 0);
	}
}

/* int function_1(const struct task_struct *task, int (*callback)(void), ...), and others. */
static void add_functions(struct btf *btf)
{
	int task = btf__add_ptr(btf, btf__add_const(btf, btf__find_by_name(btf, "task_struct")));
	int plain = btf__add_func_proto(btf, TYPE_INT);
	int callback = btf__add_ptr(btf, plain);
	int variadic = btf__add_func_proto(btf, TYPE_INT);

	btf__add_func_param(btf, "task", task);
	btf__add_func_param(btf, "callback", callback);
	btf__add_func_param(btf, NULL, 0);
	btf__add_func(btf, "function_1", BTF_FUNC_STATIC, variadic);
	btf__add_func(btf, "function_2", BTF_FUNC_STATIC, plain);

	int pair = btf__find_by_name(btf, "dyn_ftrace");
	int by_value = btf__add_func_proto(btf, pair);

	btf__add_func_param(btf, "pair", pair);
	btf__add_func(btf, "function_3", BTF_FUNC_STATIC, by_value);
}

/* As toy_names.h describes them. */
static void add_traceable_functions(struct btf *btf)
{
	int word = btf__add_int(btf, "long", 8, BTF_INT_SIGNED);

	for (enum toy_name name = 0; name <= TOY_TICK; name++) {
		if (toy_is_in_module(name))
			continue;

		int prototype = btf__add_func_proto(btf, word);

		if (name == TOY_TICK)
			btf__add_func_param(btf, "data", word);
		btf__add_func_param(btf, "serial", word);
		btf__add_func_param(btf, "value", TYPE_INT);
		for (size_t i = 2; name == TOY_VFS_RENAME && i < TOY_MOST_WORDS; i++)
			btf__add_func_param(btf, NULL, word);
		btf__add_func(btf, name == TOY_TICK ? "__traceiter_tick" : toy_names[name],
			      BTF_FUNC_STATIC, prototype);
	}
}

static size_t copy_raw(const struct btf *btf, void *to, size_t room)
{
	uint32_t size;
	const void *raw = btf__raw_data(btf, &size);

	assert(raw && size <= room);
	memcpy(to, raw, size);
	return size;
}

void toy_write_types(struct toy *toy)
{
	struct toy_memory *memory = toy->memory;
	struct btf *core = btf__new_empty();

	btf__add_int(core, "unsigned char", 1, 0);
	btf__add_int(core, "int", 4, BTF_INT_SIGNED);
	add_structs(core, toy->options.arch);
	btf__add_enum(core, "mod_mem_type", 4);
	btf__add_enum_value(core, "MOD_INIT_TEXT", 1);
	add_functions(core);
	add_traceable_functions(core);
	toy->btf_size = copy_raw(core, memory->btf, sizeof(memory->btf));

	struct btf *module = btf__new_empty_split(core);
	int prototype = btf__add_func_proto(module, 0);

	btf__add_func_param(module, "count", TYPE_INT);
	btf__add_func(module, "toy_probe", BTF_FUNC_STATIC, prototype);
	memory->lists.module_types.data_size =
		copy_raw(module, memory->module_data.btf, sizeof(memory->module_data.btf));
	btf__free(module);
	btf__free(core);
}
