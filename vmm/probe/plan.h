/* Compiles a site's needs to the cheapest steps that serve them. */
#pragma once

#include "vmm/probe/setup.h"

/*
 * Sets the site's path and its ops but for the journal. Returns where the site may jump to without
 * any step, or 0. Sets `steps.failed` if there was no room, and then the site does nothing.
 */
gva_t plan_site(struct setup *setup, struct site *site);

/* The path that these needs take, but for a direct jump. */
enum site_path plan_path(const struct setup *setup, const struct site *site,
			 const struct needs *needs);

/*
 * Before marked sites are planned. While any calls the kernel to read memory, all that count must
 * leave out what that calls in turn, so this marks them when that begins or ends.
 */
void plan_follow_readers(struct setup *setup);

/* The part of the ops that never changes, since a call may be under way in any earlier step. */
void plan_constants(struct site *site);

/* Can its returns be traced? */
bool plan_can_wrap(const struct site *site);
