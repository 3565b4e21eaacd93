#include "vmm/linux/task_details.h"

#include "arch/paging.h"
#include "vmm/base/error.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/runqueues.h"
#include "vmm/linux/task_fields.h"
#include "vmm/linux/types.h"

#define PAGES_LAST_NS (50 * NS_PER_MS)
#define PAGES_MOST_BYTES (16 * MIB)
#define MM_MOST_BYTES 8192
#define DEEPEST_NAMESPACE 32 /* MAX_PID_NS_LEVEL */
#define READ_ATTEMPTS 4

static void find_counters(const struct kernel *kernel, struct detail_fields *out)
{
	struct field plain = field_find(kernel, "mm_struct", "rss_stat.count");
	struct field counters = plain.size ? plain : field_find(kernel, "mm_struct", "rss_stat");
	struct type kinds;

	if (plain.size) {
		out->count.size = out->counter_size = sizeof(uint64_t);
	} else {
		out->count = field_find(kernel, "percpu_counter", "count");
		out->per_cpu_counts = field_find(kernel, "percpu_counter", "counters");
		out->counter_size = struct_size(kernel, "percpu_counter");
	}
	if (field_fits(out->count, out->counter_size) &&
	    (!out->per_cpu_counts.size || field_fits(out->per_cpu_counts, out->counter_size)) &&
	    enumerator_find(kernel, "MM_ANONPAGES", &out->anonymous, &kinds) &&
	    enumerator_of(kinds, "MM_FILEPAGES", &out->file) &&
	    enumerator_of(kinds, "MM_SHMEMPAGES", &out->shared) &&
	    enumerator_of(kinds, "MM_SWAPENTS", &out->swapped))
		out->counters = counters;
}

static uint32_t span_of_mm(const struct detail_fields *of)
{
	const struct field fields[] = { of->counters, of->arguments_start, of->arguments_end,
					of->environment_end };
	uint32_t span = 0;

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		if (!field_fits(fields[i], MM_MOST_BYTES))
			return 0;
		span = MAX(span, fields[i].offset + fields[i].size);
	}
	return span;
}

void detail_fields_find(const struct kernel *kernel, struct detail_fields *out)
{
	*out = (struct detail_fields){
		.arguments_start = field_find(kernel, "mm_struct", "arg_start"),
		.arguments_end = field_find(kernel, "mm_struct", "arg_end"),
		.environment_end = field_find(kernel, "mm_struct", "env_end"),
		.ended_threads_ns = field_find(kernel, "signal_struct", "sum_sched_runtime"),
		.level = field_find(kernel, "pid", "level"),
		.number = field_find(kernel, "upid", "nr"),
		.upids = field_find(kernel, "pid", "numbers").offset,
		.upid_size = struct_size(kernel, "upid"),
	};
	find_counters(kernel, out);
	out->mm_span = span_of_mm(out);
}

void details_forget(struct details *details)
{
	map_free(&details->pages);
	details->pages.value_size = READER_PAGE;
	details->pages_since = now_ns();
}

void details_free(struct details *details)
{
	map_free(&details->pages);
	free(details->bases.items);
}

/* A CPU that goes offline first hands in what it has counted. */
static int find_bases(struct details *details)
{
	const struct kernel *kernel = details->reader.kernel;
	int count = cpus_possible(kernel);
	/* But not if a panic has stopped it. */
	bool takes_all = kernel_has_ended(kernel);

	for (int cpu = 0; cpu < count; cpu++) {
		if ((takes_all || runqueues_is_online(&details->reader, cpu)) &&
		    vector_push(&details->bases, per_cpu_base(kernel, cpu)))
			return -1;
	}
	return count < 0 ? -1 : 0;
}

static int add_cpus_count(struct details *details, gva_t address, uint64_t *sum)
{
	gva_t page = align_down(address, READER_PAGE);
	uint8_t *copy = map_find(&details->pages, &page, sizeof(page));

	if (address % sizeof(int32_t))
		return error_set("a per-CPU counter is misaligned");
	if (!copy) {
		uint8_t fresh[READER_PAGE];

		if (reader_read(&details->reader, page, fresh, sizeof(fresh)) ||
		    !(copy = map_get(&details->pages, &page, sizeof(page))))
			return -1;
		memcpy(copy, fresh, sizeof(fresh));
	}
	*sum += (int32_t)number_at(copy + (address - page), sizeof(int32_t));
	return 0;
}

/* Each CPU holds back a few dozen pages, which is most of what a small process has. */
static int add_counter(struct details *details, const uint8_t *counters, uint64_t index,
		       int64_t *bytes)
{
	const struct detail_fields *fields = &details->fields;

	if (index >= fields->counters.size / fields->counter_size)
		return error_of(ERROR_UNSUPPORTED, "a process's counters are in no known form");

	const uint8_t *counter = counters + index * fields->counter_size;
	gva_t per_cpu = field_get(counter, fields->per_cpu_counts);
	uint64_t pages = field_get(counter, fields->count);

	for (size_t i = 0; per_cpu && i < details->bases.count; i++) {
		if (add_cpus_count(details, details->bases.items[i] + per_cpu, &pages))
			return -1;
	}
	if ((int64_t)pages > UINT32_MAX * 256LL)
		return error_set("a process claims more pages than any machine has");
	if ((int64_t)pages > 0)
		*bytes += (int64_t)(pages * kernel_page_size(details->reader.kernel));
	return 0;
}

static int add_counters(struct details *details, const uint8_t *counters, struct address_space *out)
{
	const struct detail_fields *fields = &details->fields;

	if (now_ns() - details->pages_since > PAGES_LAST_NS ||
	    details->pages.bytes > PAGES_MOST_BYTES)
		details_forget(details);
	if (fields->per_cpu_counts.size && !details->bases.count && find_bases(details))
		return -1;
	return add_counter(details, counters, fields->anonymous, &out->resident) ||
	       add_counter(details, counters, fields->file, &out->resident) ||
	       add_counter(details, counters, fields->shared, &out->resident) ||
	       add_counter(details, counters, fields->swapped, &out->swapped);
}

int details_address_space(struct details *details, gva_t mm, struct address_space *out)
{
	const struct detail_fields *fields = &details->fields;
	uint8_t copy[MM_MOST_BYTES];

	if (!fields->mm_span)
		return error_of(ERROR_UNSUPPORTED, "the guest's mm_struct is in no known form");
	if (reader_read(&details->reader, mm, copy, fields->mm_span))
		return -1;
	*out = (struct address_space){
		.arguments_start = field_get(copy, fields->arguments_start),
		.arguments_end = field_get(copy, fields->arguments_end),
		.environment_end = field_get(copy, fields->environment_end),
	};
	if (add_counters(details, copy + fields->counters.offset, out))
		out->resident = out->swapped = -1;
	return 0;
}

static int read_arguments(const struct kernel *kernel, const struct task *task, gva_t start,
			  struct arguments_place *known, char *out, size_t size)
{
	bool in_one_page = start % READER_PAGE + size <= READER_PAGE;
	bool is_known = known->start == start && user_place_holds(kernel, &known->place);

	known->start = start;
	if (in_one_page && (is_known || user_place_find(kernel, task->mm, start, &known->place)))
		return machine_read(kernel_machine(kernel), known->place.physical, out, size);
	known->start = 0;
	return kernel_read_as(kernel, task->address, start, out, size);
}

static void join_arguments(char *text, size_t size)
{
	while (size && !text[size - 1])
		size--;
	for (size_t i = 0; i < size; i++) {
		if (!text[i])
			text[i] = ' ';
	}
	text[size] = '\0';
}

/*
 * A process that has overwritten the NUL behind its last argument has set a title, which may run on
 * into its environment. /proc then gives one string.
 */
int details_command_line(struct details *details, const struct task *task,
			 const struct address_space *space, struct arguments_place *known,
			 char out[COMMAND_LINE_MOST + 1])
{
	const struct kernel *kernel = details->reader.kernel;
	gva_t start = space->arguments_start, end = space->arguments_end;
	gva_t limit = space->environment_end;
	size_t size = MIN(end - start, COMMAND_LINE_MOST);

	out[0] = '\0';
	if (address_is_kernel(start | end | limit))
		return error_set("cannot tell where the arguments of task %d are", task->tid);
	/* It is in the middle of an exec. */
	if (!limit || start >= end)
		return 0;
	if (read_arguments(kernel, task, start, known, out, size))
		return -1;
	if (size < end - start || !out[size - 1]) {
		join_arguments(out, size);
		return size < end - start;
	}
	size = MIN(MAX(limit, end) - start, COMMAND_LINE_MOST);
	return kernel_read_string(kernel, task->address, start, out, size + 1) < 0 ? -1 : 0;
}

/* Credentials never change, so this is spared the second read by which a machine checks a word. */
int64_t details_uid(struct details *details, const struct task *task)
{
	struct field uid = details->reader.kernel->task->uid;
	uint32_t with_next[3];

	if (uid.size != sizeof(*with_next) ||
	    reader_read(&details->reader, task->cred + uid.offset, with_next, sizeof(with_next)))
		return -1;
	return with_next[0];
}

int32_t details_inner_id(struct details *details, const struct task *task)
{
	const struct detail_fields *fields = &details->fields;
	uint64_t level = reader_field(&details->reader, task->ids, fields->level);
	gva_t innermost = task->ids + fields->upids + level * fields->upid_size;

	if (!task->ids || !fields->upids || level > DEEPEST_NAMESPACE)
		return -1;
	return (int32_t)reader_field(&details->reader, innermost, fields->number) ?: -1;
}

static uint64_t time_of_living(struct reader *reader, const struct task *threads, size_t count)
{
	uint64_t sum = 0;
	struct task now;

	for (size_t i = 0; i < count; i++) {
		if (!task_glimpse(reader, threads[i].address, &now) && !now.released &&
		    task_is_same(&threads[i], &now))
			sum += now.cpu_ns;
	}
	return sum;
}

/* A thread that ends adds its time to the process's, and must count neither twice nor never. */
int64_t details_process_time(struct details *details, const struct task *threads, size_t count)
{
	struct field field = details->fields.ended_threads_ns;
	struct reader *reader = &details->reader;
	uint64_t ended = reader_field(reader, threads->signal, field), living = threads->cpu_ns;

	if (!field.size)
		return -1;
	for (int attempt = 0; count > 1 && attempt < READ_ATTEMPTS; attempt++) {
		uint64_t before = ended;

		living = time_of_living(reader, threads, count);
		ended = reader_field(reader, threads->signal, field);
		if (ended == before)
			break;
	}
	return (int64_t)((ended + living) & INT64_MAX);
}
