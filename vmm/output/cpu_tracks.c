#include "vmm/output/cpu_tracks.h"

#include "proto/doorbell.h"

/* Above every real id, and apart from those of the idle tasks. */
#define CPU_IDS ((1 << 30) + (1 << 20))

static bool read_field(const struct call *call, const char *name, struct value *out)
{
	const struct prototype *prototype = call->function->prototype;

	for (size_t i = 0; i < prototype->count; i++) {
		if (!strcmp(prototype->parameters[i].name, name)) {
			value_of_parameter(call, &prototype->parameters[i], out);
			return out->kind != VALUE_ERROR;
		}
	}
	return false;
}

static void emit_names(struct buffer *out, unsigned int cpu)
{
	buffer_printf(out,
		      ",\n{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":%d,\"tid\":%d,"
		      "\"args\":{\"name\":\"CPUs\"}}"
		      ",\n{\"ph\":\"M\",\"name\":\"thread_name\",\"pid\":%d,\"tid\":%u,"
		      "\"args\":{\"name\":\"CPU %u\"}}",
		      CPU_IDS, CPU_IDS, CPU_IDS, CPU_IDS + 1 + cpu, cpu);
}

/* An idle CPU has an empty track. */
static void emit_slice(struct buffer *out, const struct cpu_track *track, unsigned int cpu,
		       uint64_t until)
{
	if (!track->is_running || !track->tid)
		return;
	buffer_puts(out, ",\n{\"ph\":\"X\",\"cat\":\"sched\",\"name\":\"");
	emit_comm(out, ESCAPE_JSON, track->comm);
	buffer_printf(out, "\",\"pid\":%d,\"tid\":%u,\"ts\":", CPU_IDS, CPU_IDS + 1 + cpu);
	emit_fixed(out, track->since, 3);
	buffer_puts(out, ",\"dur\":");
	emit_fixed(out, until - MIN(until, track->since), 3);
	buffer_printf(out, ",\"args\":{\"cpu\":%u,\"tid\":%lld}}", cpu, (long long)track->tid);
}

static void set_comm(struct cpu_track *track, const struct value *comm)
{
	memset(track->comm, 0, sizeof(track->comm));
	memcpy(track->comm, comm->bytes, MIN(comm->size, sizeof(track->comm)));
}

void cpu_tracks_add(struct cpu_tracks *tracks, struct buffer *out, const struct call *call,
		    uint64_t ts)
{
	struct value tid, comm;

	if (call->function->source != SOURCE_EVENT ||
	    strcmp(call->function->name, "sched:sched_switch") != 0 || call->cpu >= EXO_MAX_CPUS ||
	    !read_field(call, "next_pid", &tid) || !read_field(call, "next_comm", &comm) ||
	    comm.kind != VALUE_STRING || vector_reserve(&tracks->all, call->cpu + 1))
		return;

	struct cpu_track *track = &tracks->all.items[call->cpu];

	/* A second tracer has the same switch. */
	if (track->is_running && track->since == ts)
		return;
	if (!track->is_named)
		emit_names(out, call->cpu);
	/* The site may have been muted in between. exec() gives the task a new name. */
	track->is_running &= track->tid == call->tid;
	memcpy(track->comm, call->comm, sizeof(track->comm));
	emit_slice(out, track, call->cpu, ts);
	*track = (struct cpu_track){ ts, (int64_t)tid.bits, .is_running = true, .is_named = true };
	set_comm(track, &comm);
}

void cpu_tracks_lose(struct cpu_tracks *tracks, unsigned int cpu)
{
	if (cpu < tracks->all.capacity)
		tracks->all.items[cpu].is_running = false;
}

void cpu_tracks_end(struct cpu_tracks *tracks, struct buffer *out, uint64_t ts)
{
	for (unsigned int cpu = 0; cpu < tracks->all.capacity; cpu++) {
		emit_slice(out, &tracks->all.items[cpu], cpu, ts);
		cpu_tracks_lose(tracks, cpu);
	}
}

void cpu_tracks_free(struct cpu_tracks *tracks)
{
	free(tracks->all.items);
}
