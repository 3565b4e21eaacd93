#include "vmm/run/files.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/output/file.h"
#include "vmm/run/spool.h"

static struct outputs *create_outputs(const struct options *options)
{
	struct output_options settings = {
		.labels = options->labels,
		.flight_size = options->flight,
		.no_color = options->no_color,
		.text = { options->rows, options->wall_clock },
	};

	return outputs_create(&settings);
}

/* Among several outputs, a lone --format is for those whose names say nothing. */
static int add_sharing_format(struct outputs *outputs, const char *path, const char *format,
			      bool *taken)
{
	if (!file_names_stdout(path) && strchr(basename(path), '.')) {
		if (!outputs_add(outputs, path, NULL))
			return 0;
		if (error_kind() != ERROR_USAGE)
			return -1;
	}
	*taken = true;
	return outputs_add(outputs, path, format);
}

static int add_outputs(const struct options *options, struct outputs *outputs)
{
	bool shared = options->format_count == 1 && options->outputs.count > 1, taken = false;

	for (size_t i = 0; i < options->outputs.count; i++) {
		const struct output_choice *output = &options->outputs.items[i];
		const char *format = options->format_count == 1 ? options->format : output->format;

		if (shared ? add_sharing_format(outputs, output->path, format, &taken) :
			     outputs_add(outputs, output->path, format))
			return -1;
		spool_watch(output->path);
	}
	if (shared && !taken)
		return error_of(
			ERROR_USAGE,
			"--format %s is for none of these outputs, whose names give their formats",
			options->format);
	return 0;
}

static bool writes_text_to_stdout(const struct options *options, const struct outputs *outputs)
{
	return outputs_use_stdout(outputs) && !options->flight &&
	       (!options->format || !strcmp(options->format, "text"));
}

int files_open_outputs(struct files *files, const struct options *options)
{
	struct outputs *outputs = create_outputs(options);
	bool has_results = options->tracers.list.count || options->format || options->flight ||
			   options->interval;

	files->outputs = outputs;
	if (!outputs)
		return -1;
	if (options_inspect(options) || options->cleanup)
		return 0;
	if (add_outputs(options, outputs))
		return -1;
	if (!options->outputs.count && has_results && outputs_add(outputs, NULL, options->format))
		return -1;
	files->terminal_is_taken = outputs_use_stdout(outputs) && isatty(STDOUT_FILENO);
	files->shows_notices = files->terminal_is_taken && writes_text_to_stdout(options, outputs);
	return 0;
}

int files_open_console(struct files *files, const struct options *options,
		       struct machine_config *config)
{
	const char *choice = options->console ? options->console : "stdio";
	bool inspect = options_inspect(options);

	if (!machine_config_launches(config) || !strcmp(choice, "none"))
		return 0;
	if (!strcmp(choice, "stdio") || !strcmp(choice, "-")) {
		bool shared = inspect || options->bpf || outputs_use_stdout(files->outputs);

		config->console_in = inspect || options->bpf ? -1 : STDIN_FILENO;
		config->console_out = shared ? STDERR_FILENO : STDOUT_FILENO;
		files->terminal_is_taken |= isatty(config->console_out);
		return 0;
	}
	files->console = open(choice, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666);
	if (files->console < 0)
		return error_errno("cannot write the console to %s", choice);
	config->console_out = files->console;
	return 0;
}

void files_claim_console(const struct files *files)
{
	struct stat file;

	if (files->console >= 0 && !fstat(files->console, &file) && S_ISREG(file.st_mode) &&
	    ftruncate(files->console, 0))
		lseek(files->console, 0, SEEK_END);
}
