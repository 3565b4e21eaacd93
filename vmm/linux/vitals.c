#include "vmm/linux/vitals.h"

#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/timekeeper.h"
#include "vmm/linux/variables.h"

#define LOAD_UNIT 2048.0 /* FIXED_1 */
#define TIMEKEEPER_MOST_BYTES 1024
#define READ_ATTEMPTS 8

struct vitals_reader {
	struct reader reader;
	struct saved_error missing[VITALS];

	struct timekeeper timekeeper;
	gva_t taint, panic_cpu, load, hostname;
	struct field base, fraction, shift, boot_offset; /* of the timekeeper */
	uint32_t timekeeper_size;
	struct memory_counters *memory;
	struct runqueues queues;
	struct cpu_time_fields times;
};

static int find_clock(struct vitals_reader *reader)
{
	const struct kernel *kernel = reader->reader.kernel;
	uint32_t size = reader->timekeeper_size = struct_size(kernel, "timekeeper");

	reader->base = field_find(kernel, "timekeeper", "tkr_mono.base");
	reader->fraction = field_find(kernel, "timekeeper", "tkr_mono.xtime_nsec");
	reader->shift = field_find(kernel, "timekeeper", "tkr_mono.shift");
	reader->boot_offset = field_find(kernel, "timekeeper", "offs_boot");
	if (size > TIMEKEEPER_MOST_BYTES || !field_fits(reader->base, size) ||
	    !field_fits(reader->fraction, size) || !field_fits(reader->shift, size) ||
	    !field_fits(reader->boot_offset, size))
		return error_of(ERROR_UNSUPPORTED, "the guest's timekeeper is in no known form");
	return timekeeper_find(kernel, &reader->timekeeper);
}

/* Each tick rewrites it, and a mix of two versions could be wrong by a second. */
static int read_clock(struct vitals_reader *reader, struct vitals *out)
{
	uint8_t copies[2][TIMEKEEPER_MOST_BYTES];
	const uint8_t *copy = copies[0];

	for (int attempt = 0; attempt < READ_ATTEMPTS; attempt++) {
		if (reader_read(&reader->reader, reader->timekeeper.address, copies[attempt % 2],
				reader->timekeeper_size))
			return -1;
		if (attempt && !memcmp(copies[0], copies[1], reader->timekeeper_size))
			break;
	}
	out->monotonic = field_get(copy, reader->base) +
			 (field_get(copy, reader->fraction) >> field_get(copy, reader->shift) % 64);
	out->uptime = out->monotonic + field_get(copy, reader->boot_offset);
	return 0;
}

static int find_load(struct vitals_reader *reader)
{
	reader->load = core_symbol(reader->reader.kernel, "avenrun");
	return reader->load ? 0 : error_of(ERROR_UNSUPPORTED, "cannot find the kernel's avenrun");
}

static int read_load(struct vitals_reader *reader, struct vitals *out)
{
	uint64_t load[ARRAY_SIZE(out->load)];

	if (reader_read(&reader->reader, reader->load, load, sizeof(load)))
		return -1;
	for (size_t i = 0; i < ARRAY_SIZE(load); i++)
		out->load[i] = (double)load[i] / LOAD_UNIT;
	return 0;
}

static int find_taint(struct vitals_reader *reader)
{
	reader->taint = variable_find(reader->reader.kernel, VARIABLE_TAINT);
	return reader->taint ? 0 : -1;
}

static int read_taint(struct vitals_reader *reader, struct vitals *out)
{
	return reader_read(&reader->reader, reader->taint, &out->taint, sizeof(out->taint));
}

static int find_memory(struct vitals_reader *reader)
{
	reader->memory = memory_counters_find(reader->reader.kernel);
	return reader->memory ? 0 : -1;
}

static int read_memory(struct vitals_reader *reader, struct vitals *out)
{
	return memory_use_read(&reader->reader, reader->memory, &out->memory);
}

static int find_cpus(struct vitals_reader *reader)
{
	return runqueues_find(reader->reader.kernel, &reader->queues) ?:
		       cpu_time_fields_find(reader->reader.kernel, &reader->times);
}

static int read_cpus(struct vitals_reader *reader, struct vitals *out)
{
	const struct runqueues *queues = &reader->queues;

	if (runqueues_read(&reader->reader, &reader->queues) ||
	    vector_reserve(&out->cpus, queues->cpus.count))
		return -1;
	for (size_t i = 0; i < queues->cpus.count; i++) {
		struct cpu_vitals *cpu = &out->cpus.items[i];

		*cpu = (struct cpu_vitals){ .queue = queues->cpus.items[i] };
		if (cpu->queue.online && cpu_times_read(&reader->reader, &reader->times, queues, i,
							out->monotonic, &cpu->times))
			return -1;
	}
	out->cpus.count = queues->cpus.count;
	out->log_clock = queues->now;
	return 0;
}

static const struct {
	const char *name;
	int (*find)(struct vitals_reader *reader);
	int (*read)(struct vitals_reader *reader, struct vitals *out);
} parts[VITALS] = {
	[VITAL_CLOCK] = { "uptime", find_clock, read_clock },
	[VITAL_LOAD] = { "load", find_load, read_load },
	[VITAL_TAINT] = { "taint", find_taint, read_taint },
	[VITAL_MEMORY] = { "memory", find_memory, read_memory },
	[VITAL_CPUS] = { "CPUs", find_cpus, read_cpus },
};

size_t vitals_cpus_online(const struct vitals *vitals)
{
	size_t count = 0;

	for (size_t i = 0; i < vitals->cpus.count; i++)
		count += vitals->cpus.items[i].queue.online;
	return count;
}

struct vitals_reader *vitals_reader_open(const struct kernel *kernel)
{
	struct vitals_reader *reader = allocate(1, sizeof(*reader));

	if (!reader)
		return NULL;
	reader->reader.kernel = kernel;
	for (size_t i = 0; i < VITALS; i++) {
		if (parts[i].find(reader))
			reader->missing[i] = error_save();
	}
	reader->panic_cpu = variable_find(kernel, VARIABLE_PANIC_CPU);
	reader->hostname = core_symbol(kernel, "init_uts_ns") +
			   field_find(kernel, "uts_namespace", "name.nodename").offset;
	return reader;
}

void vitals_reader_close(struct vitals_reader *reader)
{
	if (!reader)
		return;
	for (size_t i = 0; i < VITALS; i++)
		error_discard(&reader->missing[i]);
	free(reader->memory);
	runqueues_free(&reader->queues);
	free(reader);
}

void vitals_read(struct vitals_reader *reader, struct vitals *out)
{
	int32_t panic_cpu;

	*out = (struct vitals){ .cpus = { out->cpus.items, 0, out->cpus.capacity },
				.read_at = now_ns() };
	memset(reader->reader.pages, 0, sizeof(reader->reader.pages));
	for (size_t i = 0; i < VITALS; i++) {
		if (reader->missing[i].text ? error_restore(&reader->missing[i]) :
					      parts[i].read(reader, out))
			snprintf(out->problems[i], sizeof(out->problems[i]), "%s: %s",
				 parts[i].name, error_text());
	}
	if (reader_read(&reader->reader, reader->hostname, out->hostname,
			sizeof(out->hostname) - 1))
		out->hostname[0] = '\0';
	out->panicked =
		reader->panic_cpu &&
		!reader_read(&reader->reader, reader->panic_cpu, &panic_cpu, sizeof(panic_cpu)) &&
		panic_cpu >= 0;
}

int vitals_read_clocks(struct vitals_reader *reader, uint64_t *monotonic, uint64_t *uptime)
{
	const struct saved_error *missing = &reader->missing[VITAL_CLOCK];
	struct vitals vitals;

	if (missing->text ? error_restore(missing) : read_clock(reader, &vitals))
		return -1;
	*monotonic = vitals.monotonic;
	*uptime = vitals.uptime;
	return 0;
}
