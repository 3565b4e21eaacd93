/* One site's bytes, as the guest means them and as our journal explains them. */
#pragma once

#include "arch/callsite.h"
#include "proto/abi.h"
#include "vmm/probe/runtime/text.h"

#define PATCH_BEFORE 4

struct patch_view {
	bool text_is_ours;
	bool literal_is_ours;
	/* Without our patch: */
	uint8_t bytes[PATCH_BEFORE + CALLSITE_MAX_SIZE];
	gva_t guest_ops;
	enum branch branch;
	gva_t target;
};

/* `ops` is the journal, and `ops_address` where the guest has it. */
int patch_look(struct text *text, const struct callsite *site, const struct exo_ops *ops,
	       gva_t ops_address, struct patch_view *out);

/* Adds to the batch what gives the site back to the guest. */
int patch_lift(struct text *text, const struct callsite *site, const struct patch_view *view);

/* Adds to the batch what makes the site hold `bytes`, and its literal name our ops. */
int patch_plant(struct text *text, const struct callsite *site, const struct patch_view *view,
		gva_t ops_address, const uint8_t *bytes);

static inline bool patch_is_there(const struct patch_view *view)
{
	return view->text_is_ours || view->literal_is_ours;
}

/* Whether a CPU in the middle of the site would be harmed by patch_lift(). */
static inline bool patch_lift_is_hazardous(const struct callsite *site,
					   const struct patch_view *view)
{
	return site->is_pair && view->text_is_ours && view->branch != BRANCH_NONE;
}
