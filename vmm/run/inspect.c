#include "vmm/run/inspect.h"

#include "vmm/base/error.h"
#include "vmm/output/file.h"

int inspection_prepare(struct inspection *inspection)
{
	const struct options *options = inspection->options;
	struct output_file file;

	inspection->view = options_view(options);
	if (options_style(options, &inspection->style) ||
	    file_open(&file, options_first_output(options)))
		return -1;
	return file_finish(&file);
}

static void add_function(void *context, const struct function *function)
{
	struct inspection *inspection = context;

	render_function(&inspection->text, inspection->style, function);
}

static int list_functions(struct inspection *inspection, struct engine *engine)
{
	const char *unmatched;
	int progress = engine_each_function(engine, &inspection->options->list.functions,
					    &(struct function_sink){ add_function, inspection },
					    &unmatched);

	inspection->functions_done = progress <= 0;
	if (progress)
		return progress;
	if (inspection->text.failed)
		return error_set("out of memory");
	return unmatched ? engine_explain_unmatched(engine, unmatched) : PROGRESS_MORE;
}

static int list(struct inspection *inspection, struct kernel *kernel)
{
	if (!inspection->listing) {
		if (inspection->text.size && inspection->style != STYLE_JSON)
			buffer_putc(&inspection->text, '\n');
		inspection->listing = listing_open(kernel, inspection->kind, inspection->style,
						   &inspection->text);
		if (inspection->listing)
			listing_set_view(inspection->listing, &inspection->view);
	}

	int progress = inspection->listing ? listing_step(inspection->listing) : -1;

	if (progress > 0)
		return progress;
	listing_close(inspection->listing);
	inspection->listing = NULL;
	inspection->kind++;
	return progress ?: PROGRESS_MORE;
}

int inspection_step(struct inspection *inspection, const struct served *served)
{
	const struct options *options = inspection->options;
	const bool wanted[] = {
		[LISTING_TRIAGE] = options->triage, [LISTING_TASKS] = options->ps,
		[LISTING_MODULES] = options->lsmod, [LISTING_LOG] = options->dmesg,
		[LISTING_STACKS] = options->stacks,
	};

	if (options->list.functions.count && !inspection->functions_done)
		return list_functions(inspection, served->engine);
	for (; inspection->kind < ARRAY_SIZE(wanted); inspection->kind++)
		if (wanted[inspection->kind])
			return list(inspection, served->target->kernel);
	return 0;
}

void inspection_free(struct inspection *inspection)
{
	listing_close(inspection->listing);
	buffer_free(&inspection->text);
}
