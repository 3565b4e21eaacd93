#include "vmm/bpf/shown_state.h"

#include <ctype.h>
#include <inttypes.h>

#include "vmm/base/error.h"
#include "vmm/client/bundle.h"
#include "vmm/linux/context.h"
#include "vmm/linux/settings.h"
#include "vmm/linux/symbols.h"

#define CLOCK_PATIENCE_NS NS_PER_SECOND
#define CLOCK_ACCURACY_NS (20 * NS_PER_MS)
#define LAG_ACCURACY_NS (500 * NS_PER_MS)
#define MOST_CPUS 8192
#define PIDS_ARE_ADDED (1U << 31) /* PIDNS_ADDING */
#define KIB 1024

/* The tools' programs are ours to run, so the guest's own limits on kprobes do not count. */
static void add_constants(struct buffer *bundle)
{
	static const char *const files[][2] = {
		{ "sys/bus/event_source/devices/kprobe/format/retprobe", "config:0\n" },
		{ "sys/bus/event_source/devices/uprobe/format/retprobe", "config:0\n" },
		{ "sys/bus/event_source/devices/uprobe/format/ref_ctr_offset", "config:32-63\n" },
		{ "sys/kernel/debug/kprobes/blacklist", "" },
		{ "sys/kernel/tracing/kprobe_events", "" },
		{ "sys/kernel/tracing/uprobe_events", "" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(files); i++)
		bundle_printf(bundle, files[i][0], "%s", files[i][1]);
	bundle_printf(bundle, "sys/bus/event_source/devices/kprobe/type", "%d\n",
		      LIKENESS_KPROBE_TYPE);
	bundle_printf(bundle, "sys/bus/event_source/devices/uprobe/type", "%d\n",
		      LIKENESS_UPROBE_TYPE);
}

/* Tools put the release into paths and shell commands, on the host. */
static int read_names(struct shown_state *shown, const struct kernel *kernel)
{
	struct utsname names;

	if (settings_uname(kernel, &names))
		return -1;
	for (char *at = names.release; *at; at++)
		if (!(isascii(*at) && isalnum(*at)) &&
		    !(at > names.release && strchr("._+~-", *at)))
			*at = '_';
	shown->names = names;
	return 0;
}

int shown_state_open(struct shown_state *shown, const struct kernel *kernel, struct buffer *bundle)
{
	int cpus = cpus_possible(kernel);
	AUTO_BUFFER text = { 0 };

	if (cpus < 0 || read_names(shown, kernel) || !(shown->reader = vitals_reader_open(kernel)))
		return -1;
	shown->cpus = cpus;
	shown->opened_at = now_ns();
	shown->pid_max = settings_pid_max(kernel);
	shown->max_stack = settings_max_stack(kernel);
	add_constants(bundle);
	bundle_printf(bundle, "sys/devices/system/cpu/possible", cpus > 1 ? "0-%d\n" : "%d\n",
		      cpus - 1);
	bundle_printf(bundle, "proc/sys/kernel/ostype", "%s\n", shown->names.sysname);
	bundle_printf(bundle, "proc/sys/kernel/osrelease", "%s\n", shown->names.release);
	bundle_printf(bundle, "proc/sys/kernel/version", "%s\n", shown->names.version);
	if (settings_version(kernel, &shown->names, &text))
		bundle_move(bundle, "proc/version", &text);
	if (settings_config(kernel, &text))
		bundle_move(bundle, "proc/config.gz", &text);
	return 0;
}

/* As "0-2,4", of the first `most` in the mask. */
static void add_cpus(const struct shown_state *shown, const struct kernel *kernel, const char *path,
		     const char *mask, uint64_t most, struct buffer *bundle)
{
	uint8_t bits[MOST_CPUS / 8];
	AUTO_BUFFER text = { 0 };

	if (kernel_read(kernel, core_symbol(kernel, mask), bits, (shown->cpus + 7) / 8))
		return;
	for (unsigned int first = 0, end; first < shown->cpus; first = end + 1) {
		for (end = first; end < shown->cpus && most && bits[end / 8] >> end % 8 & 1; end++)
			most--;
		if (end > first)
			buffer_printf(&text, "%s%u", text.size ? "," : "", first);
		if (end > first + 1)
			buffer_printf(&text, "-%u", end - 1);
	}
	buffer_putc(&text, '\n');
	bundle_move(bundle, path, &text);
}

/* A tool asks once which CPUs to listen to, and a guest that boots has yet to start them. */
static void add_cpu_lists(const struct shown_state *shown, const struct target *target,
			  struct buffer *bundle)
{
	const struct kernel *kernel = target->kernel;
	gva_t limit = core_symbol(kernel, "setup_max_cpus");
	bool boots = target_system_is(target, "SYSTEM_SCHEDULING");

	add_cpus(shown, kernel, "sys/devices/system/cpu/present", "__cpu_present_mask", MOST_CPUS,
		 bundle);
	add_cpus(shown, kernel, "sys/devices/system/cpu/online",
		 boots ? "__cpu_present_mask" : "__cpu_online_mask",
		 boots && limit ? MAX(kernel_number(kernel, limit, 4), 1) : MOST_CPUS, bundle);
}

static void add_setting(const struct kernel *kernel, const char *path, gva_t address,
			struct buffer *bundle)
{
	int32_t value;

	if (address && !kernel_read(kernel, address, &value, sizeof(value)))
		bundle_printf(bundle, path, "%d\n", value);
}

static void add_memory(struct shown_state *shown, struct buffer *bundle)
{
	static const struct {
		const char *label;
		enum memory_kind kind;
	} lines[] = {
		{ "MemTotal:", MEMORY_TOTAL },
		{ "MemFree:", MEMORY_FREE },
		{ "MemAvailable:", MEMORY_AVAILABLE },
		{ "Buffers:", MEMORY_BUFFERS },
		{ "Cached:", MEMORY_CACHED },
		{ "SwapTotal:", MEMORY_SWAP_TOTAL },
		{ "SwapFree:", MEMORY_SWAP_FREE },
		{ "Dirty:", MEMORY_DIRTY },
		{ "AnonPages:", MEMORY_ANONYMOUS },
		{ "Shmem:", MEMORY_SHARED },
		{ "SReclaimable:", MEMORY_SLAB_RECLAIMABLE },
		{ "SUnreclaim:", MEMORY_SLAB_UNRECLAIMABLE },
		{ "KernelStack:", MEMORY_KERNEL_STACKS },
		{ "PageTables:", MEMORY_PAGE_TABLES },
	};
	const int64_t *bytes = shown->vitals.memory.bytes;
	AUTO_BUFFER text = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(lines); i++)
		if (bytes[lines[i].kind] >= 0)
			buffer_printf(&text, "%-16s%8" PRId64 " kB\n", lines[i].label,
				      bytes[lines[i].kind] / KIB);
	bundle_move(bundle, "proc/meminfo", &text);
	shown->summary.mem_unit = 1;
	shown->summary.totalram = MAX(bytes[MEMORY_TOTAL], 0);
	shown->summary.freeram = MAX(bytes[MEMORY_FREE], 0);
	shown->summary.sharedram = MAX(bytes[MEMORY_SHARED], 0);
	shown->summary.bufferram = MAX(bytes[MEMORY_BUFFERS], 0);
	shown->summary.totalswap = MAX(bytes[MEMORY_SWAP_TOTAL], 0);
	shown->summary.freeswap = MAX(bytes[MEMORY_SWAP_FREE], 0);
}

/* A kernel that does not list its count of threads has one pid for each. */
static void add_load(struct shown_state *shown, const struct kernel *kernel, struct buffer *bundle)
{
	const struct vitals *vitals = &shown->vitals;
	gva_t pids = core_symbol(kernel, "init_pid_ns");
	uint32_t threads = kernel_number(kernel, core_symbol(kernel, "nr_threads"), 4) ?:
				   member_read(kernel, pids, "pid_namespace", "pid_allocated") &
					   ~PIDS_ARE_ADDED;
	uint32_t last = member_read(kernel, pids, "pid_namespace", "idr.idr_next") - 1;
	uint32_t runnable = 0;

	for (size_t i = 0; i < vitals->cpus.count; i++)
		runnable += vitals->cpus.items[i].queue.runnable;
	bundle_printf(bundle, "proc/loadavg", "%.2f %.2f %.2f %u/%u %d\n", vitals->load[0],
		      vitals->load[1], vitals->load[2], runnable, threads, (int)last);
	for (size_t i = 0; i < ARRAY_SIZE(vitals->load); i++)
		shown->summary.loads[i] =
			(unsigned long)(MIN(vitals->load[i], UINT32_MAX) * (1 << SI_LOAD_SHIFT));
	shown->summary.procs = threads;
}

static void add_uptime(struct shown_state *shown, struct buffer *bundle)
{
	const struct vitals *vitals = &shown->vitals;
	double idle = 0;

	for (size_t i = 0; i < vitals->cpus.count; i++)
		idle += (double)vitals->cpus.items[i].times.ns[CPU_IDLE];
	bundle_printf(bundle, "proc/uptime", "%.2f %.2f\n", (double)vitals->uptime / NS_PER_SECOND,
		      idle / NS_PER_SECOND);
	shown->summary.uptime = (long)(vitals->uptime / NS_PER_SECOND);
}

static void add_operation(const struct disk_counts *counts, enum disk_operation operation,
			  struct buffer *text)
{
	buffer_printf(text, " %" PRIu64 " %" PRIu64 " %" PRIu64 " %u", counts->requests[operation],
		      counts->merges[operation], counts->sectors[operation],
		      (uint32_t)(counts->ns[operation] / NS_PER_MS));
}

static void add_statistics(const struct disk *disk, struct buffer *text)
{
	const struct disk_counts *counts = &disk->counts;
	uint64_t ns = 0;

	for (size_t i = 0; i < DISK_OPERATIONS; i++)
		ns += counts->ns[i];
	buffer_printf(text, "%4u %7u %s", disk->major, disk->minor, disk->name);
	add_operation(counts, DISK_READ, text);
	add_operation(counts, DISK_WRITE, text);
	buffer_printf(text, " %u %u %u", (uint32_t)counts->in_flight, (uint32_t)counts->busy_ms,
		      (uint32_t)(ns / NS_PER_MS));
	add_operation(counts, DISK_DISCARD, text);
	buffer_printf(text, " %" PRIu64 " %u\n", counts->requests[DISK_FLUSH],
		      (uint32_t)(counts->ns[DISK_FLUSH] / NS_PER_MS));
}

static void add_disks(struct shown_state *shown, const struct kernel *kernel, struct buffer *bundle)
{
	AUTO_BUFFER partitions = { 0 };
	AUTO_BUFFER statistics = { 0 };

	if (!shown->disk_layout)
		shown->disk_layout = disk_layout_find(kernel);
	if (!shown->disk_layout || disks_read(kernel, shown->disk_layout, &shown->disks))
		return;
	buffer_puts(&partitions, "major minor  #blocks  name\n\n");
	for (size_t i = 0; i < shown->disks.list.count; i++) {
		const struct disk *disk = &shown->disks.list.items[i];

		if (disk->sectors)
			buffer_printf(&partitions, "%4u  %7u %10" PRIu64 " %s\n", disk->major,
				      disk->minor, disk->sectors / 2, disk->name);
		if (disk->sectors || !disk->partition)
			add_statistics(disk, &statistics);
	}
	bundle_move(bundle, "proc/partitions", &partitions);
	bundle_move(bundle, "proc/diskstats", &statistics);
}

void shown_state_add(struct shown_state *shown, const struct target *target, struct buffer *bundle)
{
	const struct kernel *kernel = target->kernel;
	const struct vitals *vitals = &shown->vitals;
	uint64_t last_clock = vitals->monotonic, last_read_at = vitals->read_at;

	vitals_read(shown->reader, &shown->vitals);
	/* A clock that has just been set is not merely behind because the guest is idle. */
	if (vitals_have(vitals, VITAL_CLOCK) && vitals->monotonic != last_clock &&
	    vitals->read_at - last_read_at < LAG_ACCURACY_NS)
		shown->lag =
			(int64_t)(vitals->read_at + shown->monotonic_offset - vitals->monotonic);
	read_names(shown, kernel);
	bundle_printf(bundle, "proc/sys/kernel/hostname", "%s\n", shown->names.nodename);
	add_cpu_lists(shown, target, bundle);
	add_setting(kernel, "proc/sys/kernel/pid_max", shown->pid_max, bundle);
	add_setting(kernel, "proc/sys/kernel/perf_event_max_stack", shown->max_stack, bundle);
	if (vitals_have(vitals, VITAL_MEMORY))
		add_memory(shown, bundle);
	if (vitals_have(vitals, VITAL_LOAD) && vitals_have(vitals, VITAL_CPUS))
		add_load(shown, kernel, bundle);
	if (vitals_have(vitals, VITAL_CLOCK) && vitals_have(vitals, VITAL_CPUS))
		add_uptime(shown, bundle);
	add_disks(shown, kernel, bundle);
}

/* Each reading is too early by the time since the guest's last tick, so the latest is the best. */
int shown_state_watch_clocks(struct shown_state *shown, const struct target *target)
{
	const struct machine *machine = target->machine;
	struct machine_status status;
	uint64_t monotonic, boot, now = now_ns();

	if (vitals_read_clocks(shown->reader, &monotonic, &boot))
		return error_context("cannot give the tool the guest's clocks");
	machine_status(target->machine, &status);

	bool stands = status.held || machine->pauses, is_first = !shown->watched_at;
	bool has_ticked = !is_first && monotonic != shown->last_clock &&
			  now - shown->watched_at < CLOCK_ACCURACY_NS;

	if (is_first || stands || (int64_t)(monotonic - now) > shown->monotonic_offset) {
		shown->monotonic_offset = (int64_t)(monotonic - now_ns());
		shown->boot_offset = (int64_t)(boot - clock_ns(CLOCK_BOOTTIME));
	}
	shown->slept = boot - monotonic;
	shown->last_clock = monotonic;
	shown->watched_at = now;
	shown->knows_clocks |= has_ticked || now - shown->opened_at > CLOCK_PATIENCE_NS;
	return shown->knows_clocks || stands ? 0 : PROGRESS_WAITING;
}

void shown_state_free(struct shown_state *shown)
{
	vitals_reader_close(shown->reader);
	free(shown->vitals.cpus.items);
	free(shown->disk_layout);
	free(shown->disks.list.items);
}
