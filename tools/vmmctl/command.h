/* What vmmctl was asked to do. */
#pragma once

#include "vmm/base/flags.h"
#include "vmm/client/connection.h"

struct command {
	const char *socket;
	const char *name;
	VECTOR(const char *) operands;
	bool json;
	bool no_color;
	bool help;
	bool version;

	struct flags_tracers tracers;
	bool keep;
	uint64_t duration;
	const char *on_full;
	uint64_t rows;
	bool wall_clock;

	const char *state;
	const char *sort;
	uint64_t interval;

	char *const *tool; /* the words after `bpf` */
};

/* Fills a zeroed command, which the caller frees in any case. */
int command_parse(struct command *command, char *const *arguments);
void command_free(struct command *command);

/* New params that ask for the kind of output that the command wants. */
struct json_object *command_params(const struct command *command);

bool command_is(const struct command *command, const char *name);

/* Is it ps, stacks, triage or top? Their params also say which rows to show, and how wide. */
bool command_takes_view(const struct command *command);
void command_add_view(const struct command *command, struct json_object *params);

/* Prints text as it is, an array one item per line, and any other object on one line. */
void command_print(struct json_object *result);

/* Attaches the tracers, and prints their events until they end or the user has had enough. */
int command_trace(const struct command *command, struct connection *connection);

/* Shows frames until the duration is over or the user has had enough. */
int command_top(const struct command *command, struct connection *connection);

/* Runs the BPF tool. Returns its exit status, or -1. */
int command_bpf(const struct command *command);
