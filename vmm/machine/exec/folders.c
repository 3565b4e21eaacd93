#include "vmm/machine/exec/folders.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "vmm/base/error.h"

/* Each takes a slot on the guest's PCI bus. */
#define MOST_SHARES 16

struct share {
	const char *typed;
	char real[PATH_MAX];
};

static int resolve(const char *flag, const char *typed, char real[PATH_MAX])
{
	AUTO_CLOSE fd = open(typed, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0 || !realpath(typed, real))
		return error_errno("cannot open the %s folder '%s'", flag, typed);
	return 0;
}

/* The rest of a real path, from its slash on; NULL if it is not in the folder. */
static const char *within(const char *path, const char *folder)
{
	const char *rest = strcmp(folder, "/") ? text_behind(path, folder) : path;

	if (!*folder || !rest || (*rest && *rest != '/'))
		return NULL;
	return *rest ? rest : "/";
}

/* What lies outside the root keeps the host's path. */
static const char *guest_path(const struct packing *packing, const char *real)
{
	return within(real, packing->root) ?: real;
}

static int resolve_share(const struct packing *packing, size_t number, struct share *share)
{
	share->typed = packing->config->shares[number];
	if (resolve("--share", share->typed, share->real))
		return -1;
	if (strcmp(guest_path(packing, share->real), "/") != 0)
		return 0;
	return error_of(
		ERROR_USAGE,
		"--share %s would be the guest's whole root: share the folders in it that the guest is to write",
		share->typed);
}

int folders_settle(struct packing *packing)
{
	const struct machine_config *config = packing->config;
	char here[PATH_MAX];
	struct share share;

	if (config->share_count > MOST_SHARES)
		return error_of(ERROR_USAGE, "--share takes at most %d folders", MOST_SHARES);
	if (config->root && (resolve("--root", config->root, packing->root) ||
			     packing_export(packing, packing->root, EXEC_ROOT_TAG, false)))
		return -1;
	if (!getcwd(here, sizeof(here)))
		here[0] = '\0';
	packing->starts_here = *here && within(here, packing->root);
	for (size_t i = 0; i < config->share_count; i++) {
		if (resolve_share(packing, i, &share))
			return -1;
		packing->starts_here |= within(here, share.real) != NULL;
	}
	snprintf(packing->start, sizeof(packing->start), "%s",
		 packing->starts_here ? guest_path(packing, here) : "/");
	return 0;
}

static int outer_first(const void *left, const void *right)
{
	return strcmp(((const struct share *)left)->real, ((const struct share *)right)->real);
}

/* Like a copied file, a share is also found under the path that the user typed. */
static void offer_typed_path(struct packing *packing, const struct share *share)
{
	const char *path = guest_path(packing, share->real);
	char typed[PATH_MAX];
	size_t length = snprintf(typed, sizeof(typed), "%s", share->typed);

	while (length > 1 && length < sizeof(typed) && typed[length - 1] == '/')
		typed[--length] = '\0';
	/* First, or the link might take the folder's own place. The mount hides its mode. */
	packing_step(packing, EXEC_PLACE_FOLDER, path, "0");
	packing_step(packing, EXEC_OFFER_LINK, typed, path);
}

int folders_share(struct packing *packing)
{
	size_t count = packing->config->share_count;
	AUTO_FREE struct share *shares = allocate(count + 1, sizeof(*shares));

	if (!shares)
		return -1;
	for (size_t i = 0; i < count; i++) {
		if (resolve_share(packing, i, &shares[i]))
			return -1;
		offer_typed_path(packing, &shares[i]);
	}
	qsort(shares, count, sizeof(*shares), outer_first);
	for (size_t i = 0; i < count; i++) {
		char tag[MACHINE_TAG_SIZE];

		snprintf(tag, sizeof(tag), "exotrace-share%u", (uint8_t)i);
		if (packing_export(packing, shares[i].real, tag, true))
			return -1;
		packing_step(packing, EXEC_SHARE, guest_path(packing, shares[i].real), tag);
	}
	packing_step(packing, EXEC_ENTER, packing->start, NULL);
	return 0;
}

struct mapped_file folders_map_in_root(const struct packing *packing, const char *path)
{
	struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT };
	AUTO_FREE char *whole = path_join(*path == '/' ? "" : packing->start, path);

	/* This one needs no Linux 5.6 on the host. */
	if (!whole || !strcmp(packing->root, "/"))
		return file_map(whole);

	AUTO_CLOSE root = open(packing->root, O_PATH | O_CLOEXEC);
	AUTO_CLOSE fd = (int)syscall(SYS_openat2, root, whole, &how, sizeof(how));
	char name[32];

	snprintf(name, sizeof(name), "/proc/self/fd/%d", fd);
	return file_map(name);
}
