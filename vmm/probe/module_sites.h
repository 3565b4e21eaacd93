/* Keeps a source's sites in step with the guest's modules, where ftrace has no records of them. */
#pragma once

#include "vmm/probe/table.h"

/* Offers each site of a module, or of the core kernel for NULL. */
typedef int (*site_lister)(struct table *table, const struct module *module);

/* Reads the core kernel's and all modules', unless that has been done. */
int module_sites_load(struct table *table, enum source_kind source, site_lister list);

/*
 * After table_refresh(), if they are loaded. Unless `watched`, a module may have been loaded again
 * in its old place without our hearing of it.
 */
int module_sites_refresh(struct table *table, enum source_kind source, site_lister list,
			 bool watched);

/*
 * For a lister, as table_add(). A module that comes back gets its old site, if the names and the
 * `shape` are the same pointers and its types are the same. The prototype is then freed.
 */
struct site *module_sites_offer(struct table *table, const char *prefix,
				const struct function *function, const void *shape);
