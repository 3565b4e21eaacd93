/* Where a run's trace and its guest's console go. */
#pragma once

#include "vmm/output/output.h"
#include "vmm/run/options.h"

/* Start with `console` at -1. */
struct files {
	struct outputs *outputs;
	int console; /* a file that we opened, or -1 */
	bool shows_notices; /* an output puts them where the user looks */
	bool terminal_is_taken; /* by the console or an output, so a progress line would disturb */
};

int files_open_outputs(struct files *files, const struct options *options);

/* Sets the configuration's descriptors. A file keeps its contents until files_claim_console(). */
int files_open_console(struct files *files, const struct options *options,
		       struct machine_config *config);
void files_claim_console(const struct files *files);
