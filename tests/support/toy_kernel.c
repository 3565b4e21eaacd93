#include "tests/support/toy_kernel.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "vmm/base/error.h"
#include "vmm/linux/modules.h"

#define LOG_COUNT (1ULL << TOY_LOG_COUNT_BITS)
#define LOG_SIZE (1ULL << TOY_LOG_SIZE_BITS)
#define LOG_ID_MASK (~0ULL >> 2)
#define LOG_FINALIZED (2ULL << 62)
#define LOG_REUSABLE (3ULL << 62)
#define EDIT_SIZE 11
#define MAPPING_SIZE (sizeof(struct toy_memory) + 2 * TOY_BLOCK)

static void *toy_map(struct machine *machine, gpa_t address, size_t size)
{
	struct toy *toy = container_of(machine, struct toy, machine);

	if (address.value > toy->ram.size || size > toy->ram.size - address.value)
		return NULL;
	return (char *)toy->memory + address.value;
}

static int toy_stay(struct machine *machine)
{
	return 0;
}

static int toy_registers(struct machine *machine, unsigned int cpu, struct vcpu_registers *out)
{
	*out = container_of(machine, struct toy, machine)->registers;
	return 0;
}

static const struct machine_ops toy_ops = {
	.map = toy_map,
	.pause = toy_stay,
	.resume = toy_stay,
	.registers = toy_registers,
};

/* Four levels of 4 KiB tables, which all three CPUs can have. */
static void write_tables(struct toy *toy)
{
	static const struct {
		unsigned int drop; /* how far an address is shifted down in an entry */
		uint64_t table, code, data, root, control, system;
	} formats[ARCH_COUNT] = {
		[ARCH_ARM64] = { 0, 3, 1, 1 | 1ULL << 53, 0, 2U << 30 | 16 << 16, 1 },
		[ARCH_RISCV64] = { 2, 1, 0xb, 0x7, 9ULL << 60, 0, 0 },
		[ARCH_X86_64] = { 0, 3, 0x81, 0x83 | 1ULL << 63, 0, 1 << 5, 1U << 31 },
	};
	__typeof__(formats[0]) format = formats[toy->options.arch];
	struct toy_memory *memory = toy->memory;

	memory->tables[0][511] = sizeof(memory->tables[0]) >> format.drop | format.table;
	memory->tables[1][510] = 2 * sizeof(memory->tables[0]) >> format.drop | format.table;
	for (uint64_t i = 0; i < 3; i++)
		memory->tables[2][i] =
			i * TOY_BLOCK >> format.drop | (i == 1 ? format.data : format.code);
	toy->registers = (struct vcpu_registers){
		.pc = toy_function(0),
		.link = TOY_BASE,
		.vectors = TOY_BASE,
		.task = toy->options.arch == ARCH_X86_64 ? 0 : TOY_AT(lists.tasks),
		.page_root = format.root,
		.page_control = format.control,
		.system_control = format.system,
	};
}

static gva_t address_of(const struct toy *toy, const void *pointer)
{
	return TOY_BASE + ((const char *)pointer - (const char *)toy->memory);
}

static void list_append(struct toy *toy, struct toy_list *head, struct toy_list *node)
{
	struct toy_list *last =
		head->prev ? toy_map(&toy->machine, GPA(head->prev - TOY_BASE), 0) : head;

	*node = (struct toy_list){ address_of(toy, head), address_of(toy, last) };
	last->next = head->prev = address_of(toy, node);
}

static void write_tasks(struct toy *toy)
{
	static const char *const names[TOY_TASKS] = { "swapper", "init", "kthreadd", "thread" };
	struct toy_lists *lists = &toy->memory->lists;

	for (int i = 0; i < TOY_TASKS; i++) {
		struct toy_task *task = &lists->tasks[i];
		int leader = i == 3 ? 1 : i;

		task->pid = i;
		task->tgid = leader;
		task->state = i > 0;
		task->stack = TOY_AT(stack);
		task->real_parent = TOY_AT(lists.tasks);
		task->group_leader = address_of(toy, &lists->tasks[leader]);
		task->signal = address_of(toy, &lists->threads[leader]);
		snprintf(task->comm, sizeof(task->comm), "%s", names[i]);
		list_append(toy, &lists->threads[leader], &task->thread_node);
		if (i && i == leader)
			list_append(toy, &lists->tasks[0].tasks, &task->tasks);
	}
	lists->nr_cpu_ids = 1;
	lists->current_task = TOY_AT(lists.tasks);
}

static void write_module(struct toy *toy)
{
	struct toy_lists *lists = &toy->memory->lists;

	toy->memory->module_data = (struct toy_module_data){
		.symbols = { { 0 },
			     { .st_name = 1, .st_shndx = 1, .st_value = TOY_AT(module_text[0]) },
			     { .st_name = 4, .st_shndx = 1, .st_value = TOY_AT(module_text[0]) },
			     { .st_name = 14, .st_shndx = 1, .st_value = TOY_AT(module_text[1]) } },
		.strings = "\0$x\0toy_probe\0toy_remove",
		.types = { 'U', 't', 't', 't' },
	};
	lists->module = (struct toy_module){
		.name = "toy",
		.mem = { { TOY_AT(module_text), 4096 } },
		.kallsyms = TOY_AT(lists.module_symbols),
	};
	lists->module_symbols = (struct toy_module_symbols){ TOY_AT(module_data.symbols),
							     TOY_AT(module_data.strings),
							     TOY_AT(module_data.types), 4 };
	lists->module_types = (struct toy_module_types){ .module = TOY_AT(lists.module),
							 .btf = TOY_AT(lists.module_types),
							 .data = TOY_AT(module_data.btf) };
	list_append(toy, &lists->modules, &lists->module.list);
	list_append(toy, &lists->btf_modules, &lists->module_types.list);
}

/* The sites are those of function_1 and on, and last that of toy_probe. */
static void write_sites(struct toy_lists *lists)
{
	for (size_t i = 0; i < TOY_SITES; i++)
		lists->sites[i].ip =
			4 + (i < TOY_SITES - 1 ? toy_function(i + 1) : TOY_AT(module_text));
	lists->ftrace_pages_start = TOY_AT(lists.groups);
	lists->groups[0] = (struct toy_site_group){ TOY_AT(lists.groups[1]), TOY_AT(lists.sites),
						    TOY_SITES - 1 };
	lists->groups[1] = (struct toy_site_group){ 0, TOY_AT(lists.sites[TOY_SITES - 1]), 1 };
	lists->tracepoints[0] = TOY_AT(lists.tracepoint);
	lists->tracepoint.name = TOY_AT(lists.tracepoint_name);
	snprintf(lists->tracepoint_name, sizeof(lists->tracepoint_name), "tick");
}

/* Rule N holds from function N on. At first each says that the return address is on top. */
static void write_rules(struct toy_frames *frames)
{
	for (size_t i = 0; i < TOY_RULES; i++) {
		frames->addresses[i] = toy_function(i) - (TOY_AT(frames.addresses) + 4 * i);
		frames->rules[i] = (struct toy_rule){ .sp_offset = 8, .bits = 0x205 };
	}
}

static void write_log(struct toy_log *log)
{
	log->prb = TOY_AT(log.ring);
	log->ring = (struct toy_ring){
		.count_bits = TOY_LOG_COUNT_BITS,
		.size_bits = TOY_LOG_SIZE_BITS,
		.head_id = -(LOG_COUNT + 1) & LOG_ID_MASK,
		.tail_id = -(LOG_COUNT + 1) & LOG_ID_MASK,
		.descs = TOY_AT(log.descriptors),
		.infos = TOY_AT(log.infos),
		.data = TOY_AT(log.text),
	};
}

void toy_log(struct toy *toy, const char *text)
{
	struct toy_log *log = &toy->memory->log;
	uint64_t id = log->ring.head_id = (log->ring.head_id + 1) & LOG_ID_MASK;
	uint64_t length = strlen(text), size = align_up(8 + length, 8);
	uint64_t begin = toy->log_position;
	uint64_t start = begin % LOG_SIZE + size > LOG_SIZE ? align_up(begin, LOG_SIZE) : begin;

	toy->log_position = start + size;
	for (size_t i = 0; i < LOG_COUNT; i++) {
		if (toy->log_position - log->descriptors[i].begin > LOG_SIZE)
			log->descriptors[i].state_var |= LOG_REUSABLE;
	}
	if (((id - log->ring.tail_id) & LOG_ID_MASK) == LOG_COUNT)
		log->ring.tail_id = (log->ring.tail_id + 1) & LOG_ID_MASK;
	memcpy(log->text + start % LOG_SIZE + 8, text, length);
	log->descriptors[id % LOG_COUNT] =
		(struct toy_descriptor){ id | LOG_FINALIZED, begin, toy->log_position };
	log->infos[id % LOG_COUNT] =
		(struct toy_info){ .seq = (id + LOG_COUNT) & LOG_ID_MASK, .text_len = length };
}

/* Most pages are never touched, and so cost nothing. Those on either side fault. */
static void map_memory(struct toy *toy)
{
	toy->mapping = mmap(NULL, MAPPING_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	toy->memory = (struct toy_memory *)align_up((uintptr_t)toy->mapping + 1, TOY_BLOCK);
	if (toy->mapping == MAP_FAILED ||
	    mprotect(toy->memory, sizeof(*toy->memory), PROT_READ | PROT_WRITE))
		abort();
	madvise(toy->memory, sizeof(*toy->memory), MADV_NOHUGEPAGE);
}

struct toy *toy_create(struct toy_options options)
{
	struct toy *toy = calloc(1, sizeof(*toy));

	assert(toy);
	map_memory(toy);
	toy->options = options;
	toy->ram.size = sizeof(*toy->memory);
	toy->machine = (struct machine){ .ops = &toy_ops,
					 .arch = arch_get(options.arch),
					 .cpus = 1,
					 .ram = &toy->ram,
					 .ram_count = 1 };
	write_tables(toy);
	write_tasks(toy);
	write_module(toy);
	write_sites(&toy->memory->lists);
	write_rules(&toy->memory->frames);
	write_log(&toy->memory->log);
	toy_write_kallsyms(toy);
	toy_write_types(toy);
	snprintf(toy->memory->uts[0], sizeof(toy->memory->uts[0]), "Linux");
	snprintf(toy->memory->uts[2], sizeof(toy->memory->uts[2]), "0.1-toy");
	return toy;
}

void toy_destroy(struct toy *toy)
{
	munmap(toy->mapping, MAPPING_SIZE);
	free(toy);
}

struct kernel *toy_open(struct toy *toy)
{
	struct kernel *kernel = kernel_open(&toy->machine, NULL);

	if (!kernel || modules_refresh(kernel)) {
		fprintf(stderr, "the toy kernel is broken: %s\n", error_text());
		abort();
	}
	return kernel;
}

/* An edit is a place, a kind and a value. Words are aligned. */
static void edit(struct toy *toy, uint8_t *part, size_t size, const uint8_t *bytes)
{
	size_t at = (bytes[0] | bytes[1] << 8) % size;
	uint8_t *word = part + align_down(at, 8);
	uint64_t value, old;

	memcpy(&value, bytes + 3, sizeof(value));
	memcpy(&old, word, sizeof(old));

	const uint64_t words[] = {
		value,
		old + (int8_t)value,
		address_of(toy, part) + align_down(value % size, 8),
		toy_function(0) + value % (TOY_RULES * TOY_FUNCTION_SIZE),
	};
	size_t kind = bytes[2] % (ARRAY_SIZE(words) + 1);

	if (kind < ARRAY_SIZE(words))
		memcpy(word, &words[kind], sizeof(words[kind]));
	else
		part[at] = value;
}

void toy_damage(struct toy *toy, void *part, size_t size, const uint8_t *input, size_t input_size,
		void (*use)(struct toy *toy))
{
	size = align_up(size, 8);

	AUTO_FREE void *before = malloc(size);

	assert(before);
	memcpy(before, part, size);
	for (size_t at = 0; at + EDIT_SIZE <= input_size; at += EDIT_SIZE)
		edit(toy, part, size, input + at);
	use(toy);
	memcpy(part, before, size);
}
