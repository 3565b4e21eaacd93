/* --root and --share: the folders of the host that the guest sees, and where it sees them. */
#pragma once

#include "vmm/base/file.h"
#include "vmm/machine/exec/packing.h"

/* Checks them, sets the packing's `root`, `start` and `starts_here`, and plans for the root. */
int folders_settle(struct packing *packing);

/* Plans to mount the shares, and to enter `start` after that. */
int folders_share(struct packing *packing);

/* A file as the guest will find it in --root, with links that stay inside. Empty if there is none.
 */
struct mapped_file folders_map_in_root(const struct packing *packing, const char *path);
