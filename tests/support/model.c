#include "tests/support/model.h"

#include <stdio.h>
#include <sys/mman.h>

#include "vmm/base/error.h"
#include "vmm/linux/btf.h"
#include "vmm/linux/generated.h"
#include "vmm/linux/modules.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/task_fields.h"
#include "vmm/linux/unwinder.h"

/* One large page of x86-64, behind three tables at its start. */
#define RAM_SIZE (2 * MIB)
#define RAM_ADDRESS 0x20000000ULL
#define KERNEL_ALIAS 0xffff800000000000
#define TABLE_ENTRIES 512
#define ENTRY_PRESENT 0x3
#define ENTRY_LARGE 0x80
#define TEXT_SIZE 0x2000

__asm__(".pushsection .rodata\n"
	"model_btf_start: .incbin \"model.btf\"\n"
	"model_btf_end:\n"
	".popsection");
extern const char model_btf_start[], model_btf_end[];

static const char *const function_names[] = {
	"model_read",	 "model_numbers",	 "model_open",	  "model_inspect",
	"model_others",	 "model_outer",		 "model_inner",	  "model_leaf",
	"model_untyped", "model;\"odd\" \n\xff", "model_network",
};

static char *ram;
static size_t used;
static struct kernel kernel;
static struct task_struct *task;
static struct model_per_cpu *per_cpu;
static struct machine_doorbell doorbell;
static struct function functions[2][ARRAY_SIZE(function_names)];

static void require(bool condition, const char *what)
{
	if (!condition) {
		fprintf(stderr, "the model kernel lacks %s: %s\n", what, error_text());
		abort();
	}
}

const void *model_btf(size_t *size)
{
	*size = model_btf_end - model_btf_start;
	return model_btf_start;
}

static void *take(size_t size)
{
	void *start = ram + used;

	used += align_up(size, 16);
	require(used <= RAM_SIZE, "memory");
	return start;
}

void *model_allocate(size_t size)
{
	model_kernel();
	return take(size);
}

char *model_string(const char *text)
{
	return memcpy(model_allocate(strlen(text) + 1), text, strlen(text) + 1);
}

char *model_end(void)
{
	return ram + RAM_SIZE;
}

static void *as_pointer(gva_t address)
{
	return (void *)address;
}

void *model_in_kernel(const void *pointer)
{
	return as_pointer((uintptr_t)pointer | KERNEL_ALIAS);
}

static void *map_ram(struct machine *machine, gpa_t address, size_t size)
{
	return ram + address.value;
}

static int read_ram(struct machine *machine, gpa_t address, void *to, size_t size)
{
	memcpy(to, ram + address.value, size);
	return 0;
}

static int write_ram(struct machine *machine, gpa_t address, const void *from, size_t size)
{
	memcpy(ram + address.value, from, size);
	return 0;
}

static int open_doorbell(struct machine *machine, const struct machine_doorbell *wanted)
{
	doorbell = *wanted;
	return 0;
}

static void close_doorbell(struct machine *machine)
{
	doorbell.ring = NULL;
}

void model_ring_doorbell(unsigned int line)
{
	doorbell.ring(doorbell.context, line);
}

static void tell_status(struct machine *machine, struct machine_status *out)
{
	out->state = MACHINE_ALIVE;
}

static void build_memory(void)
{
	static const struct machine_ops ops = { .map = map_ram,
						.doorbell_open = open_doorbell,
						.doorbell_close = close_doorbell,
						.status = tell_status,
						.read = read_ram,
						.write = write_ram };
	static const struct machine_ram region = { .size = RAM_SIZE };
	static struct machine machine = {
		.ops = &ops, .ram = &region, .ram_count = 1, .cpus = MODEL_CPUS
	};

	ram = mmap(as_pointer(RAM_ADDRESS), RAM_SIZE, PROT_READ | PROT_WRITE,
		   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	require(ram != MAP_FAILED, "its address range");

	uint64_t(*tables)[TABLE_ENTRIES] = take(3 * sizeof(*tables));

	tables[0][0] = tables[0][TABLE_ENTRIES / 2] = sizeof(*tables) | ENTRY_PRESENT;
	tables[1][0] = 2 * sizeof(*tables) | ENTRY_PRESENT;
	tables[2][RAM_ADDRESS / RAM_SIZE] = ENTRY_PRESENT | ENTRY_LARGE;
	machine.arch = &arch_x86_64;
	kernel.space.machine = &machine;
	kernel.space.tables = (struct page_tables){ .page_shift = 12, .address_bits = 48 };
	kernel.space.state = SPACE_SETTLED;
}

static void add_symbol(gva_t address, const char *name, char type)
{
	require(!vector_push(&kernel.symbols.core.list,
			     (struct symbol_entry){ address, name, type }),
		name);
}

/* As on x86-64, the variables' own addresses are offsets from 0. */
static void build_per_cpu(void)
{
	gva_t *bases = take(MODEL_CPUS * sizeof(*bases));
	unsigned int *count = take(sizeof(*count));

	*count = MODEL_CPUS;
	per_cpu = take(MODEL_CPUS * sizeof(*per_cpu));
	for (size_t i = 0; i < MODEL_CPUS; i++)
		bases[i] = (gva_t)model_in_kernel(&per_cpu[i]);
	add_symbol((gva_t)model_in_kernel(bases), "__per_cpu_offset", 'D');
	add_symbol((gva_t)model_in_kernel(count), "nr_cpu_ids", 'D');
}

struct model_per_cpu *model_per_cpu(unsigned int cpu)
{
	model_kernel();
	return &per_cpu[cpu];
}

struct task_struct *model_task(void)
{
	model_kernel();
	return task;
}

static void build_symbols(void)
{
	gva_t text = (gva_t)model_in_kernel(take(TEXT_SIZE));
	unsigned long *jiffies = take(sizeof(*jiffies));

	*jiffies = MODEL_JIFFIES;
	kernel.space.text = (struct range){ text, TEXT_SIZE };
	kernel.space.image = (struct range){ text, TEXT_SIZE + 2 * sizeof(*jiffies) };
	kernel.symbols.lists_data = true;
	add_symbol(0, "__per_cpu_start", 'A');
	add_symbol(offsetof(struct model_per_cpu, model_counters), "model_counters", 'A');
	add_symbol(offsetof(struct model_per_cpu, level), "level", 'A');
	add_symbol(offsetof(struct model_per_cpu, untyped_counter), "untyped_counter", 'A');
	add_symbol(sizeof(struct model_per_cpu), "__per_cpu_end", 'A');
	for (size_t i = 0; i < ARRAY_SIZE(function_names); i++)
		add_symbol(text + i * MODEL_FUNCTION_SIZE, function_names[i], 'T');
	add_symbol(text + TEXT_SIZE, "jiffies", 'D');
	add_symbol(text + TEXT_SIZE + sizeof(*jiffies), "untyped_variable", 'D');
	build_per_cpu();
	require(!symbol_table_index(&kernel.symbols.core), "symbols");
}

static void build_task(void)
{
	static struct task_fields fields;
	struct mm_struct *mm = take(sizeof(*mm));

	task = take(sizeof(*task));
	*task = (struct task_struct){ .pid = MODEL_TID,
				      .comm = MODEL_COMM,
				      .mm = model_in_kernel(mm) };
	mm->pgd = model_in_kernel(ram);
	kernel.task = &fields;
	kernel.task->mm = field_find(&kernel, "task_struct", "mm");
	kernel.task->pgd = field_find(&kernel, "mm_struct", "pgd");
}

struct kernel *model_kernel(void)
{
	if (ram)
		return &kernel;

	size_t size;
	const void *btf = model_btf(&size);
	AUTO_FREE void *copy = allocate(1, size);

	require(copy, "memory");
	kernel.types.core = types_parse(memcpy(copy, btf, size), size, NULL);
	require(kernel.types.core, "types");
	snprintf(kernel.release, sizeof(kernel.release), "1.0-model");
	build_memory();
	build_symbols();
	build_task();
	kernel.modules = modules_create();
	kernel.generated = generated_create();
	kernel.frames = frame_layout_find(&kernel);
	require(kernel.modules && kernel.generated && kernel.frames, "memory");
	return &kernel;
}

const struct function *model_function(const char *name)
{
	bool tracepoint = !strncmp(name, "tp:", 3);
	size_t index = 0;

	while (strcmp(function_names[index], tracepoint ? name + 3 : name) != 0)
		require(++index < ARRAY_SIZE(function_names), name);

	struct function *function = &functions[tracepoint][index];
	gva_t address = symbol_address(model_kernel(), function_names[index]);

	if (!function->name)
		*function = (struct function){ .name = duplicate(name),
					       .address = address,
					       .prototype = prototype_of(&kernel, address),
					       .index = 2 * index + tracepoint,
					       .source = tracepoint ? SOURCE_TRACEPOINT :
								      SOURCE_FUNCTION,
					       .is_instant = tracepoint };
	return function;
}

struct call model_call(const char *function)
{
	struct call call = { .function = model_function(function),
			     .pid = MODEL_PID,
			     .tid = MODEL_TID,
			     .comm = MODEL_COMM,
			     .caller = model_function("model_outer")->address + 0x10 };

	call.task = (gva_t)model_in_kernel(task);
	return call;
}
