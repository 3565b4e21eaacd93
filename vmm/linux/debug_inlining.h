/* Where else the code of a function is. */
#pragma once

#include "vmm/base/buffer.h"
#include "vmm/linux/debug_file.h"

/* For the function at `address`: appends "is also inlined in F at FILE:LINE" or the like, if so. */
bool debug_describe_inlining(struct debug_file *file, Dwarf_Addr address, struct buffer *out);
