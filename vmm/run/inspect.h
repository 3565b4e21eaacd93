/* --list, --triage, --ps and the like. They are written once the guest has been let go. */
#pragma once

#include "vmm/output/listing.h"
#include "vmm/run/ending.h"
#include "vmm/run/options.h"

/* Start with `options` set. */
struct inspection {
	const struct options *options;
	enum style style;
	struct view view;
	bool functions_done;
	enum listing_kind kind;
	struct listing *listing;
	struct buffer text;
	struct ending outcome; /* becomes the run's when all have been tried */
};

/* Refuses an output that cannot take them. */
int inspection_prepare(struct inspection *inspection);

/*
 * May wait. Only --list needs the engine. On a wrecked guest one listing may fail, and the others
 * are worth the more: so a failure leaves the rest to the next steps.
 */
int inspection_step(struct inspection *inspection, const struct served *served);
void inspection_free(struct inspection *inspection);
