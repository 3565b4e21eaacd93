/*
 * A tool's system calls, and hits of whatever it attaches. The input changes the memory of a tool
 * that works, and adds calls to it. This file takes the place of the host's kernel, the likeness
 * and the engine.
 */
#include <errno.h>
#include <linux/perf_event.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/support/model.h"
#include "vmm/bpf/calls.h"
#include "vmm/bpf/shortfall.h"

#define MEMORY_SIZE 4096
#define DESCRIPTORS 16
#define MOST_CALLS 48
#define MOST_MAP_BYTES 256

/* In the tool's memory: */
#define MAP_AT 0
#define PROGRAM_AT 128
#define EVENT_AT 256
#define TEXT_AT 384
#define CODE_AT 448
#define USED_SIZE 768

struct request {
	uint8_t kind, first, second, third;
};

static _Alignas(uint64_t) uint8_t memory[MEMORY_SIZE];
static int descriptors[DESCRIPTORS];
static struct tracer_info tracers[4 * MOST_CALLS];
static size_t tracer_count;

static int check_range(uint64_t address, size_t size)
{
	return address <= MEMORY_SIZE && size <= MEMORY_SIZE - address ? 0 : -EFAULT;
}

int caller_read(struct caller *caller, uint64_t address, void *to, size_t size)
{
	return check_range(address, size) ?: (memcpy(to, memory + address, size), 0);
}

int caller_write(struct caller *caller, uint64_t address, const void *from, size_t size)
{
	return check_range(address, size) ?: (memcpy(memory + address, from, size), 0);
}

int caller_read_string(struct caller *caller, uint64_t address, char *to, size_t size)
{
	return caller_read(caller, address, to, size) ?: memchr(to, '\0', size) ? 0 : -E2BIG;
}

bool caller_identify(const struct caller *caller, int descriptor, struct file_identity *out)
{
	struct stat status;

	if (descriptor < 0 || descriptor >= DESCRIPTORS || fstat(descriptors[descriptor], &status))
		return false;
	*out = (struct file_identity){ status.st_dev, status.st_ino };
	return true;
}

int caller_give(const struct caller *caller, int descriptor, int at)
{
	for (int i = 1; at < 0 && i < DESCRIPTORS; i++)
		if (descriptors[i] < 0)
			at = i;
	if (at < 0)
		return -EMFILE;
	close(descriptors[at]);
	descriptors[at] = dup(descriptor);
	return at;
}

void caller_answer(struct caller *caller, int64_t result)
{
}

const struct likeness_event *likeness_event(const struct likeness *likeness, uint64_t id)
{
	static const struct likeness_event events[] = { { "sched", "sched_switch", 0, -1 },
							{ "syscalls", "sys_exit_clone", 1, 56 } };

	return id < ARRAY_SIZE(events) ? &events[id] : NULL;
}

const struct btf *likeness_types(const struct likeness *likeness, size_t index, const char **name)
{
	*name = "vmlinux";
	return index ? NULL : types_of(model_kernel(), NULL);
}

unsigned int likeness_cpus(const struct likeness *likeness)
{
	return MODEL_CPUS;
}

uint64_t likeness_now(const struct likeness *likeness)
{
	return 1;
}

uint64_t likeness_boot_offset(const struct likeness *likeness)
{
	return 0;
}

const struct sysinfo *likeness_sysinfo(const struct likeness *likeness)
{
	static const struct sysinfo summary;

	return &summary;
}

const struct utsname *likeness_uname(const struct likeness *likeness)
{
	static const struct utsname name;

	return &name;
}

const struct tracer_info *engine_observe(struct engine *engine, const char *pattern,
					 struct observer *observer)
{
	tracers[tracer_count] = (struct tracer_info){ .observer = observer };
	return &tracers[tracer_count++];
}

int engine_await(struct engine *engine, const struct tracer_info *info)
{
	return 0;
}

void engine_count(struct engine *engine, const struct tracer_info *info)
{
}

int engine_dismiss(struct engine *engine, const struct tracer_info *info,
		   struct tracer_counters *out)
{
	tracers[info - tracers].observer = NULL;
	return 0;
}

uint64_t engine_now(const struct engine *engine)
{
	return 0;
}

static void hit_all(void)
{
	static union {
		struct payload payload;
		char room[sizeof(struct payload) + 64];
	} record = { .payload.size = 64 };
	static char *string;
	struct call call = model_call("model_outer");
	struct exo_answer answer = { 0 };

	string = string ?: model_allocate(32);
	call.payload = &record.payload;
	call.words[0] = (uint64_t)string;
	memcpy(string, memory + TEXT_AT + 12, 31);
	for (size_t i = 0; i < tracer_count; i++) {
		struct observer *observer = tracers[i].observer;

		call.returned = observer && observer->of_returns;
		if (observer)
			observer->see(observer, &(struct observation){ model_kernel(), &call,
								       .answer = &answer });
	}
}

/* Else a run would mostly clear and copy large values. */
static void keep_map_small(uint64_t address)
{
	union bpf_attr *attributes = (union bpf_attr *)(memory + address);

	attributes->key_size %= MOST_MAP_BYTES;
	attributes->value_size %= MOST_MAP_BYTES;
	attributes->max_entries %= MOST_MAP_BYTES * MOST_MAP_BYTES;
}

static struct seccomp_data call_of(struct request request)
{
	static const uint32_t controls[] = { PERF_EVENT_IOC_SET_BPF, PERF_EVENT_IOC_ENABLE,
					     PERF_EVENT_IOC_DISABLE };
	uint64_t address = sizeof(uint64_t) * request.second;

	switch (request.kind % 8) {
	case 0:
		return (struct seccomp_data){ SYS_perf_event_open,
					      .args = { address, UINT64_MAX, request.first } };
	case 1:
		return (struct seccomp_data){ SYS_ioctl,
					      .args = { request.first, controls[request.second % 3],
							request.third } };
	case 2:
		return (struct seccomp_data){
			SYS_mmap, .args = { 0, 4096ULL * request.second, [4] = request.first }
		};
	case 3:
		return (struct seccomp_data){ .nr = SYS_epoll_pwait };
	default:
		if (request.first == BPF_MAP_CREATE)
			keep_map_small(address);
		return (struct seccomp_data){ SYS_bpf,
					      .args = { request.first, address, request.third } };
	}
}

static void serve(struct estate *estate, struct request request)
{
	struct caller caller = { .request = { .pid = 1, .data = call_of(request) } };
	int *closed = &descriptors[request.first % DESCRIPTORS];

	if (request.kind == UINT8_MAX) {
		close(*closed);
		*closed = -1;
	} else {
		calls_serve(estate, &caller);
	}
	estate_take_hang_ups(estate);
	estate_wake(estate);
	placements_step(&estate->placements);
	hit_all();
}

static void fill_memory(void)
{
	static const char text[] = "model_outer\0%5d %s %pS";
	static const struct bpf_insn code[] = {
		{ BPF_ALU64 | BPF_MOV | BPF_X, BPF_REG_6, BPF_REG_1, 0, 0 },
		{ BPF_ALU64 | BPF_MOV | BPF_X, BPF_REG_1, BPF_REG_10, 0, 0 },
		{ BPF_ALU64 | BPF_ADD, BPF_REG_1, 0, 0, -64 },
		{ BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_2, 0, 0, 32 },
		{ BPF_LDX | BPF_MEM | BPF_DW, BPF_REG_3, BPF_REG_6, 112, 0 },
		{ BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_probe_read_user_str },
		{ BPF_ALU64 | BPF_MOV | BPF_X, BPF_REG_1, BPF_REG_10, 0, 0 },
		{ BPF_ALU64 | BPF_ADD, BPF_REG_1, 0, 0, -64 },
		{ BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_trace_printk },
		{ BPF_ALU64 | BPF_MOV | BPF_X, BPF_REG_1, BPF_REG_6, 0, 0 },
		{ BPF_LD | BPF_IMM | BPF_DW, BPF_REG_2, BPF_PSEUDO_MAP_FD, 0, 1 },
		{ 0 },
		{ BPF_ALU64 | BPF_MOV | BPF_K, BPF_REG_3, 0, 0, 0 },
		{ BPF_JMP | BPF_CALL, 0, 0, 0, BPF_FUNC_get_stackid },
		{ BPF_JMP | BPF_EXIT, 0, 0, 0, 0 },
	};
	const uint32_t map[] = { BPF_MAP_TYPE_STACK_TRACE, 4, 64, 8 };
	const uint32_t program[] = { BPF_PROG_TYPE_KPROBE, ARRAY_SIZE(code), CODE_AT };
	const struct perf_event_attr event = { LIKENESS_KPROBE_TYPE, .kprobe_func = TEXT_AT };

	memset(memory, 0, sizeof(memory));
	memcpy(memory + MAP_AT, map, sizeof(map));
	memcpy(memory + PROGRAM_AT, program, sizeof(program));
	memcpy(memory + EVENT_AT, &event, PERF_ATTR_SIZE_VER1);
	memcpy(memory + TEXT_AT, text, sizeof(text));
	memcpy(memory + CODE_AT, code, sizeof(code));
}

/* The tool gets the descriptors 1, 2 and 3. */
static const struct request usual[] = { { 4, BPF_MAP_CREATE, MAP_AT / 8, 128 },
					{ 4, BPF_PROG_LOAD, PROGRAM_AT / 8, 128 },
					{ 0, 0, EVENT_AT / 8, 0 },
					{ 1, 3, 0, 2 } };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct target target = { .kernel = model_kernel() };
	struct estate estate = { .objects.events = epoll_create1(0),
				 .placements = { NULL, &target, .runner = &estate.runner } };
	size_t calls = size ? MIN(data[0] % MOST_CALLS, (size - 1) / sizeof(struct request)) : 0;
	size_t start = size ? 1 + calls * sizeof(struct request) : 0;
	AUTO_BUFFER lines = { 0 };

	fill_memory();
	for (size_t at = start; at + 3 <= size; at += 3)
		memory[(data[at] << 8 | data[at + 1]) % USED_SIZE] = data[at + 2];
	memset(descriptors, -1, sizeof(descriptors));
	tracer_count = 0;
	runner_prepare(&estate.runner, target.kernel, NULL, true);
	for (size_t i = 0; i < ARRAY_SIZE(usual); i++)
		serve(&estate, usual[i]);
	if (!size && !estate.runner.printed.size)
		abort();
	for (size_t i = 0; i < calls; i++)
		serve(&estate, ((const struct request *)(data + 1))[i]);
	shortfall_news(&(struct shortfall){ 0 }, &estate, &lines);
	placements_end(&estate.placements, 0);
	placements_step(&estate.placements);
	shortfall_total(&estate, &lines);
	estate_free(&estate);
	for (size_t i = 0; i < DESCRIPTORS; i++)
		close(descriptors[i]);
	return 0;
}
