#include "guest/init/modprobe.h"

#include "guest/init/files.h"
#include "guest/init/modules.h"
#include "guest/init/system.h"

#define O_NONBLOCK 04000
#define UNAME_FIELD 65

struct wishes {
	bool quiet;
	bool all;
	bool remove;
	bool dry;
	char **names;
};

static bool take_letter(struct wishes *wishes, char letter)
{
	wishes->quiet |= letter == 'q';
	wishes->all |= letter == 'a';
	wishes->remove |= letter == 'r';
	wishes->dry |= letter == 'n';
	return text_find("qarnbsv", (char[]){ letter, '\0' });
}

static bool take_option(struct wishes *wishes, const char *option)
{
	static const char *const long_options[][2] = {
		{ "--quiet", "q" },   { "--all", "a" },	    { "--remove", "r" },
		{ "--dry-run", "n" }, { "--verbose", "v" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(long_options); i++)
		if (text_equals(option, long_options[i][0]))
			return take_letter(wishes, *long_options[i][1]);
	while (*++option)
		if (!take_letter(wishes, *option))
			return false;
	return true;
}

/* Leaves the words that are no options in `names`, which has room for them all. */
static bool parse(struct wishes *wishes, char **arguments)
{
	char **name = wishes->names;
	bool has_options = true;

	for (char **at = arguments + 1; *at; at++) {
		if (has_options && text_equals(*at, "--"))
			has_options = false;
		else if (!has_options || **at != '-')
			*name++ = *at;
		else if (!take_option(wishes, *at))
			return false;
	}
	*name = NULL;
	return wishes->names[0];
}

/* Returns only if the guest has none. */
static void run_real_modprobe(char **arguments, char **environment)
{
	static const char *const paths[] = { "/sbin/modprobe", "/usr/sbin/modprobe",
					     "/bin/modprobe" };

	for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
		call(CALL_EXECVE, paths[i], arguments, environment);
}

/* As an --initrd or a --root may have them. A link is ours. */
static bool has_own_modules(void)
{
	char system[6][UNAME_FIELD] = { 0 }, path[PATH_SIZE];

	call(CALL_UNAME, system);
	JOIN(path, "/lib/modules/", system[2]);
	return file_exists(path) && !file_is_link(path);
}

static int remove_module(char *name)
{
	for (char *at = name; *at; at++)
		*at = *at == '-' ? '_' : *at;

	long result = call(CALL_DELETE_MODULE, name, O_NONBLOCK);

	if (result == -EAGAIN)
		return FAIL("the module ", name, " is in use");
	if (result && result != -ENOENT)
		return FAIL("cannot remove the module ", name, ": ", text_of_error(result));
	return 0;
}

static int obey(const struct wishes *wishes, char *name, const char *parameters)
{
	if (wishes->remove)
		return wishes->dry ? 0 : remove_module(name);
	if (!modules_know(name))
		return FAIL("no module ", name,
			    " was found: build it, or give its folder with "
			    "--modules DIR");
	return wishes->dry ? 0 : modules_load(name, parameters);
}

static void tell_of_failure(const struct wishes *wishes, const char *name)
{
	char line[sizeof(text_problem) + 1];

	if (!wishes->quiet) {
		SAY("modprobe: ", text_problem);
		return;
	}
	file_write(MODPROBE_FAILURES, O_CREAT | O_APPEND,
		   JOIN(line, modules_know(name) ? text_problem : name, "\n"));
}

int modprobe_main(char **arguments, char **environment)
{
	size_t count = 1;

	while (arguments[count])
		count++;

	char *names[count], parameters[PATH_SIZE];
	struct wishes wishes = { .names = names };
	bool is_understood = parse(&wishes, arguments);
	int status = 0;

	if (!is_understood || (!modules_know(names[0]) && has_own_modules()))
		run_real_modprobe(arguments, environment);
	if (!is_understood) {
		SAY("usage: modprobe [-qn] NAME [PARAMETER...], or -a NAME..., or -r NAME...");
		return 1;
	}
	parameters[0] = '\0';
	if (!wishes.all && !wishes.remove) {
		for (char **at = names + 1; *at; at++)
			APPEND(parameters, *at, " ");
		names[1] = NULL;
	}
	for (char **name = names; *name; name++) {
		if (!obey(&wishes, *name, parameters))
			continue;
		tell_of_failure(&wishes, *name);
		status = 1;
	}
	return status;
}
