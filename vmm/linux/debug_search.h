/*
 * Where the host has debuginfo. A file is taken only if it has DWARF and the guest's build ID. One
 * search serves all the kernels of a run.
 */
#pragma once

#include "vmm/linux/debug_elf.h"
#include "vmm/linux/debug_index.h"
#include "vmm/linux/names.h"
#include "vmm/machine/errand.h"

/* The caller sets the first part, whose paths it keeps, and zeroes the rest. */
struct debug_search {
	const char *const *given; /* by --debuginfo: files and folders */
	size_t given_count;
	const char *vmlinux; /* that goes with --kernel, or NULL */
	bool vmlinux_is_certain; /* then it counts as given, but need have no DWARF */
	VECTOR(const char *) module_places; /* other files and folders of the run; owned */
	struct errands errands;

	char *tree; /* the build folder in which the kernel's was found */
	bool is_from_server; /* the kernel's */
	struct debug_index index;
	uint64_t indexed_at;
	struct name_pool told;
};

/* Refuses a path of --debuginfo that can be of no use to any kernel. */
int debug_search_check_path(const char *path);

/* Is there a file that must be refused if it is of another build? */
bool debug_search_is_guided(const struct debug_search *search);

/*
 * `*out` is NULL if there is none. Fails if the user has named only kernels of other builds.
 * `release` is untrusted.
 */
int debug_search_kernel(struct debug_search *search, const char *release,
			const struct build_ids *ids, struct debug_elf **out);

/* From debuginfod, if the user has set that up. NULL if there is none. */
struct debug_elf *debug_search_fetch_kernel(struct debug_search *search,
					    const struct build_ids *ids);

/* Is it worth reading the module's build ID, even though the kernel has no debuginfo? */
bool debug_search_knows_module(struct debug_search *search, const char *release, const char *name);

/* NULL if there is none. A namesake of another build is told of. */
struct debug_elf *debug_search_module(struct debug_search *search, const char *release,
				      const char *name, const struct build_ids *ids);

/* Logs a line, unless this run has logged the same before. */
void debug_search_tell(struct debug_search *search, const char *format, ...) PRINTF_LIKE(2, 3);

void debug_search_free(struct debug_search *search);
