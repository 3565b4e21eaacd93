#include "vmm/client/screen.h"

#include <curses.h>
#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <term.h>
#include <termios.h>
#include <unistd.h>

#include "vmm/base/buffer.h"
#include "vmm/base/error.h"
#include "vmm/base/flags.h"

#define CONTROL_L 12
#define MOST_KEYS 256

/* term.h has a macro for each capability of a terminal. */
#undef columns
#undef lines

static const struct {
	const char *name;
	const char *keys; /* ours, and those of procps' top */
} orders[] = { { "cpu", "cCpP" }, { "memory", "mM" }, { "time", "tT" } };

struct screen_state {
	SCREEN *terminal;
	FILE *keyboard; /* stands in for a standard input that is no terminal */
	pid_t restorer;
	int lifeline;
	int real_errors, held_errors; /* -1 unless standard error is held back */
};

static const char *capability(const char *name)
{
	const char *text = tigetstr(name);

	return text && (intptr_t)text != -1 ? text : "";
}

int screen_order_of(const char *flag, const char *name)
{
	bool means_memory = !strcasecmp(name, "mem") || !strcasecmp(name, "rss");

	return flags_choice(flag, means_memory ? "memory" : name, SCREEN_ORDERS);
}

const char *screen_order_name(int order)
{
	return orders[order].name;
}

size_t screen_columns(void)
{
	struct winsize size;

	return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) ? 0 : size.ws_col;
}

bool screen_is_possible(void)
{
	pid_t foreground = tcgetpgrp(STDOUT_FILENO);
	int failure;

	if (!isatty(STDOUT_FILENO) || (foreground > 0 && foreground != getpgrp()) ||
	    setupterm(NULL, STDOUT_FILENO, &failure) != OK)
		return false;

	bool moves_cursor = *capability("cup");

	del_curterm(cur_term);
	return moves_cursor;
}

/* A shell that has noticed our death first has made its own settings, which must stay. */
static void restore_when_orphaned(int lifeline, const struct termios *saved, const char *farewell)
{
	struct termios ours, now;
	sigset_t all;
	char word;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	setsid();
	prctl(PR_SET_NAME, "exotrace-tty");
	dup2(lifeline, STDIN_FILENO);
	close_range(STDERR_FILENO, ~0U, 0);
	if (read(STDIN_FILENO, &ours, sizeof(ours)) != sizeof(ours))
		tcgetattr(STDOUT_FILENO, &ours);
	while (read(STDIN_FILENO, &word, 1) > 0)
		;
	if (!tcgetattr(STDOUT_FILENO, &now) && now.c_lflag == ours.c_lflag &&
	    now.c_iflag == ours.c_iflag)
		tcsetattr(STDOUT_FILENO, TCSANOW, saved);
	_exit(write(STDOUT_FILENO, farewell, strlen(farewell)) < 0);
}

/* Without the delays, as in "$<5>", that only a terminal of paper needs. */
static void append_capability(struct buffer *out, const char *name)
{
	const char *text = capability(name), *delay = strstr(text, "$<");

	buffer_append(out, text, delay ? (size_t)(delay - text) : strlen(text));
}

/* What undoes a live screen. */
static const char *farewell_of_terminal(struct buffer *out)
{
	static const char *const names[] = { "sgr0", "cnorm", "rmkx", "rmcup" };
	int failure;

	if (setupterm(NULL, STDOUT_FILENO, &failure) != OK)
		return "";
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		append_capability(out, names[i]);
	del_curterm(cur_term);
	return buffer_text(out);
}

static int start_restorer(struct screen_state *state)
{
	AUTO_BUFFER farewell = { 0 };
	const char *text = farewell_of_terminal(&farewell);
	struct termios saved;
	int ends[2];

	if (tcgetattr(STDOUT_FILENO, &saved) || pipe2(ends, O_CLOEXEC))
		return error_errno("cannot set up the terminal");
	state->restorer = fork();
	if (!state->restorer)
		restore_when_orphaned(ends[0], &saved, text);
	state->lifeline = ends[1];
	close(ends[0]);
	return state->restorer < 0 ? error_errno("cannot set up the terminal") : 0;
}

static void hold_errors(struct screen_state *state)
{
	if (!isatty(STDERR_FILENO) ||
	    (state->held_errors = memfd_create("errors", MFD_CLOEXEC)) < 0)
		return;
	state->real_errors = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
	if (state->real_errors >= 0)
		dup2(state->held_errors, STDERR_FILENO);
}

static void release_errors(const struct screen_state *state)
{
	char bytes[4096];
	ssize_t size;

	if (state->real_errors >= 0) {
		dup2(state->real_errors, STDERR_FILENO);
		close(state->real_errors);
	}
	if (state->held_errors < 0)
		return;
	for (off_t at = 0; (size = pread(state->held_errors, bytes, sizeof(bytes), at)) > 0;
	     at += size)
		fwrite(bytes, 1, size, stderr);
	close(state->held_errors);
}

static void measure(struct screen *screen)
{
	screen->columns = MAX(COLS, 1);
	screen->lines = MAX(LINES - 1, 1);
}

static int start_curses(struct screen_state *state)
{
	struct termios ours;

	setlocale(LC_CTYPE, "");
	/* ncurses gives the terminal back around a Ctrl-Z, if it finds that signal untouched. */
	signal(SIGTSTP, SIG_DFL);
	/* LINES and COLUMNS from the environment would hide every change of size. */
	unsetenv("LINES");
	unsetenv("COLUMNS");
	state->keyboard = isatty(STDIN_FILENO) ? NULL : fopen("/dev/null", "re");
	state->terminal = newterm(NULL, stdout, state->keyboard ?: stdin);
	if (!state->terminal)
		return error_set("cannot set up the terminal for a live screen");
	cbreak();
	noecho();
	nodelay(stdscr, TRUE);
	keypad(stdscr, TRUE);
	curs_set(0);
	if (tcgetattr(STDOUT_FILENO, &ours) || write(state->lifeline, &ours, sizeof(ours)) < 0)
		return error_errno("cannot set up the terminal");
	return 0;
}

int screen_open(struct screen *screen)
{
	struct screen_state *state = allocate(1, sizeof(*state));

	if (!state)
		return -1;
	*state = (struct screen_state){ .lifeline = -1, .real_errors = -1, .held_errors = -1 };
	screen->state = state;
	if (start_restorer(state) || start_curses(state)) {
		screen_close(screen);
		return -1;
	}
	hold_errors(state);
	measure(screen);
	return 0;
}

void screen_close(struct screen *screen)
{
	struct screen_state *state = screen->state;

	if (!state)
		return;
	if (state->terminal) {
		endwin();
		delscreen(state->terminal);
		signal(SIGTSTP, SIG_DFL);
		signal(SIGWINCH, SIG_DFL);
	}
	if (state->restorer > 0) {
		kill(state->restorer, SIGKILL);
		waitpid(state->restorer, NULL, 0);
	}
	if (state->lifeline >= 0)
		close(state->lifeline);
	if (state->keyboard)
		fclose(state->keyboard);
	release_errors(state);
	free(state);
	screen->state = NULL;
}

static void take_key(struct screen *screen, int key)
{
	screen->quit |= key == 'q' || key == 'Q';
	if (key == CONTROL_L)
		clearok(curscr, TRUE);
	for (size_t i = 0; i < ARRAY_SIZE(orders); i++) {
		if (key > 0 && key < KEY_MIN && strchr(orders[i].keys, key))
			screen->order = (int)i;
	}
}

bool screen_poll(struct screen *screen)
{
	int count = 0;

	for (int key; count < MOST_KEYS && (key = getch()) != ERR; count++)
		take_key(screen, key);
	measure(screen);
	return count;
}

static void show_keys(const struct screen *screen)
{
	move(LINES - 1, 0);
	clrtoeol();
	addstr("Sort by: ");
	for (size_t i = 0; i < ARRAY_SIZE(orders); i++) {
		attrset((int)i == screen->order ? A_REVERSE : A_NORMAL);
		printw("%c %s", orders[i].keys[0], orders[i].name);
		attrset(A_NORMAL);
		addstr("  ");
	}
	addstr(" q quit");
}

void screen_show(const struct screen *screen, const char *text)
{
	int heading = -1;

	erase();
	for (int line = 0; *text && line < (int)screen->lines; line++) {
		int length = (int)strcspn(text, "\n");

		if (!length && heading < 0)
			heading = line + 1;
		/* A line of wide characters may have run over into this one. */
		move(line, 0);
		clrtobot();
		addnstr(text, length);
		if (line == heading)
			mvchgat(line, 0, -1, A_REVERSE, 0, NULL);
		text += length + (text[length] != '\0');
	}
	if (LINES > 1)
		show_keys(screen);
	refresh();
}
