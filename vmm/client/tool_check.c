#include "vmm/client/tool_check.h"

#include <fcntl.h>
#include <regex.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "vmm/base/buffer.h"
#include "vmm/base/error.h"
#include "vmm/base/file.h"

#define LONGEST_SCRIPT (1 << 20)
#define MOST_SIGNS 3

/* The tool answers these by itself, so nothing but the text of its command and scripts tells. */
static const struct refusal {
	const char *signs[MOST_SIGNS];
	const char *reason;
} refusals[] = {
	{ { "bpftrace", "\\s--?c", "\\<cpid\\>" },
	  "bpftrace's -c runs its command on the host, so cpid is no process of the guest's: choose "
	  "that by its pid or comm" },
	{ { "bpftrace", "\\<cgroup_path\\s*\\(" },
	  "bpftrace's cgroup_path() is not supported, since it searches the host's cgroups: print "
	  "the number, or see --ps for each task's path" },
	{ { "^[^\n]*\\<opensnoop\\S* ([^\n]* )?(-[TUevx]*c|--ca)" },
	  "opensnoop's callers are user stacks, which are not supported" },
};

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

/* It can be read only once, so the tool gets a file with the same text under the same number. */
static int add_stream(struct buffer *text, int descriptor)
{
	size_t start = text->size;
	char piece[4096];

	for (ssize_t size; (size = read(descriptor, piece, sizeof(piece))) > 0;) {
		buffer_append(text, piece, size);
		if (text->size - start > LONGEST_SCRIPT)
			return error_set("bpftrace's script is longer than 1 MiB");
	}

	AUTO_CLOSE copy = file_in_memory("script", text->data + start, text->size - start);

	if (copy < 0 || lseek(copy, 0, SEEK_SET) || dup2(copy, descriptor) < 0)
		return error_errno("cannot keep bpftrace's script");
	return 0;
}

/* The descriptor that a word names as an input, as with a shell's <(...); or -1. */
static int stream_of(const char *word)
{
	const char *number = text_behind(word, "/dev/fd/") ?: text_behind(word, "/proc/self/fd/");
	int descriptor = number ? (int)strtol(number, NULL, 10) : -1;

	if (!strcmp(word, "-") || !strcmp(word, "/dev/stdin"))
		return STDIN_FILENO;
	return (fcntl(descriptor, F_GETFL) & O_ACCMODE) == O_RDONLY ? descriptor : -1;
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

static bool applies(const struct refusal *refusal, struct buffer *text)
{
	for (size_t i = 0; i < MOST_SIGNS && refusal->signs[i]; i++)
		if (!has(text, refusal->signs[i]))
			return false;
	return true;
}

int tool_check(char *const *command)
{
	AUTO_BUFFER text = { 0 };

	for (char *const *word = command; *word; word++)
		buffer_printf(&text, " %s ", *word);

	bool may_read_script = has(&text, "bpftrace ") && !has(&text, " -e");

	for (char *const *word = command; *word; word++) {
		int stream = may_read_script ? stream_of(*word) : -1;

		buffer_putc(&text, '\n');
		if (stream < 0)
			add_script(&text, *word);
		else if (add_stream(&text, stream))
			return -1;
	}
	for (size_t i = 0; i < ARRAY_SIZE(refusals); i++)
		if (applies(&refusals[i], &text))
			return error_of(ERROR_UNSUPPORTED, "%s", refusals[i].reason);
	return 0;
}
