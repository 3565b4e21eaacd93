/*
 * The terminal on standard output as the live screen of `top`. It shows text that others have laid
 * out. The terminal gets its settings and contents back however this process ends.
 */
#pragma once

#include "vmm/base/util.h"

/* How often to ask for keys. */
#define SCREEN_POLL_NS (50 * NS_PER_MS)
/* Nobody wants to look at an empty screen for a whole interval. */
#define SCREEN_FIRST_INTERVAL_NS (300 * NS_PER_MS)

#define SCREEN_ORDERS "cpu|memory|time"

struct screen {
	/* What the user wants; the caller may set `order` before the screen is opened. */
	int order; /* an index into SCREEN_ORDERS */
	bool quit;
	size_t columns, lines; /* that the text can have */

	struct screen_state *state; /* NULL while it is closed */
};

/* The index of an order by its name, or -1. `flag` is for errors. */
int screen_order_of(const char *flag, const char *name);
const char *screen_order_name(int order);

/* The width of the terminal on standard output, or 0 if that is none. */
size_t screen_columns(void);

/* Is standard output a terminal that can do it, with this process in its foreground? */
bool screen_is_possible(void);

/* Until it is closed, what goes to that terminal as standard error is held back. */
int screen_open(struct screen *screen);
/* Does nothing to one that is not open. */
void screen_close(struct screen *screen);

/* Takes the keys and changes of size so far. Returns whether the text should be laid out anew. */
bool screen_poll(struct screen *screen);

/* Plain text, in which the line after the first empty one is a table's heading. */
void screen_show(const struct screen *screen, const char *text);
