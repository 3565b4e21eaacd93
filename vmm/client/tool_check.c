#include "vmm/client/tool_check.h"

#include <regex.h>
#include <stdio.h>
#include <sys/stat.h>

#include "vmm/base/buffer.h"
#include "vmm/base/error.h"

#define LONGEST_SCRIPT (1 << 20)

/* A program's text ends at its first NUL. */
static void add_script(struct buffer *text, const char *path)
{
	struct stat about;
	bool is_file = !stat(path, &about) && S_ISREG(about.st_mode);
	char *room = is_file ? buffer_room(text, LONGEST_SCRIPT) : NULL;
	FILE *file = room ? fopen(path, "re") : NULL;

	if (!file)
		return;
	text->size += strnlen(room, fread(room, 1, LONGEST_SCRIPT, file));
	fclose(file);
}

static bool has(struct buffer *text, const char *pattern)
{
	regex_t regex;

	if (regcomp(&regex, pattern, REG_EXTENDED | REG_NOSUB))
		return false;

	bool found = !regexec(&regex, buffer_text(text), 0, NULL, 0);

	regfree(&regex);
	return found;
}

/* bpftrace compiles its child's pid into a plain number, so only the script's text tells. */
int tool_check(char *const *command)
{
	AUTO_BUFFER text = { 0 };

	for (; *command; command++) {
		buffer_printf(&text, " %s ", *command);
		add_script(&text, *command);
	}
	if (!has(&text, "bpftrace") || !has(&text, "\\s--?c") || !has(&text, "\\<cpid\\>"))
		return 0;
	return error_of(ERROR_UNSUPPORTED,
			"bpftrace's -c runs its command on the host, so cpid is no process of the "
			"guest's: choose that by its pid or comm");
}
