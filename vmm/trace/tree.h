/* Holds back the events under a call until its return says whether they are wanted. */
#pragma once

#include "vmm/trace/deliver.h"

#define TREE_FULL SIZE_MAX

enum tree_fate {
	TREE_UNDECIDED,
	TREE_KEPT,
	TREE_REJECTED, /* but for the calls in it that match by themselves */
	TREE_LOST,
};

struct tree *tree_create(void);

/* Returns the entry's place, or TREE_FULL. */
size_t tree_add_entry(struct delivery *delivery, struct tree *tree, const struct sighting *sighting,
		      struct site *site);
void tree_add_return(struct delivery *delivery, struct tree *tree, size_t place,
		     const struct sighting *sighting, struct expr_result condition);
void tree_miss_return(struct tree *tree, size_t place);

/* Sends or counts what it holds, and frees it. */
void tree_finish(struct delivery *delivery, struct tree *tree, struct tracer *tracer,
		 enum tree_fate fate);
