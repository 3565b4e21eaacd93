#include "vmm/linux/syscalls.h"

#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/linux/events.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/symbols.h"

#define MAX_NAME 128

struct syscall_abi {
	const char *prefix;
	const char *const
		*registers; /* members of struct pt_regs; one array if there is just one */
	bool is_narrow; /* only 32-bit programs come here */
	bool is_compat; /* it has a prototype of its own, of which the kernel keeps no record */
};

static const char *const x86_64_registers[] = { "di", "si", "dx", "r10", "r8", "r9" };
static const char *const ia32_registers[] = { "bx", "cx", "dx", "si", "di", "bp" };
static const char *const arm64_registers[] = { "regs", NULL };
static const char *const riscv_registers[] = { "orig_a0", "a1", "a2", "a3", "a4", "a5" };

static const struct syscall_abi abis[] = {
	{ "__x64_sys_", .registers = x86_64_registers },
	{ "__arm64_sys_", .registers = arm64_registers },
	{ "__riscv_sys_", .registers = riscv_registers },
	{ "__ia32_sys_", ia32_registers, .is_narrow = true },
	{ "__ia32_compat_sys_", ia32_registers, .is_narrow = true, .is_compat = true },
	{ "__x64_compat_sys_", x86_64_registers, .is_compat = true },
	{ "__arm64_compat_sys_", arm64_registers, .is_narrow = true, .is_compat = true },
	{ "__riscv_compat_sys_", riscv_registers, .is_narrow = true, .is_compat = true },
};

/* Where a later form of a call has taken over the name, the kernel's function has kept its own. */
static const struct {
	const char *in_kernel;
	const char *plain;
	bool only_native;
} renamed[] = {
	{ "newstat", .plain = "stat" },		{ "stat", .plain = "oldstat" },
	{ "newlstat", .plain = "lstat" },	{ "lstat", .plain = "oldlstat" },
	{ "newfstat", .plain = "fstat" },	{ "fstat", .plain = "oldfstat" },
	{ "newuname", .plain = "uname" },	{ "uname", .plain = "olduname" },
	{ "olduname", .plain = "oldolduname" }, { "umount", .plain = "umount2" },
	{ "oldumount", .plain = "umount" },	{ "mmap_pgoff", .plain = "mmap2" },
	{ "llseek", .plain = "_llseek" },	{ "sendfile64", "sendfile", true },
	{ "fadvise64_64", "fadvise64", true },
};

/* Without the marks of one CPU's own version, of 32-bit times and of 16-bit user ids. */
static void strip_marks(const char *name, char out[MAX_NAME])
{
	static const char *const endings[] = { "_time32", "_time64", "16" };

	snprintf(out, MAX_NAME, "%s",
		 text_behind(name, "ia32_")	       ?:
			 text_behind(name, "aarch32_") ?:
			 text_behind(name, "arm64_")   ?:
							 name);
	for (size_t i = 0; i < ARRAY_SIZE(endings); i++) {
		size_t length = strlen(out), size = strlen(endings[i]);

		if (length > size && !strcmp(out + length - size, endings[i]))
			out[length - size] = '\0';
	}
}

static const char *plain_name(struct kernel *kernel, const struct syscall_abi *abi,
			      const char *name)
{
	char plain[MAX_NAME];

	for (size_t i = 0; i < ARRAY_SIZE(renamed); i++)
		if (!strcmp(name, renamed[i].in_kernel) &&
		    !(renamed[i].only_native && abi->is_narrow))
			return renamed[i].plain;
	strip_marks(name, plain);
	return name_pool_intern(&kernel->symbols.names, plain);
}

struct reading {
	struct kernel *kernel;
	struct map metadata; /* of those that tracefs lists, by the kernel's name */
	struct map wrappers;
	struct syscall_list *list;
};

static int note_metadata(void *context, const struct trace_event *event)
{
	struct reading *reading = context;
	const char *name = event->tracepoint ? NULL : text_behind(event->name, "sys_enter_");
	gva_t *metadata = name ? map_get(&reading->metadata, name, strlen(name)) : NULL;

	if (metadata)
		*metadata = member_read(reading->kernel, event->call, "trace_event_call", "data");
	return name && !metadata ? -1 : 0;
}

/* tracefs lists just the calls of the kernel's own ABI. */
static gva_t find_metadata(const struct reading *reading, const char *name, bool *is_listed)
{
	const gva_t *listed = map_find(&reading->metadata, name, strlen(name));
	char symbol[MAX_NAME + 32];

	*is_listed = listed;
	snprintf(symbol, sizeof(symbol), "__syscall_meta__%s", name);
	return listed ? *listed : core_symbol(reading->kernel, symbol);
}

static int add_wrapper(struct reading *reading, const struct symbol *symbol,
		       const struct syscall_abi *abi, bool only_listed)
{
	struct syscall syscall = { .kernel_name = symbol->name + strlen(abi->prefix),
				   .wrapper = symbol->address,
				   .abi = abi };
	char stripped[MAX_NAME];
	bool is_listed;

	syscall.metadata = find_metadata(reading, syscall.kernel_name, &is_listed);
	if ((only_listed && (!is_listed || abi->is_narrow || abi->is_compat)) ||
	    map_find(&reading->wrappers, &symbol->address, sizeof(gva_t)))
		return 0;
	/* Times and ids of another width change the types of arguments, and not their names. */
	strip_marks(syscall.kernel_name, stripped);
	if (!syscall.metadata && text_behind(syscall.kernel_name, stripped))
		syscall.metadata = find_metadata(reading, stripped, &is_listed);
	syscall.name = plain_name(reading->kernel, abi, syscall.kernel_name);
	if (!syscall.name || !map_get(&reading->wrappers, &symbol->address, sizeof(gva_t)))
		return -1;
	return vector_push(reading->list, syscall);
}

static int add_wrappers(struct reading *reading, bool only_listed)
{
	const struct symbol_table *table = &reading->kernel->symbols.core;
	int result = 0;

	for (size_t i = 0; !result && i < table->list.count; i++) {
		const struct symbol_entry *entry = &table->list.items[i];
		const struct symbol symbol = { entry->name, .address = entry->address };

		if (entry->name[0] != '_' || !strstr(entry->name, "_sys_") ||
		    !name_is_identifier(entry->name))
			continue;
		for (size_t j = 0; !result && j < ARRAY_SIZE(abis); j++)
			if (text_behind(entry->name, abis[j].prefix))
				result = add_wrapper(reading, &symbol, &abis[j], only_listed);
	}
	return result;
}

int syscalls_read(struct kernel *kernel, struct syscall_list *out)
{
	struct reading reading = { kernel, { .value_size = sizeof(gva_t) }, .list = out };
	int result = events_each(kernel, NULL, note_metadata, &reading);

	/* Without events, the arguments have numbers. */
	if (!result || error_kind() == ERROR_UNSUPPORTED)
		result = add_wrappers(&reading, true) ?: add_wrappers(&reading, false);
	map_free(&reading.metadata);
	map_free(&reading.wrappers);
	if (!result && !out->count)
		return error_of(
			ERROR_UNSUPPORTED,
			"this kernel enters its system calls without wrappers, as riscv64 did "
			"before 6.6: trace the functions 'sys_*' instead");
	return result;
}

gva_t syscall_native_wrapper(const struct kernel *kernel, const char *kernel_name)
{
	char name[MAX_NAME + 32];
	gva_t wrapper = 0;

	for (size_t i = 0; !wrapper && i < ARRAY_SIZE(abis); i++) {
		snprintf(name, sizeof(name), "%s%s", abis[i].prefix, kernel_name);
		if (!abis[i].is_narrow && !abis[i].is_compat)
			wrapper = core_symbol(kernel, name);
	}
	return wrapper;
}

int32_t syscall_native_number(const struct kernel *kernel, gva_t registers)
{
	static const struct {
		const char *number, *mode;
		uint64_t mask, narrow;
	} places[] = {
		{ "orig_ax", "cs", 0xffff, 0x23 },
		{ "syscallno", "pstate", 0x10, 0x10 },
		{ "a7", "status", 3ULL << 32, 1ULL << 32 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		struct field number = field_find(kernel, "pt_regs", places[i].number);

		if (!number.size)
			continue;

		uint64_t mode = member_read(kernel, registers, "pt_regs", places[i].mode);

		if ((mode & places[i].mask) != places[i].narrow)
			return (int32_t)field_read(kernel, registers, number);
	}
	return -1;
}

/* Data that a call reads or writes has a length beside it, and need not end in a NUL. */
static enum parameter_text text_of(const char *type, const char *name, const char *next)
{
	if (!strcmp(name, "argv") && strstr(type, "char *const *"))
		return TEXT_VECTOR;
	if (!strcmp(type, "const char *"))
		return strstr(name, "buf") || strstr(name, "msg") ? TEXT_NONE : TEXT_STRING;
	if (strcmp(type, "char *") != 0 || !strcmp(next, "len"))
		return TEXT_NONE;
	return strstr(name, "name") || !strcmp(name, "type") ? TEXT_STRING : TEXT_NONE;
}

struct declared {
	size_t count;
	const char *names[SYSCALL_MAX_ARGUMENTS + 1];
	char types[SYSCALL_MAX_ARGUMENTS][MAX_NAME];
};

static gva_t element_of(const struct kernel *kernel, gva_t metadata, const char *array,
			size_t index)
{
	return kernel_number(kernel,
			     member_read(kernel, metadata, "syscall_metadata", array) +
				     index * sizeof(gva_t),
			     sizeof(gva_t));
}

static bool read_declared(struct kernel *kernel, gva_t metadata, struct declared *out)
{
	struct member count;

	if (!metadata || struct_member(kernel, "syscall_metadata", "nb_args", &count))
		return false;
	out->count = member_number(kernel, metadata, &count);
	for (size_t i = 0; i < out->count; i++) {
		if (i == SYSCALL_MAX_ARGUMENTS ||
		    kernel_read_string(kernel, 0, element_of(kernel, metadata, "types", i),
				       out->types[i], MAX_NAME) <= 0)
			return false;
		out->names[i] =
			kernel_read_name(kernel, element_of(kernel, metadata, "args", i)) ?: "";
	}
	out->names[out->count] = "";
	return true;
}

/* A 32-bit caller passes such a value in two registers, which moves all that follows. */
static size_t count_before_wide(const struct declared *declared)
{
	size_t count = 0;

	while (count < declared->count &&
	       (strchr(declared->types[count], '*') || (!strstr(declared->types[count], "loff_t") &&
							!strstr(declared->types[count], "64"))))
		count++;
	return count;
}

static struct parameter describe(struct spellings *spellings, const struct syscall *syscall,
				 const char *spelling, bool has_own_types)
{
	struct parameter parameter = { .words = 1 };
	struct type type;

	/* The structs that the kernel's record names are not laid out as this wrapper's are. */
	if (!has_own_types && strchr(spelling, '*') && !strstr(spelling, "char"))
		spelling = "void *";
	if (!spelling_type(spellings, spelling, &type) || type_size(type) > sizeof(uint64_t))
		spelling_type(spellings, "unsigned long", &type);
	parameter_set_type(&parameter, type);
	if (syscall->abi->is_narrow && parameter.size == sizeof(uint64_t) &&
	    parameter.kind != SCALAR_POINTER &&
	    spelling_integer(spellings, sizeof(uint32_t), parameter.is_signed, &type))
		parameter_set_type(&parameter, type);
	return parameter;
}

static bool has_own_metadata(struct kernel *kernel, const struct syscall *syscall)
{
	const char *name = kernel_read_name(
		kernel, member_read(kernel, syscall->metadata, "syscall_metadata", "name"));

	return !syscall->abi->is_compat && name && text_behind(name, "sys_") &&
	       !strcmp(text_behind(name, "sys_"), syscall->kernel_name);
}

struct prototype *syscall_prototype(struct kernel *kernel, struct spellings *spellings,
				    const struct syscall *syscall)
{
	struct prototype *prototype = prototype_create(kernel, SYSCALL_MAX_ARGUMENTS);
	struct declared declared;
	bool is_declared = read_declared(kernel, syscall->metadata, &declared);
	bool is_own = is_declared && has_own_metadata(kernel, syscall);
	size_t named = !is_declared ? 0 : is_own ? declared.count : count_before_wide(&declared);
	size_t count = is_declared && named == declared.count ? named : SYSCALL_MAX_ARGUMENTS;
	struct type result;

	if (!prototype)
		return NULL;
	for (size_t i = 0; i < count; i++) {
		struct parameter parameter =
			describe(spellings, syscall,
				 i < named ? declared.types[i] : "unsigned long", is_own);

		parameter.name = i < named ? declared.names[i] : "";
		parameter.word = i;
		if (i < named && parameter.kind == SCALAR_POINTER)
			parameter.text = text_of(declared.types[i], declared.names[i],
						 declared.names[i + 1]);
		prototype_append(prototype, parameter);
	}
	if (spelling_type(spellings, "long", &result))
		parameter_set_type(&prototype->result, result);
	prototype->result.words = 1;
	prototype->words = count;
	prototype->trusted = true;
	return prototype;
}

int syscall_places(const struct kernel *kernel, const struct syscall *syscall,
		   uint8_t places[SYSCALL_MAX_ARGUMENTS], uint64_t *mask)
{
	const char *const *registers = syscall->abi->registers;
	struct member member;

	for (size_t i = 0; i < SYSCALL_MAX_ARGUMENTS; i++) {
		if (struct_member(kernel, "pt_regs", registers[registers[1] ? i : 0], &member))
			return -1;

		uint64_t place = member.offset / sizeof(uint64_t) + (registers[1] ? 0 : i);

		if (member.offset % sizeof(uint64_t) || place > UINT8_MAX)
			return error_of(ERROR_UNSUPPORTED,
					"this kernel's struct pt_regs is not as expected");
		places[i] = place;
	}
	*mask = syscall->abi->is_narrow ? UINT32_MAX : UINT64_MAX;
	return 0;
}
