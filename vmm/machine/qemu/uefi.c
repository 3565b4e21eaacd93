#include "vmm/machine/qemu/uefi.h"

#include <fnmatch.h>
#include <glob.h>
#include <stdio.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/machine/qemu/monitor.h"
#include "vmm/machine/qemu/target.h"

/* Whether one of the globs in a list matches. */
static bool lists(json_object *object, const char *key, const char *word)
{
	json_object *list = reply_member(object, key);

	for (size_t i = 0; i < reply_length(list); i++) {
		if (!fnmatch(json_object_get_string(json_object_array_get_idx(list, i)) ?: "", word,
			     0))
			return true;
	}
	return false;
}

static bool fits_board(json_object *descriptor, const struct qemu_target *target)
{
	json_object *boards = reply_member(descriptor, "targets");

	for (size_t i = 0; i < reply_length(boards); i++) {
		json_object *board = json_object_array_get_idx(boards, i);

		if (!strcmp(reply_text(board, "architecture"), target->architecture) &&
		    lists(board, "machines", target->machine_family))
			return true;
	}
	return false;
}

static bool take_flash(json_object *mapping, const char *key, struct uefi_flash *out)
{
	json_object *file = reply_member(mapping, key);

	snprintf(out->path, sizeof(out->path), "%s", reply_text(file, "filename"));
	out->format = strcmp(reply_text(file, "format"), "qcow2") ? "raw" : "qcow2";
	return out->path[0] == '/' && !access(out->path, R_OK);
}

static bool take_descriptor(const char *path, const struct qemu_target *target, struct uefi *out)
{
	AUTO_REPLY *descriptor = json_object_from_file(path);
	json_object *mapping = reply_member(descriptor, "mapping");

	return lists(descriptor, "interface-types", "uefi") && fits_board(descriptor, target) &&
	       !lists(descriptor, "features", "enrolled-keys") &&
	       !lists(descriptor, "features", "requires-smm") &&
	       take_flash(mapping, "executable", &out->code) &&
	       take_flash(mapping, "nvram-template", &out->variables);
}

/* The user's come first, then the administrator's, then the distribution's. */
static void list_descriptors(glob_t *found)
{
	const char *own = getenv("XDG_CONFIG_HOME");
	const char *const folders[] = { own && *own ? own : "~/.config", "/etc", "/usr/share" };
	char pattern[PATH_MAX];

	for (size_t i = 0; i < ARRAY_SIZE(folders); i++) {
		snprintf(pattern, sizeof(pattern), "%s/qemu/firmware/*.json", folders[i]);
		glob(pattern, GLOB_TILDE | (i ? GLOB_APPEND : 0), NULL, found);
	}
}

/* A descriptor, even an empty one, hides those of its name in later folders. */
static bool is_hidden(const glob_t *found, size_t index)
{
	for (size_t i = 0; i < index; i++) {
		if (!strcmp(basename(found->gl_pathv[i]), basename(found->gl_pathv[index])))
			return true;
	}
	return false;
}

int uefi_find(const struct arch *arch, struct uefi *out)
{
	const struct qemu_target *target = target_of(arch);
	const char *best = NULL;
	glob_t found = { 0 };
	struct uefi offered;

	list_descriptors(&found);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		const char *name = basename(found.gl_pathv[i]);

		if ((best && strcmp(name, best) > 0) || is_hidden(&found, i) ||
		    !take_descriptor(found.gl_pathv[i], target, &offered))
			continue;
		best = name;
		*out = offered;
	}

	bool has_one = best;

	globfree(&found);
	if (has_one)
		return 0;
	return error_of(ERROR_UNSUPPORTED,
			"/usr/share/qemu/firmware describes no UEFI firmware for %s: install it "
			"(Debian has it in %s), or give QEMU your own after --",
			arch->name, target->uefi_package);
}
