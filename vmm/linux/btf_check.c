#include "vmm/linux/btf_check.h"

#include <elf.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/linux/btf_compare.h"
#include "vmm/linux/btf_sizes.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/settings.h"
#include "vmm/linux/sites.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/symbols.h"

#define MAX_NOTES 4096
#define MAX_ALIASES 1024
/* Without data symbols, kallsyms leaves out the functions that run at exit: fewer than this. */
#define EXIT_FUNCTIONS_PER_THOUSAND 20
/* A pahole that leaves out the functions which it is unsure of leaves out more than this. */
#define SKIPPED_FUNCTIONS_PER_THOUSAND 1

struct types_file {
	bool has_build_id; /* the guest's, and so is surely of this build */
	char path[];
};

struct types_file *types_file_open(const char *path)
{
	struct types_file *file = allocate(1, sizeof(*file) + strlen(path) + 1);

	if (file)
		memcpy(file->path, path, strlen(path) + 1);
	return file;
}

void types_file_close(struct types_file *file)
{
	free(file);
}

/* Is there a symbol of this name, or a clone of it? */
static bool guest_has_function(const struct kernel *kernel, const char *name)
{
	size_t length = strlen(name);

	hash_index_for_each(item, &kernel->symbols.core.index, name_hash(name)) {
		const char *listed = kernel->symbols.core.list.items[item].name;

		if (!strncmp(listed, name, length) && (!listed[length] || listed[length] == '.'))
			return true;
	}
	return false;
}

/* The build describes a kfunc with implicit arguments a second time, as NAME_impl. */
static bool is_second_description(const struct kernel *kernel, const char *name)
{
	const char *suffix = strrchr(name, '_');
	char stem[SYMBOL_MAX_NAME];

	if (!suffix || strcmp(suffix, "_impl") != 0)
		return false;
	snprintf(stem, sizeof(stem), "%.*s", (int)(suffix - name), name);
	return guest_has_function(kernel, stem);
}

static int check_functions(const struct kernel *kernel)
{
	const struct btf *btf = kernel->types.core->btf;
	const char *example = NULL;
	size_t functions = 0;
	size_t missing = 0;

	for (uint32_t id = 1; id < btf__type_cnt(btf); id++) {
		const struct btf_type *record = btf__type_by_id(btf, id);
		const char *name = btf__name_by_offset(btf, record->name_off);

		if (!btf_is_func(record))
			continue;
		functions++;
		if (!guest_has_function(kernel, name) && !is_second_description(kernel, name)) {
			example = name;
			missing++;
		}
	}
	if (missing * 1000 >
	    (kernel->symbols.lists_data ? 0 : functions * EXIT_FUNCTIONS_PER_THOUSAND))
		return error_set("the guest lacks %zu of its %zu functions, such as %.80s", missing,
				 functions, example);
	return 0;
}

/* Has the file a function of any name that this address bears? It need have none for a clone. */
static bool is_described(const struct kernel *kernel, gva_t function, bool *is_global)
{
	struct symbol symbol;

	for (size_t i = 0; i < MAX_ALIASES && symbol_alias(kernel, function, i, &symbol); i++) {
		if (strchr(symbol.name, '.') ||
		    types_lookup(kernel->types.core, symbol.name, BTF_KIND_FUNC, 0))
			return true;
		*is_global |= symbol.type == 'T';
	}
	return false;
}

/*
 * A file that describes next to all callsites was made to describe each one. But clang renames a
 * static function after its alias, and BTF then has it under neither name.
 */
static int check_sites(const struct kernel *kernel)
{
	struct ftrace_sites sites = { 0 };
	size_t count = sites_read(kernel, &sites) ? 0 : sites.list.count;
	const char *example = NULL;
	size_t missing = 0;

	for (size_t i = 0; i < count; i++) {
		const struct ftrace_site *site = &sites.list.items[i];
		bool is_global = false;

		if (site->module || is_described(kernel, site->function, &is_global))
			continue;
		missing++;
		if (is_global)
			example = site->name;
	}
	free(sites.list.items);
	if (example && missing * 1000 < count * SKIPPED_FUNCTIONS_PER_THOUSAND &&
	    !settings_built_by_clang(kernel))
		return error_set("it lacks %zu of the guest's functions, such as %.80s", missing,
				 example);
	return 0;
}

static const char *variable_name(const struct kernel *kernel, const struct btf_var_secinfo *place)
{
	struct type variable = { kernel->types.core->btf, place->type };

	return type_string(variable, type_record(variable)->name_off);
}

static bool has_symbol_at(const struct kernel *kernel, const char *name, uint32_t low_bits)
{
	struct symbol symbol;

	for (size_t i = 0; i < MAX_ALIASES && symbol_find(kernel, name, i, &symbol); i++) {
		if ((uint32_t)symbol.address == low_bits)
			return true;
	}
	return false;
}

/* They lie one behind the other, so nearly any change of a struct among them moves some. */
static int check_per_cpu_variables(const struct kernel *kernel)
{
	const struct types *types = kernel->types.core;
	const struct btf_type *section = type_record((struct type){
		types->btf, types_lookup(types, ".data..percpu", BTF_KIND_DATASEC, 0) });
	const char *first = NULL;
	uint32_t start = 0;

	for (size_t i = 0; i < btf_vlen(section); i++) {
		const struct btf_var_secinfo *place = &btf_var_secinfos(section)[i];
		const char *name = variable_name(kernel, place);
		struct symbol symbol, namesake;

		if (!symbol_find(kernel, name, 0, &symbol))
			continue;
		if (first && !has_symbol_at(kernel, name, start + place->offset))
			return error_set(
				"the per-CPU variables %.80s and %.80s are not as far apart as it says",
				first, name);
		if (!first && !symbol_find(kernel, name, 1, &namesake)) {
			first = name;
			start = symbol.address - place->offset;
		}
	}
	return 0;
}

/* The first task points to itself and to other known variables from all over its struct. */
static int check_init_task(const struct kernel *kernel)
{
	static const char *const pointers[][2] = {
		{ "real_parent", "init_task" }, { "group_leader", "init_task" },
		{ "stack", "init_stack" },	{ "thread_pid", "init_struct_pid" },
		{ "files", "init_files" },	{ "nsproxy", "init_nsproxy" },
		{ "signal", "init_signals" },	{ "sighand", "init_sighand" },
	};
	static const char comm[] = "swapper";
	gva_t task = core_symbol(kernel, "init_task");
	char name[sizeof(comm) - 1];

	for (size_t i = 0; i < ARRAY_SIZE(pointers); i++) {
		gva_t expected = core_symbol(kernel, pointers[i][1]);
		struct field field = field_find(kernel, "task_struct", pointers[i][0]);

		if (expected && field_read(kernel, task, field) != expected)
			return error_set("task_struct.%s is not where it says", pointers[i][0]);
	}
	if (kernel_read(kernel, task + field_find(kernel, "task_struct", "comm").offset, name,
			sizeof(name)) ||
	    memcmp(name, comm, sizeof(name)) != 0)
		return error_set("task_struct.comm is not where it says");
	return 0;
}

static bool read_at(int fd, uint64_t offset, void *to, size_t size)
{
	return pread(fd, to, size, (off_t)offset) == (ssize_t)size;
}

/* The kernel's image holds its notes, and among them the same one. */
static int check_notes(struct types_file *file, const struct kernel *kernel, const uint8_t *notes,
		       size_t size)
{
	Elf64_Nhdr note;

	for (size_t at = 0, length; at + sizeof(note) <= size; at += length) {
		memcpy(&note, notes + at, sizeof(note));
		length = sizeof(note) + align_up(note.n_namesz, 4) + align_up(note.n_descsz, 4);
		if (length > size - at || note.n_type != NT_GNU_BUILD_ID || note.n_namesz != 4 ||
		    memcmp(notes + at + sizeof(note), ELF_NOTE_GNU, 4) != 0)
			continue;
		if (!image_search(&kernel->space, kernel->space.image, notes + at, length))
			return error_set("its build ID is another");
		file->has_build_id = true;
	}
	return 0;
}

static int check_build_id(struct types_file *file, const struct kernel *kernel)
{
	AUTO_CLOSE fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	uint8_t notes[MAX_NOTES];
	Elf64_Shdr section;
	Elf64_Ehdr header;

	if (fd < 0 || !read_at(fd, 0, &header, sizeof(header)) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64)
		return 0;
	for (size_t i = 0; i < header.e_shnum && read_at(fd, header.e_shoff + i * sizeof(section),
							 &section, sizeof(section));
	     i++) {
		size_t size = MIN(section.sh_size, sizeof(notes));

		if (section.sh_type == SHT_NOTE && read_at(fd, section.sh_offset, notes, size) &&
		    check_notes(file, kernel, notes, size))
			return -1;
	}
	return 0;
}

static int refuse(const struct types_file *file, const struct kernel *kernel)
{
	return error_set(
		"--btf %s does not describe the guest's kernel %s: %s; give the BTF of this very build",
		file->path, kernel->release, error_text());
}

/*
 * These checks rest on habits of the kernel and of the tools that make BTF, which may change. So a
 * file that has the guest's build ID is spared them.
 */
static int check_likeness(const struct kernel *kernel)
{
	if (check_functions(kernel) || check_per_cpu_variables(kernel) ||
	    sizes_check_variables(kernel))
		return -1;
	return sizes_check_slabs(kernel);
}

int types_file_check_image(struct types_file *file, const struct kernel *kernel,
			   const struct types *own)
{
	if (check_build_id(file, kernel) || check_init_task(kernel) ||
	    (!file->has_build_id && check_likeness(kernel)) ||
	    (own && types_compare(kernel->types.core, own)))
		return refuse(file, kernel);
	return 0;
}

/* By now a kernel that lists no variables has shown more of them, and a young one has its slabs. */
int types_file_check_settled(const struct types_file *file, const struct kernel *kernel)
{
	if (!file->has_build_id && (check_likeness(kernel) || check_sites(kernel)))
		return refuse(file, kernel);
	return 0;
}
