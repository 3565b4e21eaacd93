#include "vmm/machine/terminal.h"

#include <errno.h>
#include <sys/socket.h>
#include <termios.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/machine/child.h"

#define CONTROL_A 1
#define CONTROL_C 3

bool terminal_in_background(int fd)
{
	pid_t foreground = tcgetpgrp(fd);

	return foreground > 0 && foreground != getpgrp();
}

/* A shell that has noticed our death first has made its own settings, which must stay. */
static void restore_when_orphaned(int fd, int lifeline, const struct termios *saved,
				  const struct termios *raw)
{
	struct termios now;
	char nothing;

	while (read(lifeline, &nothing, 1) < 0 && errno == EINTR)
		;
	if (!tcgetattr(fd, &now) && now.c_lflag == raw->c_lflag && now.c_iflag == raw->c_iflag)
		tcsetattr(fd, TCSANOW, saved);
	_exit(0);
}

int terminal_take(struct terminal *terminal, int fd)
{
	struct termios saved, raw;
	int pair[2];

	if (fd < 0 || tcgetattr(fd, &saved) || terminal_in_background(fd))
		return 0;
	/* Output stays cooked, since our own lines share the terminal. */
	raw = saved;
	raw.c_iflag &= ~(ICRNL | INLCR | IGNCR | IXON | ISTRIP);
	raw.c_lflag &= ~(ICANON | ECHO | ECHONL | IEXTEN | (terminal->is_for_shell ? ISIG : 0));
	raw.c_cc[VSUSP] = _POSIX_VDISABLE;
	raw.c_cc[VQUIT] = _POSIX_VDISABLE;
	raw.c_cc[VMIN] = 1;
	raw.c_cc[VTIME] = 0;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair))
		return error_errno("cannot set up the terminal");

	pid_t restorer = child_fork("exotrace-tty", (int[]){ fd, pair[1] }, 2);

	if (!restorer)
		restore_when_orphaned(fd, pair[1], &saved, &raw);
	close(pair[1]);
	if (restorer < 0) {
		close(pair[0]);
		return -1;
	}
	terminal->restorer = restorer;
	terminal->lifeline = pair[0];
	return tcsetattr(fd, TCSANOW, &raw) ? error_errno("cannot set up the terminal") : 0;
}

void terminal_release(struct terminal *terminal)
{
	if (!terminal->restorer)
		return;
	close(terminal->lifeline);
	child_wait(terminal->restorer, 5 * NS_PER_SECOND, NULL);
	terminal->restorer = 0;
}

size_t terminal_filter(struct terminal *terminal, char *bytes, size_t size)
{
	size_t kept = 0;

	if (!terminal->restorer)
		return size;
	for (size_t i = 0; i < size; i++) {
		bool escaped = terminal->escaped;

		terminal->escaped = !escaped && bytes[i] == CONTROL_A;
		if (escaped && bytes[i] == 'x')
			terminal->quit = true;
		else if (escaped && bytes[i] == 'c')
			bytes[kept++] = CONTROL_C;
		else if (!terminal->escaped)
			bytes[kept++] = bytes[i];
	}
	return kept;
}
