/* Makes the records of proto/module_index.h for one folder. */
#pragma once

#include "proto/module_index.h"
#include "vmm/base/buffer.h"

/*
 * Appends them, from depmod's lists if it has been run there, and else from the modules themselves:
 * in a build tree those of modules.order, and elsewhere all below the folder.
 */
int module_list_folder(struct buffer *index, const char *folder);

static inline struct module_cursor module_list_start(const struct buffer *index)
{
	return (struct module_cursor){ .next = index->data ?: "",
				       .end = (index->data ?: "") + index->size };
}

bool folder_has(const char *folder, const char *name);
