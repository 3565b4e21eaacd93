#include "vmm/run/options.h"

#include "vmm/client/screen.h"
#include "vmm/output/file.h"
#include "vmm/output/output.h"

int options_find_kernel(struct options *options)
{
	if (options->machine.kernel &&
	    kernel_tree_choose(options->machine.kernel, &options->kernel))
		return -1;
	options->machine.kernel = options->kernel.image;
	return 0;
}

void options_free(struct options *options)
{
	kernel_choice_free(&options->kernel);
	free((void *)options->debuginfo.items);
	for (size_t i = 0; i < options->disks.count; i++)
		free((char *)options->disks.items[i].path);
	free(options->disks.items);
	free((void *)options->copies.items);
	free((void *)options->shares.items);
	free((void *)options->modules.items);
	free((void *)options->handlers.items);
	free((void *)options->fail_on_log.items);
	free((void *)options->ignore_log.items);
	for (size_t i = 0; i < options->labels.count; i++)
		free(options->labels.items[i]);
	free((void *)options->labels.items);
	free(options->outputs.items);
	free((void *)options->file_words.items);
	free((void *)options->qemu_words.items);
	buffer_free(&options->file_text);
	flags_tracers_free(&options->tracers);
	spec_free(&options->list);
}

bool options_may_trace(const struct options *options)
{
	return options->tracers.list.count || options->socket || options->bpf;
}

bool options_lists(const struct options *options)
{
	return options->list.functions.count || options->triage || options->ps || options->lsmod ||
	       options->dmesg || options->stacks;
}

bool options_inspect(const struct options *options)
{
	return options_lists(options) || options->top;
}

struct view options_view(const struct options *options)
{
	struct view view = options->view;

	view.rows = options->rows;
	view.interval = options->interval;
	if (file_names_stdout(options_first_output(options)))
		view.columns = screen_columns();
	return view;
}

const char *options_first_output(const struct options *options)
{
	return options->outputs.count ? options->outputs.items[0].path : NULL;
}

int options_style(const struct options *options, enum style *style)
{
	if (output_style(options_first_output(options), options->format, style))
		return -1;
	if (*style == STYLE_COLOR && options->no_color)
		*style = STYLE_TEXT;
	return 0;
}

bool options_fail_on_log(const struct options *options)
{
	return options->fail_on || options->fail_on_log.count;
}

bool options_follow_reboots(const struct options *options)
{
	if (options->on_reboot)
		return options->on_reboot == ON_REBOOT_CONTINUE;
	return !machine_config_launches(&options->machine);
}

bool options_follow_stops(const struct options *options)
{
	return options->wait && options_follow_reboots(options);
}
