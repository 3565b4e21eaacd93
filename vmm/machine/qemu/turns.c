#include "vmm/machine/qemu/turns.h"

#include "proto/abi.h"
#include "vmm/base/error.h"

/* Long enough to wake up and answer an interrupt from another vCPU. */
#define TURN_NS (200 * NS_PER_US)

/* The stub names one vCPU in each reply. */
static int list_threads(struct buffer *threads, struct gdb *gdb)
{
	threads->size = 0;
	for (unsigned int i = 0; i < EXO_MAX_CPUS; i++) {
		gdb_queue(gdb, i ? "qsThreadInfo" : "qfThreadInfo");
		if (gdb_flush(gdb))
			return -1;

		const char *reply = buffer_text(&gdb->reply);

		if (*reply != 'm')
			break;
		buffer_append(threads, reply + 1, strlen(reply));
	}
	return threads->failed ? error_set("out of memory for the names of the vCPUs") : 0;
}

int turns_take(struct turns *turns, struct gdb *gdb, unsigned int *begun)
{
	struct buffer *threads = &turns->threads;

	if (turns->state == TURNS_NONE && list_threads(threads, gdb))
		return -1;
	for (size_t at = 0; at < threads->size && turns->state != TURNS_CUT_SHORT;) {
		const char *thread = threads->data + at;

		if (turns->state == TURNS_RUNNING ? gdb_switch_if_running(gdb, thread) :
						    gdb_continue_alone(gdb, thread))
			return -1;
		gdb->saw_stop = false;
		turns->state = gdb->refused ? TURNS_CUT_SHORT : TURNS_RUNNING;
		*begun += !gdb->refused;
		at += strlen(thread) + 1;
		sleep_ns(TURN_NS);
	}
	return 0;
}

int turns_end(struct turns *turns, struct gdb *gdb)
{
	if (turns->state != TURNS_RUNNING)
		return 0;

	int result = gdb_stop_if_running(gdb);

	gdb->saw_stop = false;
	turns->state = gdb->refused ? TURNS_CUT_SHORT : TURNS_NONE;
	return result;
}
