#include "vmm/output/listing.h"

#include "vmm/base/error.h"
#include "vmm/linux/modules.h"
#include "vmm/output/log_lines.h"
#include "vmm/output/task_lines.h"
#include "vmm/output/text.h"
#include "vmm/output/triage.h"

#define STEP_NS (2 * NS_PER_MS)
/* Sixty ticks at 250 Hz, by which CPU time is counted. */
#define TRIAGE_INTERVAL_NS (250 * NS_PER_MS)

enum listing_phase {
	PHASE_BEGIN,
	PHASE_READ,
	PHASE_FIT, /* the columns to the tasks */
	PHASE_PRINT, /* the tasks or their stacks, which are sorted first */
};

struct listing {
	struct kernel *kernel;
	enum listing_kind kind;
	enum listing_phase phase;
	enum style style;
	struct view view;
	struct sheet sheet;

	struct printk_pass log;
	struct task_table tasks;
	struct task_lines lines;
	struct stack_survey *survey;
	struct stacks stacks;
	struct stack_groups groups;
	struct triage_facts triage;
	size_t printed_vcpus;
	size_t next; /* of the tasks or their groups */
	size_t shown; /* of those before it */
};

static void print_module(struct listing *listing, const struct module *module)
{
	/* As /proc/modules calls them. */
	static const char *const states[] = {
		[MODULE_LIVE] = "live",
		[MODULE_COMING] = "loading",
		[MODULE_GOING] = "unloading",
	};
	struct buffer *out = listing->sheet.out;
	size_t start = out->size;

	if (listing->sheet.json) {
		sheet_begin_object(&listing->sheet, "module");
		emit_member_string(out, "name", module->name);
		emit_member_number(out, "size", module->size);
		emit_member_number(out, "references", module->references);
		emit_member_string(out, "state", states[module->state]);
		buffer_puts(out, ",\"address\":");
		emit_json_address(out, module->text);
	} else {
		emit_name(out, ESCAPE_TEXT, module->name);
		emit_pad(out, start, 24);
		buffer_printf(out, " %9llu %5d %-9s ", (unsigned long long)module->size,
			      module->references, states[module->state]);
		emit_hex(out, module->text);
	}
	buffer_puts(out, listing->sheet.json ? "}\n" : "\n");
}

static int print_modules(struct listing *listing)
{
	struct sheet *sheet = &listing->sheet;
	size_t count;

	if (modules_refresh(listing->kernel))
		return -1;

	const struct module *modules = modules_get(listing->kernel, &count);

	if (!sheet->json) {
		paint(sheet->out, sheet->color, PAINT_BOLD);
		buffer_puts(sheet->out,
			    "MODULE                        SIZE  USED STATE     ADDRESS");
		paint(sheet->out, sheet->color, PAINT_OFF);
		buffer_putc(sheet->out, '\n');
	}
	for (size_t i = 0; i < count; i++)
		print_module(listing, &modules[i]);
	return 0;
}

static void print_log_record(void *sheet, const struct printk_record *record)
{
	log_lines_write(sheet, record, NULL);
}

static enum progress enter(struct listing *listing, enum listing_phase phase)
{
	listing->phase = phase;
	listing->next = listing->shown = 0;
	return PROGRESS_MORE;
}

/* Counts a row, and says whether there is room for it. JSON has room for all. */
static bool take_row(struct listing *listing)
{
	return ++listing->shown <= listing->view.rows || !listing->view.rows || listing->sheet.json;
}

static enum progress end_listing(struct listing *listing, const char *what)
{
	if (listing->view.states && !listing->shown && !listing->printed_vcpus &&
	    !listing->sheet.json)
		buffer_puts(listing->sheet.out, "-- no task is in such a state\n");
	if (listing->view.rows && listing->shown > listing->view.rows)
		sheet_more(&listing->sheet, listing->shown - listing->view.rows, what);
	return PROGRESS_DONE;
}

/* The next one that is to be shown, or NULL at the end. */
static const struct task_row *next_task(struct listing *listing)
{
	while (listing->next < listing->tasks.rows.count) {
		const struct task_row *row = &listing->tasks.rows.items[listing->next++];

		if (task_is_in(&row->task, listing->view.states) && take_row(listing))
			return row;
	}
	return NULL;
}

static enum progress fit_tasks(struct listing *listing)
{
	const struct task_row *row = listing->sheet.json ? NULL : next_task(listing);

	if (row) {
		task_lines_fit(&listing->lines, row);
		return PROGRESS_MORE;
	}
	if (listing->shown)
		task_lines_heading(&listing->lines, &listing->sheet);
	return enter(listing, PHASE_PRINT);
}

static enum progress print_task(struct listing *listing)
{
	const struct task_row *row = next_task(listing);

	if (!row)
		return end_listing(listing, "tasks");
	task_lines_row(&listing->lines, &listing->sheet, row);
	return PROGRESS_MORE;
}

static enum progress advance_tasks(struct listing *listing)
{
	switch (listing->phase) {
	case PHASE_BEGIN:
		return task_table_begin(&listing->tasks, listing->kernel, TASKS_BY_THREAD, NULL) ?:
			       enter(listing, PHASE_READ);
	case PHASE_READ:
		return task_table_step(&listing->tasks) ?: enter(listing, PHASE_FIT);
	case PHASE_FIT:
		return fit_tasks(listing);
	default:
		return print_task(listing);
	}
}

static enum progress begin_stacks(struct listing *listing, enum stacks_scope scope)
{
	if (!kernel_has_types(listing->kernel))
		return error_of(ERROR_UNSUPPORTED,
				"stacks need the kernel's types: give it BTF, or its --debuginfo");
	/* For the frames' names only: a broken list of modules must not cost the stacks. */
	modules_refresh(listing->kernel);
	listing->survey = stack_survey_open(listing->kernel, scope, &listing->stacks);
	if (!listing->survey)
		return PROGRESS_FAILED;
	stack_survey_keep(listing->survey, listing->view.states);
	return enter(listing, PHASE_READ);
}

/* The vCPUs are printed at once, so that a failure or an early end does not cost their stacks. */
static enum progress read_stacks(struct listing *listing)
{
	enum progress progress = stack_survey_step(listing->survey);

	while (listing->printed_vcpus < listing->stacks.vcpus.count)
		stack_lines_vcpu(&listing->sheet, listing->kernel, &listing->stacks,
				 listing->printed_vcpus++);
	if (progress != PROGRESS_DONE)
		return progress;
	return stack_groups_find(listing->kernel, &listing->stacks, &listing->groups) ?:
		       enter(listing, PHASE_PRINT);
}

static enum progress print_stack(struct listing *listing)
{
	struct sheet *sheet = &listing->sheet;
	size_t index = listing->next++;

	if (index == (sheet->json ? listing->stacks.tasks.count : listing->groups.list.count))
		return end_listing(listing, "stacks");
	if (sheet->json)
		stack_lines_task(sheet, &listing->groups, &listing->stacks.tasks.items[index]);
	else if (take_row(listing))
		stack_lines_group(sheet, &listing->groups, index, false);
	return PROGRESS_MORE;
}

static enum progress advance_stacks(struct listing *listing, enum stacks_scope scope)
{
	if (listing->phase == PHASE_BEGIN)
		return begin_stacks(listing, scope);
	return listing->phase == PHASE_READ ? read_stacks(listing) : print_stack(listing);
}

static enum progress advance_triage(struct listing *listing)
{
	listing->triage.kernel = listing->kernel;
	listing->triage.interval = listing->view.interval ?: TRIAGE_INTERVAL_NS;
	return triage_facts_step(&listing->triage) ?:
		       triage_write(&listing->sheet, &listing->triage, listing->view.rows);
}

/* Does the least work that can be done. */
static enum progress advance(struct listing *listing)
{
	switch (listing->kind) {
	case LISTING_TRIAGE:
		return advance_triage(listing);
	case LISTING_TASKS:
		return advance_tasks(listing);
	case LISTING_MODULES:
		return print_modules(listing) ? PROGRESS_FAILED : PROGRESS_DONE;
	case LISTING_LOG:
		return printk_pass_step(listing->kernel, &listing->log, print_log_record,
					&listing->sheet);
	case LISTING_STACKS:
		return advance_stacks(listing, STACKS_OF_ALL);
	default:
		return advance_stacks(listing, STACKS_OF_VCPUS);
	}
}

struct listing *listing_open(struct kernel *kernel, enum listing_kind kind, enum style style,
			     struct buffer *out)
{
	struct listing *listing = allocate(1, sizeof(*listing));

	if (!listing)
		return NULL;
	listing->kernel = kernel;
	listing->kind = kind;
	listing->style = style;
	listing->sheet = sheet_of(out, style, &listing->view);
	return listing;
}

void listing_set_view(struct listing *listing, const struct view *view)
{
	listing->view = *view;
	listing->sheet = sheet_of(listing->sheet.out, listing->style, view);
}

enum progress listing_step(struct listing *listing)
{
	uint64_t deadline = now_ns() + STEP_NS;
	enum progress progress;

	do
		progress = advance(listing);
	while (progress == PROGRESS_MORE && now_ns() < deadline);
	return listing->sheet.out->failed ? error_set("out of memory") : progress;
}

void listing_close(struct listing *listing)
{
	if (!listing)
		return;
	task_table_free(&listing->tasks);
	task_lines_free(&listing->lines);
	triage_facts_free(&listing->triage);
	stack_groups_free(&listing->groups);
	stack_survey_close(listing->survey);
	stacks_free(&listing->stacks);
	free(listing);
}

int listing_print(struct kernel *kernel, enum listing_kind kind, enum style style,
		  struct buffer *out)
{
	struct listing *listing = listing_open(kernel, kind, style, out);
	enum progress progress = listing ? PROGRESS_MORE : PROGRESS_FAILED;

	while (progress > PROGRESS_DONE) {
		if (progress == PROGRESS_WAITING)
			sleep_ns(LISTING_WAIT_NS);
		progress = listing_step(listing);
	}
	listing_close(listing);
	return progress == PROGRESS_DONE ? 0 : -1;
}
