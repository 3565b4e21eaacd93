#include "vmm/machine/qemu/step.h"

#include <stdlib.h>

/* An instruction that jumps to itself changes no register either, however often it is made. */
#define TRIES 8

/* A thread is `pPROCESS.NUMBER` or a bare number. Returns what follows it. */
static const char *parse_thread(const char *text, unsigned long *number)
{
	char *end;

	*number = strtoul(text + (*text == 'p'), &end, 16);
	if (*end == '.')
		*number = strtoul(end + 1, &end, 16);
	return end;
}

static bool read_registers(const struct step *step, struct gdb *stub)
{
	gdb_queue(stub, "Hg%lx", step->thread);
	gdb_queue(stub, "g");
	return !gdb_flush(stub) && !stub->refused;
}

void step_begin(struct step *step, struct gdb *stub, const char *resumption)
{
	const char *thread = text_behind(resumption, "vCont;s:");

	step->tries_left = 0;
	if (!thread)
		return;
	parse_thread(thread, &step->thread);
	if (!read_registers(step, stub))
		return;
	step->registers.size = 0;
	buffer_puts(&step->registers, buffer_text(&stub->reply));
	step->tries_left = TRIES;
}

bool step_was_skipped(struct step *step, struct gdb *stub)
{
	const char *thread = text_behind(buffer_text(&stub->stop), "T05thread:");
	unsigned long number;

	/* A report that says more is of a watchpoint, which can stop before its instruction. */
	if (!step->tries_left || !thread || strcmp(parse_thread(thread, &number), ";") != 0 ||
	    number != step->thread)
		return false;
	step->tries_left--;
	return read_registers(step, stub) &&
	       !strcmp(buffer_text(&stub->reply), buffer_text(&step->registers));
}
