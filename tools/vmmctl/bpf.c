/* vmmctl bpf. The launcher does the work; this waits for it, and passes signals on. */
#include <signal.h>

#include "tools/vmmctl/command.h"
#include "vmm/base/error.h"
#include "vmm/client/launcher.h"

static struct launcher launcher;

static void on_signal(int number)
{
	launcher_signal(&launcher, number);
}

static void forward(int number)
{
	struct sigaction action = { .sa_handler = on_signal, .sa_flags = SA_RESTART };

	sigaction(number, &action, NULL);
}

/* vmm does not answer before its guest is up. */
static int before_wait(void *context)
{
	return launcher_poll(&launcher) >= LAUNCHER_ENDED ?
		       error_of(ERROR_INTERRUPTED, "interrupted") :
		       0;
}

int command_bpf(const struct command *command)
{
	struct connection connection = { .before_wait = before_wait };

	if (launcher_start(&launcher, command->tool))
		return -1;
	launcher_each_signal(forward);

	int result = connection_open(&connection, command->socket) ?:
			     launcher_visit(&launcher, &connection);

	connection_close(&connection);
	if (result)
		launcher_end(&launcher, "");

	int status = launcher_finish(&launcher);

	return result && error_kind() != ERROR_INTERRUPTED ? -1 : status;
}
