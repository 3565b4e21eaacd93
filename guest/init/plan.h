/* Takes the steps of EXEC_PLAN. */
#pragma once

#include "guest/init/text.h"
#include "proto/exec.h"

struct plan {
	uint64_t token;
	const char *program;
	const char *arguments[EXEC_MOST_WORDS + 1];
	const char *variables[EXEC_MOST_WORDS + 1];
	size_t argument_count;
	size_t variable_count;
	const char *lack; /* what EXEC_EXPECT has found missing, or NULL */
};

/* Returns 0 with `program` set, or -1 with `text_problem` set. */
int plan_follow(struct plan *plan);
