#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/linux/kconfig.h"
#include "vmm/run/ending.h"
#include "vmm/run/list_guests.h"
#include "vmm/run/run.h"

/*
 * Were one of them closed, the next file that we open, such as a guest's disk, would get its number
 * and our text. Read-only, so that writing results there still fails.
 */
static void occupy_standard_descriptors(void)
{
	for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
		if (fcntl(descriptor, F_GETFD) < 0)
			open("/dev/null", O_RDONLY);
}

static int print(const char *text)
{
	return fputs(text, stdout) < 0 || fflush(stdout) ? STATUS_FAILED : STATUS_DONE;
}

static int print_kconfig(void)
{
	AUTO_BUFFER fragment = { 0 };

	kconfig_fragment(&fragment);
	return print(buffer_text(&fragment));
}

static int refuse(void)
{
	log_line("%s", error_text());
	return error_kind() == ERROR_USAGE ? STATUS_USAGE : STATUS_FAILED;
}

static int obey(struct options *options, char *const *arguments)
{
	if (options_parse(options, arguments))
		return refuse();
	if (options->help)
		return print(options_help);
	if (options->version)
		return print("vmm (Exotrace) " EXOTRACE_VERSION "\n");
	if (options->kconfig)
		return print_kconfig();
	if (options_find_kernel(options) || options_check(options))
		return refuse();
	if (options->guests)
		return list_guests(options) ? refuse() : STATUS_DONE;
	return run_main(options);
}

int main(int count, char **arguments)
{
	struct options options = { 0 };

	occupy_standard_descriptors();

	int status = obey(&options, arguments + (count > 0));

	options_free(&options);
	return status;
}
