#include "tools/vmmctl/command.h"

#include <stdio.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/client/screen.h"

static int take_text(struct flags *flags, const char **text)
{
	if (*text)
		return error_of(ERROR_USAGE, "%s is given twice", flags->name);
	*text = flags_value(flags);
	return *text ? 0 : -1;
}

static int take_format(struct command *command, struct flags *flags)
{
	const char *value = flags_value(flags);
	int choice = value ? flags_choice("--format", value, "text|jsonl|json") : -1;

	command->json = choice > 0;
	return choice < 0 ? -1 : 0;
}

static int take_rows(struct command *command, struct flags *flags)
{
	const char *value = flags_value(flags);

	return value ? flags_number("--rows", value, 1, UINT32_MAX, &command->rows) : -1;
}

static int take_interval(struct command *command, struct flags *flags)
{
	const char *value = flags_value(flags);

	return value ? flags_time("--interval", value, &command->interval) : -1;
}

static int take_flag(struct command *command, struct flags *flags, const char **duration)
{
	const struct {
		const char *name;
		bool is_switch;
		void *member;
	} known[] = {
		{ "--socket", false, &command->socket },
		{ "--duration", false, duration },
		{ "--on-full", false, &command->on_full },
		{ "--state", false, &command->state },
		{ "--sort", false, &command->sort },
		{ "--json", true, &command->json },
		{ "--keep", true, &command->keep },
		{ "--wall-clock", true, &command->wall_clock },
		{ "--no-color", true, &command->no_color },
		{ "--help", true, &command->help },
		{ "-h", true, &command->help },
		{ "--version", true, &command->version },
	};
	struct nearest nearest = { .wanted = flags->name };
	int taken = flags_tracer(flags, &command->tracers);

	if (taken)
		return taken < 0 ? -1 : 0;
	if (flags_is(flags, "--format"))
		return take_format(command, flags);
	if (flags_is(flags, "--rows"))
		return take_rows(command, flags);
	if (flags_is(flags, "--interval"))
		return take_interval(command, flags);
	for (size_t i = 0; i < ARRAY_SIZE(known); i++) {
		nearest_offer(&nearest, known[i].name);
		if (!flags_is(flags, known[i].name))
			continue;
		if (!known[i].is_switch)
			return take_text(flags, known[i].member);
		*(bool *)known[i].member = true;
		return flags_no_value(flags);
	}
	return flags_unknown(flags, &nearest);
}

bool command_is(const struct command *command, const char *name)
{
	return command->name && !strcmp(command->name, name);
}

static bool is_trace(const struct command *command)
{
	return command_is(command, "trace");
}

bool command_takes_view(const struct command *command)
{
	return command_is(command, "ps") || command_is(command, "stacks") ||
	       command_is(command, "triage") || command_is(command, "top");
}

static int take_word(struct command *command, const struct flags *flags)
{
	struct flags as_flag = { .name = "--trace", .attached = flags->word, .rest = flags->rest };

	if (!command->name) {
		command->name = flags->word;
		command->tool = command_is(command, "bpf") ? flags->rest : NULL;
		return 0;
	}
	if (!is_trace(command))
		return vector_push(&command->operands, flags->word);
	/* `trace PATTERN` is short for `trace --trace PATTERN`. */
	if (!command->tracers.list.count)
		return flags_tracer(&as_flag, &command->tracers) < 0 ? -1 : 0;
	return flags_unknown(flags, NULL);
}

static int check_view(const struct command *command, bool has_duration)
{
	bool is_top = command_is(command, "top");
	const struct {
		bool is_misplaced;
		const char *flag, *commands;
	} flags[] = {
		{ has_duration && !is_top && !is_trace(command), "--duration", "trace and top" },
		{ command->sort && !is_top, "--sort", "top" },
		{ command->interval && !is_top && !command_is(command, "triage"), "--interval",
		  "top and triage" },
		{ command->state && !command_is(command, "ps") && !command_is(command, "stacks"),
		  "--state", "ps and stacks" },
		{ command->rows && !is_trace(command) && !command_takes_view(command), "--rows",
		  "trace, top, triage, ps and stacks" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(flags); i++)
		if (flags[i].is_misplaced)
			return error_of(ERROR_USAGE, "%s takes no %s: that is for %s",
					command->name, flags[i].flag, flags[i].commands);
	return command->sort && screen_order_of("--sort", command->sort) < 0 ? -1 : 0;
}

static int check(struct command *command, const char *duration)
{
	bool lasts = duration || command->on_full || command->rows || command->wall_clock;

	if (!command->name)
		return error_of(ERROR_USAGE, "give a command, such as status; see --help");
	if (!is_trace(command) && (command->tracers.list.count || command->keep ||
				   command->on_full || command->wall_clock))
		return error_of(ERROR_USAGE, "%s takes no tracer flags: those are for trace",
				command->name);
	if (command->tool && (!command->tool[0] || command->tool[0][0] == '-'))
		return error_of(
			ERROR_USAGE,
			"bpf takes the rest of the line, as in: --socket PATH bpf biolatency");
	if (check_view(command, duration))
		return -1;
	if (is_trace(command) && !command->tracers.list.count)
		return error_of(ERROR_USAGE, "trace needs functions, as in: trace --trace 'vfs_*'");
	if (command->keep && lasts)
		return error_of(
			ERROR_USAGE,
			"--keep returns at once, so it takes no --duration, --on-full, --rows or --wall-clock");
	if (duration && flags_time("--duration", duration, &command->duration))
		return -1;
	return flags_tracers_finish(&command->tracers);
}

int command_parse(struct command *command, char *const *arguments)
{
	struct flags flags = { .rest = arguments };
	const char *duration = NULL;

	while (!command->tool && flags_next(&flags)) {
		/* An expression may begin with a minus sign. */
		bool is_flag = !strncmp(flags.name, "--", 2) || flags_is(&flags, "-h");

		if (!is_flag)
			flags.name[0] = '\0';
		if (is_flag ? take_flag(command, &flags, &duration) : take_word(command, &flags))
			return -1;
		if (command->help || command->version)
			return 0;
	}
	if (!command->socket)
		command->socket = getenv("EXOTRACE_SOCKET");
	return check(command, duration);
}

void command_free(struct command *command)
{
	flags_tracers_free(&command->tracers);
	free((void *)command->operands.items);
}

struct json_object *command_params(const struct command *command)
{
	struct json_object *params = json_object_new_object();
	bool color = !command->no_color && output_wants_color(STDOUT_FILENO);

	if (!command->json)
		json_object_object_add(params, "format",
				       json_object_new_string(color ? "color" : "text"));
	return params;
}

void command_add_view(const struct command *command, struct json_object *params)
{
	if (command->state)
		json_object_object_add(params, "state", json_object_new_string(command->state));
	if (command->sort)
		json_object_object_add(params, "sort", json_object_new_string(command->sort));
	if (command->rows)
		json_object_object_add(params, "rows", json_object_new_uint64(command->rows));
	if (command->interval)
		json_object_object_add(
			params, "interval",
			json_object_new_double((double)command->interval / NS_PER_SECOND));
	if (screen_columns())
		json_object_object_add(params, "columns", json_object_new_uint64(screen_columns()));
}

static void print_line(struct json_object *object)
{
	puts(json_object_to_json_string_ext(object, JSON_C_TO_STRING_PLAIN |
							    JSON_C_TO_STRING_NOSLASHESCAPE));
}

void command_print(struct json_object *result)
{
	if (json_object_is_type(result, json_type_string))
		fputs(json_object_get_string(result), stdout);
	else if (!json_object_is_type(result, json_type_array))
		print_line(result);
	else
		for (size_t i = 0; i < json_object_array_length(result); i++)
			print_line(json_object_array_get_idx(result, i));
}
