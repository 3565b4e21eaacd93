#include "vmm/linux/per_cpu.h"

#include "vmm/linux/btf.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/symbols.h"

static const struct btf_type *section_of(const struct types *types)
{
	return type_record((struct type){
		types->btf, types_lookup(types, ".data..percpu", BTF_KIND_DATASEC, 0) });
}

/* Fills in the type, and gives the variable's place in its section; or NULL. */
static const struct btf_var_secinfo *describe(const struct types *types, const char *name,
					      struct per_cpu_variable *out)
{
	uint32_t id = types ? types_lookup(types, name, BTF_KIND_VAR, 0) : 0;
	const struct btf_type *section = id ? section_of(types) : NULL;

	for (size_t i = 0; section && i < btf_vlen(section); i++) {
		if (btf_var_secinfos(section)[i].type != id)
			continue;
		out->type = (struct type){ types->btf,
					   type_record((struct type){ types->btf, id })->type };
		out->is_ambiguous |= types_lookup(types, name, BTF_KIND_VAR, 1) != 0;
		return &btf_var_secinfos(section)[i];
	}
	return NULL;
}

static bool is_in_core_section(const struct kernel *kernel, gva_t address)
{
	struct symbol start, end;

	return symbol_find(kernel, "__per_cpu_start", 0, &start) &&
	       symbol_find(kernel, "__per_cpu_end", 0, &end) && address >= start.address &&
	       address < end.address;
}

/* From a variable that has both an address, as the exported ones do, and a place in BTF. */
static bool find_core_section(const struct kernel *kernel, gva_t *out)
{
	const struct types *types = kernel->types.core;
	const struct btf_type *section = section_of(types);

	for (size_t i = 0; i < btf_vlen(section); i++) {
		const struct btf_var_secinfo *place = &btf_var_secinfos(section)[i];
		struct type variable = { types->btf, place->type };
		const char *name = type_string(variable, type_record(variable)->name_off);
		struct symbol symbol;

		if (symbol_find(kernel, name, 0, &symbol) && !symbol.module &&
		    !range_has(kernel->space.text, symbol.address) &&
		    !types_lookup(types, name, BTF_KIND_VAR, 1)) {
			*out = symbol.address - place->offset;
			return true;
		}
	}
	return false;
}

static bool find_unlisted(const struct kernel *kernel, const char *name,
			  struct per_cpu_variable *out)
{
	const struct btf_var_secinfo *place = describe(kernel->types.core, name, out);

	if (!place || kernel->symbols.lists_data || !find_core_section(kernel, &out->address))
		return false;
	out->address += place->offset;
	return true;
}

bool per_cpu_variable_find(const struct kernel *kernel, const char *name,
			   struct per_cpu_variable *out)
{
	struct symbol symbol, other;

	*out = (struct per_cpu_variable){ 0 };
	if (!symbol_find(kernel, name, 0, &symbol))
		return find_unlisted(kernel, name, out);
	if (range_has(kernel->space.text, symbol.address))
		return false;
	out->address = symbol.address;
	out->is_ambiguous = symbol_find(kernel, name, 1, &other) && other.address != symbol.address;
	return describe(types_of_module(kernel, symbol.module), name, out) ||
	       is_in_core_section(kernel, symbol.address);
}

bool per_cpu_excludes(const struct kernel *kernel, gva_t address)
{
	struct symbol symbol;
	gva_t start;

	if (is_in_core_section(kernel, address) ||
	    (find_core_section(kernel, &start) &&
	     address - start < section_of(kernel->types.core)->size))
		return false;
	return range_has(kernel->space.image, address) || symbol_at(kernel, address, &symbol);
}
