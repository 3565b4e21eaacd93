/* Files that save time at the next start, in $XDG_CACHE_HOME/exotrace or ~/.cache/exotrace. */
#pragma once

#include "vmm/base/util.h"

/* A malloc'ed path in the folder for this kind of file, which is made. NULL if there is no home. */
char *cache_path(const char *kind, const char *name);

/* Others see the file whole or not at all. */
int cache_write(const char *path, const void *bytes, size_t size);
