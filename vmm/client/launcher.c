#include "vmm/client/launcher.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/client/enclosure.h"
#include "vmm/client/supervisor.h"
#include "vmm/client/tool_check.h"

static bool is_program(const char *path)
{
	struct stat file;

	return !stat(path, &file) && S_ISREG(file.st_mode) && !access(path, X_OK);
}

static int find_program(const char *name, char path[PATH_MAX])
{
	AUTO_FREE char *folders = duplicate(getenv("PATH") ?: "/usr/sbin:/usr/bin:/sbin:/bin");

	if (strchr(name, '/')) {
		snprintf(path, PATH_MAX, "%s", name);
		return is_program(path) ? 0 : error_set("the tool %s is no program", name);
	}
	for (char *rest = folders; rest;) {
		const char *folder = strsep(&rest, ":");

		snprintf(path, PATH_MAX, "%s/%s", folder[0] ? folder : ".", name);
		if (is_program(path))
			return 0;
	}
	return error_set(
		"there is no '%s' on the PATH. The tool runs on this host: install it here, or give its path (Debian has its libbpf-tools in /usr/sbin, perhaps as NAME-libbpf)",
		name);
}

static int set_up(const struct launcher *launcher)
{
	if (link_await_ready(launcher->channel) || enclosure_map_ids(launcher->pid))
		return -1;
	link_send(launcher->channel, &(struct link_message){ .kind = LINK_READY }, -1);
	return link_await_ready(launcher->channel);
}

int launcher_start(struct launcher *launcher, char *const *command)
{
	char program[PATH_MAX];
	int pair[2];

	if (tool_check(command) || find_program(command[0], program))
		return -1;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair))
		return error_errno("cannot start the tool");
	/* If it is ignored, there are no exit statuses. */
	signal(SIGCHLD, SIG_DFL);
	*launcher = (struct launcher){ LAUNCHER_STARTING, fork(), pair[0] };
	if (!launcher->pid) {
		close(pair[0]);
		_exit(supervisor_main(pair[1], program, command));
	}

	int result = launcher->pid < 0 ? error_errno("cannot start the tool") : 0;

	close(pair[1]);
	if (!result && !set_up(launcher))
		return 0;
	close(pair[0]);
	if (!result)
		waitpid(launcher->pid, NULL, 0);
	launcher->state = LAUNCHER_NONE;
	return -1;
}

int launcher_connect(const struct launcher *launcher, int link)
{
	/* One that has gone says so to launcher_poll(). */
	if (link_send(launcher->channel, &(struct link_message){ .kind = LINK_CONNECT }, link) ||
	    errno == EPIPE)
		return 0;
	return error_errno("cannot reach the tool's launcher");
}

int launcher_visit(const struct launcher *launcher, struct connection *connection)
{
	struct json_object *params = json_object_new_object();

	json_object_object_add(params, "version", json_object_new_int(LINK_VERSION));

	struct json_object *result = connection_call(connection, "bpf.open", params);

	json_object_put(result);
	return result ? launcher_connect(launcher, connection->descriptor) : -1;
}

enum launcher_state launcher_poll(struct launcher *launcher)
{
	struct link_message message;
	int descriptor, result;

	while (launcher->state && launcher->state != LAUNCHER_GONE &&
	       (result = link_receive(launcher->channel, &message, &descriptor))) {
		if (result < 0)
			launcher->state = LAUNCHER_GONE;
		else
			launcher->state = MAX(launcher->state, message.kind == LINK_SETTLED ?
								       LAUNCHER_SETTLED :
								       LAUNCHER_ENDED);
	}
	return launcher->state;
}

void launcher_signal(const struct launcher *launcher, int signal)
{
	int saved_errno = errno;

	link_send(launcher->channel, &(struct link_message){ LINK_SIGNAL, .number = signal }, -1);
	errno = saved_errno;
}

void launcher_each_signal(void (*handle)(int signal))
{
	sigset_t signals;

	supervisor_signals(&signals);
	for (int signal = 1; signal < NSIG; signal++)
		if (sigismember(&signals, signal) > 0)
			handle(signal);
}

void launcher_end(const struct launcher *launcher, const char *why)
{
	struct link_message message = link_text(LINK_END, why);

	if (launcher->state)
		link_send(launcher->channel, &message, -1);
}

/* The channel stays open, for a handler that may still use it. */
int launcher_finish(struct launcher *launcher)
{
	int status = 0;

	while (waitpid(launcher->pid, &status, 0) < 0 && errno == EINTR)
		continue;
	launcher->state = LAUNCHER_NONE;
	if (WIFEXITED(status))
		return WEXITSTATUS(status);
	log_line("the tool's launcher has died of signal %d, and the tool with it",
		 WTERMSIG(status));
	return 1;
}
