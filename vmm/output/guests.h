/* What --guests prints. */
#pragma once

#include "vmm/machine/census.h"
#include "vmm/output/render.h"

/* A table, or one JSON line for each guest. */
void guests_render(struct buffer *out, enum style style, const struct census *census);
