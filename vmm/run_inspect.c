/* --list, --ps, --lsmod, --dmesg and --stacks. They are written once the guest has been let go. */
#include <errno.h>

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/control/collect.h"
#include "vmm/output/file.h"
#include "vmm/run.h"

static const char *path_of(const struct options *options)
{
	return options->outputs.count ? options->outputs.items[0].path : NULL;
}

static int style_of(const struct options *options, enum style *style)
{
	if (output_style(path_of(options), options->format, style))
		return -1;
	if (*style == STYLE_COLOR && options->no_color)
		*style = STYLE_TEXT;
	return 0;
}

int run_inspect_check(const struct options *options)
{
	struct output_file file;
	enum style style;

	if (style_of(options, &style) || file_open(&file, path_of(options)))
		return -1;
	return file_finish(&file);
}

static int list_functions(struct run *run, struct buffer *text, enum style style)
{
	struct engine *engine = run->target.engine;
	const char *unmatched;

	if (collect_functions(text, engine, &run->options->list.functions, style, &unmatched))
		return -1;
	return unmatched ? engine_explain_unmatched(engine, unmatched) : 0;
}

int run_inspect(struct run *run, struct buffer *text)
{
	const struct options *options = run->options;
	const bool wanted[] = {
		[LISTING_TASKS] = options->ps,
		[LISTING_MODULES] = options->lsmod,
		[LISTING_LOG] = options->dmesg,
		[LISTING_STACKS] = options->stacks,
	};
	struct kernel *kernel = engine_kernel(run->target.engine);
	enum style style;

	if (style_of(options, &style))
		return -1;
	/* On a wrecked guest one listing may fail; the others are worth the more. */
	if (options->list.functions.count && list_functions(run, text, style))
		run_end_in_error(run);
	for (enum listing_kind kind = 0; kind < ARRAY_SIZE(wanted); kind++) {
		if (!wanted[kind])
			continue;
		if (text->size && style != STYLE_JSON)
			buffer_putc(text, '\n');
		if (collect_listing(text, run->target.engine, kernel, kind, style))
			run_end_in_error(run);
	}
	return 0;
}

int run_inspect_write(const struct options *options, const struct buffer *text)
{
	struct output_file file;

	if (file_open(&file, path_of(options)))
		return -1;
	file_claim(&file, true);
	file_write(&file, text->data, text->size);

	bool reader_left = file.failure == EPIPE;

	return file_finish(&file) && !reader_left ? -1 : 0;
}
