/* Listings gathered in a buffer, for the flags and the methods that print them. */
#pragma once

#include "vmm/output/listing.h"
#include "vmm/trace/engine.h"

/* Keeps the engine going meanwhile, since a listing can take seconds. */
int collect_listing(struct buffer *out, struct engine *engine, struct kernel *kernel,
		    enum listing_kind kind, enum style style);

/* What any of the patterns matches, each site once. `unmatched` is a pattern without, or NULL. */
int collect_functions(struct buffer *out, struct engine *engine, const struct spec_list *patterns,
		      enum style style, const char **unmatched);
