#include "vmm/linux/task_table.h"

#include "vmm/base/error.h"
#include "vmm/linux/cgroup.h"

#define STRINGS_MOST_BYTES (256 * MIB)
#define READ_ATTEMPTS 4

struct table_filler {
	enum task_scope scope;
	const struct task_table *previous;
	struct details details;
	struct cgroup_layout cgroups;
	bool has_cgroups;
	struct map paths; /* of cgroups, by css_set */

	struct task_walk *walk; /* NULL once the tasks are listed */
	struct tasks tasks;
	size_t next;
	/* The process of the next task: */
	size_t first, end;
	struct task *leader;
};

static const char *keep_string(struct task_table *table, const char *text)
{
	void *entry = text && table->strings.bytes < STRINGS_MOST_BYTES ?
			      map_get(&table->strings, text, strlen(text) + 1) :
			      NULL;

	return entry ? map_key(&table->strings, entry) : NULL;
}

static const char *read_cgroup(struct task_table *table, const struct task *task)
{
	struct table_filler *filler = table->filler;
	const char **known = (const char **)map_get(&filler->paths, &task->cgroups, sizeof(gva_t));
	char path[CGROUP_PATH_SIZE];

	if (known && !*known && filler->has_cgroups &&
	    cgroup_path(filler->details.reader.kernel, &filler->cgroups, task->address, path) >= 0)
		*known = keep_string(table, path);
	return known ? *known : NULL;
}

/* A kernel thread may have borrowed an address space, which is not its own. */
static bool has_memory(const struct task *task)
{
	return task->mm && !task->kernel_thread;
}

/* `old` is the row of the same process in the previous table, or NULL. */
static void read_command_line(struct task_table *table, const struct task *owner,
			      const struct address_space *space, const struct task_row *old,
			      struct task_row *row)
{
	char text[COMMAND_LINE_MOST + 1];

	if (old && old->task.mm == owner->mm)
		row->arguments = old->arguments;
	/* A process that has not run has not changed its arguments. */
	if (old && old->command_line && old->process_ns == row->process_ns && !owner->on_cpu) {
		row->command_line = keep_string(table, old->command_line);
		row->command_line_is_cut = old->command_line_is_cut;
		return;
	}

	int cut =
		details_command_line(&table->filler->details, owner, space, &row->arguments, text);

	row->command_line = cut < 0 ? NULL : keep_string(table, text);
	row->command_line_is_cut = cut > 0;
}

/* `owner` is the thread through which it is read. */
static void read_address_space(struct task_table *table, const struct task *owner,
			       const struct task_row *old, struct task_row *row)
{
	struct address_space space;

	if (!has_memory(owner)) {
		row->command_line = "";
	} else if (details_address_space(&table->filler->details, owner->mm, &space)) {
		row->resident = row->swapped = -1;
	} else {
		row->resident = space.resident;
		row->swapped = space.swapped;
		read_command_line(table, owner, &space, old, row);
	}
}

/* One that has run may have new credentials at the old address, or as a worker another name. */
static bool take_from_previous(struct task_table *table, const struct task_row *old,
			       struct task_row *row)
{
	struct task *task = &row->task;
	bool has_run = old && old->process_ns != row->process_ns;

	if (!old || old->task.parent != task->parent || old->task.cred != task->cred ||
	    (has_run && task->kernel_thread))
		return false;

	int64_t uid = has_run ? details_uid(&table->filler->details, task) : old->task.uid;

	if (uid != old->task.uid)
		return false;
	task->ppid = old->task.ppid;
	task->uid = uid;
	if (task->kernel_thread)
		memcpy(task->comm, old->task.comm, sizeof(task->comm));
	row->inner_pid = row->inner_tid = old->inner_pid;
	/* Finding a path takes dozens of reads, and some guests have hundreds of cgroups. */
	if (old->cgroup && old->task.cgroups == task->cgroups && !has_run)
		row->cgroup = keep_string(table, old->cgroup);
	else
		row->cgroup = read_cgroup(table, task);
	return true;
}

static bool take_from_sibling(const struct task_table *table, struct task_row *row)
{
	const struct task_row *last =
		table->rows.count ? &table->rows.items[table->rows.count - 1] : NULL;

	if (!last || last->task.pid != row->task.pid || last->task.mm != row->task.mm)
		return false;
	row->resident = last->resident;
	row->swapped = last->swapped;
	row->command_line = last->command_line;
	row->command_line_is_cut = last->command_line_is_cut;
	return true;
}

static void fill_row(struct task_table *table, const struct task *task, const struct task *owner,
		     struct task_row *row)
{
	struct table_filler *filler = table->filler;
	const struct task_row *old =
		filler->previous ? task_table_find(filler->previous, task) : NULL;
	struct details *details = &filler->details;
	size_t threads = filler->end - filler->first;

	*row = (struct task_row){
		.task = *task,
		.process_ns = -1,
		.threads = threads,
		.read_at = now_ns(),
		.cpu_percent = -1,
	};
	if (task->tid == task->pid)
		row->process_ns = details_process_time(
			details, &filler->tasks.list.items[filler->first], threads);
	if (!take_from_sibling(table, row))
		read_address_space(table, owner, old, row);
	if (take_from_previous(table, old, row))
		return;
	task_complete(&details->reader, &row->task);
	row->cgroup = read_cgroup(table, task);
	row->inner_pid = row->inner_tid = details_inner_id(details, task);
	if (task->tid != task->pid)
		row->inner_pid = filler->leader ? details_inner_id(details, filler->leader) : -1;
}

/* Returns 1 if `task` is as it was, 0 if it has been brought up to date, or -1 if it has ended. */
static int confirm(struct table_filler *filler, struct task *task)
{
	struct task now;

	if (task_glimpse(&filler->details.reader, task->address, &now) || now.released ||
	    !task_is_same(task, &now))
		return -1;
	if (now.mm == task->mm && now.cgroups == task->cgroups)
		return 1;
	task->mm = now.mm;
	task->cgroups = now.cgroups;
	memcpy(task->comm, now.comm, sizeof(task->comm));
	/* What was remembered may be of an earlier object at one of its new addresses. */
	details_forget(&filler->details);
	map_free(&filler->paths);
	return 0;
}

/* A leader that ends before its threads gives up the address space, and they keep it. */
static struct task *owner_for(struct table_filler *filler, struct task *task)
{
	for (size_t i = filler->first; filler->scope == TASKS_BY_PROCESS && i < filler->end; i++) {
		if (!task->mm && filler->tasks.list.items[i].mm)
			return &filler->tasks.list.items[i];
	}
	return task;
}

static int add_row(struct task_table *table, struct task *task)
{
	struct table_filler *filler = table->filler;
	struct task_row row;
	int settled = 0;

	for (int attempt = 0; !settled && attempt < READ_ATTEMPTS; attempt++) {
		struct task *owner = owner_for(filler, task);

		fill_row(table, task, owner, &row);
		settled = confirm(filler, task);
		if (settled > 0 && owner != task && (settled = confirm(filler, owner)) < 0)
			settled = (int)(owner->mm = 0);
	}
	if (!settled) {
		row.resident = row.swapped = -1;
		row.command_line = row.cgroup = NULL;
	}
	return settled < 0 ? 0 : vector_push(&table->rows, row);
}

static int urgency_of(char state)
{
	return (state == 'R') * 3 + (state == 'D') * 2 + (state != 'Z');
}

/* Counts its threads, and returns the state of the busiest. */
static char enter_process(struct task_table *table)
{
	struct table_filler *filler = table->filler;
	struct task *tasks = filler->tasks.list.items;
	char state = 'Z';

	filler->first = filler->end;
	filler->leader = NULL;
	for (; filler->end < filler->tasks.list.count &&
	       tasks[filler->end].pid == tasks[filler->first].pid;
	     filler->end++) {
		struct task *task = &tasks[filler->end];

		if (task->tid == task->pid)
			filler->leader = task;
		if (urgency_of(task->state) > urgency_of(state))
			state = task->state;
		table->counts.threads++;
		table->counts.running += task->state == 'R';
		table->counts.blocked += task->state == 'D';
	}
	table->counts.processes++;
	table->counts.zombies += state == 'Z';
	return state;
}

static int add_process(struct task_table *table)
{
	struct table_filler *filler = table->filler;
	char state = enter_process(table);

	filler->next = filler->end;
	if (!filler->leader)
		return 0;
	filler->leader->state = state;
	return add_row(table, filler->leader);
}

static int add_thread(struct task_table *table)
{
	struct table_filler *filler = table->filler;

	if (filler->next == filler->end)
		enter_process(table);
	return add_row(table, &filler->tasks.list.items[filler->next++]);
}

int task_table_begin(struct task_table *table, const struct kernel *kernel, enum task_scope scope,
		     const struct task_table *previous)
{
	struct table_filler *filler = allocate(1, sizeof(*filler));

	if (!filler)
		return -1;
	table->filler = filler;
	filler->scope = scope;
	filler->previous = previous;
	filler->paths.value_size = sizeof(const char *);
	filler->details.reader.kernel = kernel;
	if (previous && previous->filler)
		filler->details.fields = previous->filler->details.fields;
	else
		detail_fields_find(kernel, &filler->details.fields);
	filler->has_cgroups = !cgroup_layout_read(kernel, &filler->cgroups);
	filler->walk = task_walk_open_brief(kernel, &filler->tasks);
	return filler->walk ? 0 : -1;
}

static enum progress step_walk(struct task_table *table)
{
	struct table_filler *filler = table->filler;
	enum progress progress = task_walk_step(filler->walk);

	if (progress != PROGRESS_DONE)
		return progress;
	task_walk_close(filler->walk);
	filler->walk = NULL;
	if (filler->tasks.list.count)
		reader_meet_slab(&filler->details.reader, filler->tasks.list.items->address);
	for (size_t i = 0; i < filler->tasks.list.count; i++) {
		const struct task *task = &filler->tasks.list.items[i];

		if (task->on_cpu && vector_push(&table->on_cpus, *task))
			return PROGRESS_FAILED;
	}
	return PROGRESS_MORE;
}

enum progress task_table_step(struct task_table *table)
{
	struct table_filler *filler = table->filler;

	if (filler->walk)
		return step_walk(table);
	if (filler->next == filler->tasks.list.count) {
		details_forget(&filler->details);
		return PROGRESS_DONE;
	}
	return (filler->scope == TASKS_BY_PROCESS ? add_process : add_thread)(table) ?:
										       PROGRESS_MORE;
}

void task_table_free(struct task_table *table)
{
	struct table_filler *filler = table->filler;

	if (filler) {
		task_walk_close(filler->walk);
		free(filler->tasks.list.items);
		map_free(&filler->paths);
		details_free(&filler->details);
	}
	free(filler);
	free(table->rows.items);
	free(table->on_cpus.items);
	map_free(&table->strings);
	*table = (struct task_table){ 0 };
}

static int compare_with_row(const void *pid, const void *row)
{
	return order_of(*(const int32_t *)pid, ((const struct task_row *)row)->task.pid);
}

struct task_row *task_table_row(const struct task_table *table, int32_t pid)
{
	if (!table->rows.count)
		return NULL;
	return bsearch(&pid, table->rows.items, table->rows.count, sizeof(struct task_row),
		       compare_with_row);
}

const struct task_row *task_table_find(const struct task_table *table, const struct task *leader)
{
	const struct task_row *row = task_table_row(table, leader->pid);

	return row && row->task.start_time == leader->start_time ? row : NULL;
}
