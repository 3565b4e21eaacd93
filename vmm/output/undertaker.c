#include "vmm/output/undertaker.h"

#include <fcntl.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/machine/child.h"

static void change_ending(const char *path, const struct file_endings *endings)
{
	AUTO_CLOSE fd = open(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK);
	char found[64];
	ssize_t size = (ssize_t)MIN(strlen(endings->alive), sizeof(found));

	if (fd >= 0 && lseek(fd, -size, SEEK_END) >= 0 && read(fd, found, size) == size &&
	    !memcmp(found, endings->alive, size) && lseek(fd, -size, SEEK_CUR) >= 0)
		_exit(write(fd, endings->dead, size) != size);
}

static void outlast(int channel, const char *path, const struct file_endings *endings)
{
	bool engaged = false;

	for (char word; read(channel, &word, 1) == 1;)
		engaged = true;
	if (engaged)
		change_ending(path, endings);
	_exit(0);
}

int undertaker_start(struct undertaker *undertaker, const char *path,
		     const struct file_endings *endings)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC))
		return error_errno("cannot create a pipe");

	pid_t pid = child_fork("exotrace-prom", &ends[0], 1);

	if (!pid)
		outlast(ends[0], path, endings);
	close(ends[0]);
	if (pid < 0) {
		close(ends[1]);
		return -1;
	}
	*undertaker = (struct undertaker){ pid, ends[1] };
	return 0;
}

void undertaker_engage(struct undertaker *undertaker)
{
	if (undertaker->pid && write(undertaker->channel, "", 1) != 1)
		undertaker_end(undertaker);
}

void undertaker_end(struct undertaker *undertaker)
{
	if (!undertaker->pid)
		return;
	close(undertaker->channel);
	child_wait(undertaker->pid, 10 * NS_PER_SECOND, NULL);
	undertaker->pid = 0;
}
