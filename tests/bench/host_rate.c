/*
 * How many records one core takes from two rings, through the engine, to a file of each format.
 * It goes by CPU time, which includes the host kernel's share, the closing of the file, and the
 * little that it takes to fill the rings. Prints one JSON line for each case. The ending .raw
 * gives the peer, which only copies the rings' bytes to a file, and .none the engine alone.
 * usage: host_rate [FOLDER [RECORDS [ENDING]]]
 */
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/support/model_engine.h"

#define CALLS_PER_FILL 2048
#define CALLS_PER_TURN 64 /* of one task, before the next runs */
#define FILLS_PER_FLUSH 200
#define TICKS_PER_CALL 300

static const char *const endings[] = { ".dat",	  ".jsonl", ".txt", ".perfetto.json",
				       ".folded", ".raw",   ".none" };

/* The C library lets a program replace its allocator. This one only counts. */
static size_t allocations;

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *pointer, size_t size);

void *malloc(size_t size)
{
	allocations++;
	return __libc_malloc(size);
}

void *calloc(size_t nmemb, size_t size)
{
	allocations++;
	return __libc_calloc(nmemb, size);
}

void *realloc(void *ptr, size_t size)
{
	allocations++;
	return __libc_realloc(ptr, size);
}

/* Returns the place behind the record. */
static char *put_record(char *at, unsigned int cpu, uint64_t number, unsigned int kind)
{
	struct exo_record *record = (struct exo_record *)at;
	bool is_return = kind == EXO_KIND_RETURN;

	model_record(record, number, kind);
	record->time = number * TICKS_PER_CALL + cpu + (is_return ? TICKS_PER_CALL / 2 : 0);
	record->tid = record->pid = 100 + MODEL_CPUS * (number / CALLS_PER_TURN % 20) + cpu;
	record->sp = MODEL_STACKS + (gva_t)record->tid * MODEL_STACK_SIZE - 256;
	if (is_return) {
		record->value = number % 8192;
	} else {
		record->words[0] = 0xffff888004a3c000 + 64 * (number % 1024);
		record->words[1] = 0x7ffd1c0a2e80 + number % 4096;
		record->words[2] = record->words[3] = record->words[4] = number % 8192;
	}
	return at + exo_record_size(record->tag);
}

static char *put_call(char *at, unsigned int cpu, uint64_t number, bool returns)
{
	at = put_record(at, cpu, number, returns ? EXO_KIND_CALL : EXO_KIND_ENTRY);
	return returns ? put_record(at, cpu, number, EXO_KIND_RETURN) : at;
}

/* Writes on from the ring's head, as a guest would. */
static void fill_ring(unsigned int cpu, uint64_t first, bool returns)
{
	char *start = model_ring(cpu);
	gva_t address = (gva_t)model_in_kernel(start);
	char *at = start + (model_cpu(cpu)->head - address);

	for (uint64_t number = first; number < first + CALLS_PER_FILL; number++) {
		if (start + MODEL_RING_SIZE - at < 2 * EXO_RECORD_MAX) {
			((struct exo_record *)at)->tag = EXO_KIND_WRAP;
			at = start;
		}
		at = put_call(at, cpu, number, returns);
	}
	model_cpu(cpu)->head = address + (at - start);
}

/* Returns how many records there were. */
static int64_t run_records(struct outputs *outputs, bool returns, uint64_t wanted)
{
	struct model_engine *engine = model_engine_open(outputs);
	const struct tracer *tracer = model_engine_attach(
		engine, returns ? "{'functions':'*','ret':true}" : "{'functions':'*'}");
	uint64_t per_call = 1 + returns, calls = 0;

	for (uint64_t fill = 0; calls * per_call < wanted; fill++) {
		for (unsigned int cpu = 0; cpu < MODEL_CPUS; cpu++, calls += CALLS_PER_FILL)
			fill_ring(cpu, fill * CALLS_PER_FILL, returns);
		model_engine_flush(engine);
		if (fill % FILLS_PER_FLUSH == 0)
			outputs_flush(outputs);
	}

	bool whole = tracer->info.counters.delivered == calls && !tracer->info.counters.in_flight;

	model_engine_close(engine);
	return whole ? (int64_t)(calls * per_call) :
		       error_set("the engine did not deliver every record");
}

static int64_t write_format(const char *path, bool returns, uint64_t wanted)
{
	struct outputs *outputs = outputs_create(&(struct output_options){ 0 });
	bool opened = outputs && (!path || !outputs_add(outputs, path, NULL));
	int64_t records = opened ? run_records(outputs, returns, wanted) : -1;

	return outputs_close(outputs) ? -1 : records;
}

static int64_t copy_rings(const char *path, bool returns, uint64_t wanted)
{
	static char ring[(2 * CALLS_PER_FILL + 1) * EXO_RECORD_MAX];
	FILE *file = fopen(path, "w");
	int64_t records = 0;

	if (!file)
		return error_set("cannot create %s", path);
	/* An engine makes the sites that the records name. */
	write_format(NULL, returns, 0);
	for (uint64_t number = 0; records < (int64_t)wanted;) {
		char *at = ring;

		for (int i = 0; i < CALLS_PER_FILL; i++, records += 1 + returns)
			at = put_call(at, 0, number++, returns);
		fwrite(ring, 1, at - ring, file);
	}
	return ferror(file) | fclose(file) ? error_set("cannot write %s", path) : records;
}

static double seconds_between(struct timeval from, struct timeval to)
{
	return (double)(to.tv_sec - from.tv_sec) + (double)(to.tv_usec - from.tv_usec) / 1e6;
}

static int measure(const char *folder, const char *ending, bool returns, uint64_t wanted)
{
	struct rusage before, after;
	AUTO_BUFFER path = { 0 };

	buffer_printf(&path, "%s/host-rate-%d%s", folder, getpid(), ending);
	allocations = 0;
	getrusage(RUSAGE_SELF, &before);

	double records = (double)(strcmp(ending, ".raw") ? write_format : copy_rings)(
		strcmp(ending, ".none") ? buffer_text(&path) : NULL, returns, wanted);

	getrusage(RUSAGE_SELF, &after);
	unlink(buffer_text(&path));
	if (records < 0)
		return -1;

	double user = seconds_between(before.ru_utime, after.ru_utime);
	double system = seconds_between(before.ru_stime, after.ru_stime);

	printf("{\"format\":\"%s\",\"returns\":%s,"
	       "\"user_ns\":%.1f,\"system_ns\":%.1f,\"allocations\":%zu}\n",
	       ending + 1, returns ? "true" : "false", user * 1e9 / records, system * 1e9 / records,
	       allocations);
	return 0;
}

int main(int count, char **arguments)
{
	const char *folder = count > 1 ? arguments[1] : ".";
	uint64_t records = count > 2 ? strtoull(arguments[2], NULL, 0) : 5000000;
	bool failed = false;

	for (size_t i = 0; !failed && i < ARRAY_SIZE(endings); i++)
		if (count <= 3 || !strcmp(arguments[3], endings[i]))
			failed = measure(folder, endings[i], false, records) ||
				 measure(folder, endings[i], true, records);
	if (failed)
		fprintf(stderr, "host_rate: %s\n", error_text());
	return failed;
}
