#include "vmm/linux/task_details.h"

#include "arch/paging.h"
#include "vmm/base/error.h"
#include "vmm/linux/types.h"

#define PAGES_LAST_NS (50 * NS_PER_MS)
#define PAGES_MOST_BYTES (16 * MIB)
#define COUNTERS_MOST_BYTES 2048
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
	if (counters.size <= COUNTERS_MOST_BYTES && field_fits(out->count, out->counter_size) &&
	    (!out->per_cpu_counts.size || field_fits(out->per_cpu_counts, out->counter_size)) &&
	    enumerator_find(kernel, "MM_ANONPAGES", &out->anonymous, &kinds) &&
	    enumerator_of(kinds, "MM_FILEPAGES", &out->file) &&
	    enumerator_of(kinds, "MM_SHMEMPAGES", &out->shared) &&
	    enumerator_of(kinds, "MM_SWAPENTS", &out->swapped))
		out->counters = counters;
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

	for (int cpu = 0; cpu < count; cpu++) {
		if ((!cpu_is_offline(kernel, cpu) || kernel_has_ended(kernel)) &&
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

int details_memory(struct details *details, gva_t mm, int64_t *resident, int64_t *swapped)
{
	const struct detail_fields *fields = &details->fields;
	uint8_t counters[COUNTERS_MOST_BYTES];

	*resident = *swapped = 0;
	if (!fields->counters.size)
		return error_of(ERROR_UNSUPPORTED, "a process's counters are in no known form");
	if (now_ns() - details->pages_since > PAGES_LAST_NS ||
	    details->pages.bytes > PAGES_MOST_BYTES)
		details_forget(details);
	if ((fields->per_cpu_counts.size && !details->bases.count && find_bases(details)) ||
	    reader_read(&details->reader, mm + fields->counters.offset, counters,
			fields->counters.size))
		return -1;
	return add_counter(details, counters, fields->anonymous, resident)	?:
		       add_counter(details, counters, fields->file, resident)	?:
		       add_counter(details, counters, fields->shared, resident) ?:
		       add_counter(details, counters, fields->swapped, swapped);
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
			 char out[COMMAND_LINE_MOST + 1])
{
	const struct detail_fields *fields = &details->fields;
	struct reader *reader = &details->reader;
	gva_t start = reader_field(reader, task->mm, fields->arguments_start);
	gva_t end = reader_field(reader, task->mm, fields->arguments_end);
	gva_t limit = reader_field(reader, task->mm, fields->environment_end);
	size_t size = MIN(end - start, COMMAND_LINE_MOST);
	char last;

	out[0] = '\0';
	if (!fields->arguments_start.size || address_is_kernel(start | end | limit))
		return error_set("cannot tell where the arguments of task %d are", task->tid);
	/* It is in the middle of an exec. */
	if (!limit || start >= end)
		return 0;
	if (kernel_read_as(reader->kernel, task->address, start, out, size))
		return -1;
	last = out[size - 1];
	if (size < end - start || !last) {
		join_arguments(out, size);
		return size < end - start;
	}
	size = MIN(MAX(limit, end) - start, COMMAND_LINE_MOST);
	return kernel_read_string(reader->kernel, task->address, start, out, size + 1) < 0 ? -1 : 0;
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
