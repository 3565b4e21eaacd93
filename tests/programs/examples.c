/*
 * A guest's program that reaches the functions of our examples by every way that user space has, so
 * that a caller which has one of them inlined shows as a missing call. The calls are those of a
 * child whose id is the argument. Its name changes as the examples' conditions want it.
 */
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FILE_NAME "/etc/example"
#define DRIVER "/sys/bus/virtio/drivers/virtio_blk/"

static char buffer[8192];

static long must(long result, const char *what)
{
	if (result < 0) {
		perror(what);
		exit(1);
	}
	return result;
}

/* 1 open and 1 write. */
static void write_file(const char *path, const char *text)
{
	int fd = (int)must(open(path, O_WRONLY), path);

	must(write(fd, text, strlen(text)), path);
	close(fd);
}

/* 3 opens, 2 writes, 4 reads of which 2 are large, 5 fsyncs and 7 fdatasyncs. */
static void use_files(void)
{
	struct open_how how = { .flags = O_RDONLY };
	int fd = (int)must(open(FILE_NAME, O_RDWR | O_CREAT, 0755), "open");

	close((int)must(syscall(SYS_openat2, AT_FDCWD, FILE_NAME, &how, sizeof(how)), "openat2"));
#ifdef SYS_open
	close((int)must(syscall(SYS_open, FILE_NAME, O_RDONLY), "open"));
#else
	close((int)must(open(FILE_NAME, O_RDONLY), "open"));
#endif
	must(write(fd, "no program", 10), "write");
	must(pwrite(fd, "no program", 10, 0), "pwrite");
	for (size_t size = sizeof(buffer) / 2; size <= sizeof(buffer); size *= 2) {
		must(read(fd, buffer, size), "read");
		must(pread(fd, buffer, size, 0), "pread");
	}
	for (int i = 0; i < 5; i++)
		must(fsync(fd), "fsync");
	for (int i = 0; i < 7; i++)
		must(fdatasync(fd), "fdatasync");
	close(fd);
}

/* 2 executions, each of which opens the file and fails. 2 mounts fail, 1 with EINVAL. */
static void fail(void)
{
	char *const words[] = { FILE_NAME, NULL };

	execv(FILE_NAME, words);
	syscall(SYS_execveat, AT_FDCWD, FILE_NAME, words, environ, 0);
	mount("none", "/mnt", "tmpfs", 0, "no-such-option");
	mount("none", "/nowhere", "tmpfs", 0, NULL);
}

static void make_calls(const char *disk)
{
	prctl(PR_SET_NAME, "postgres");
	use_files();
	fail();

	int server = (int)must(socket(AF_INET, SOCK_STREAM, 0), "socket");

	must(listen(server, 1), "listen");
	close(server);
	while (clock() < CLOCKS_PER_SEC / 5)
		;
	prctl(PR_SET_NAME, "cat");
	write_file(DRIVER "unbind", disk);
	write_file(DRIVER "bind", disk);
	/* 1 call fails with EACCES. */
	must(chmod(FILE_NAME, 0), "chmod");
	must(setuid(1), "setuid");
	if (!truncate(FILE_NAME, 0))
		exit(1);
}

int main(int count, char **arguments)
{
	char last[16];
	int status;

	if (count != 3)
		return 2;
	unlink(FILE_NAME);
	snprintf(last, sizeof(last), "%d", atoi(arguments[1]) - 1);
	write_file("/proc/sys/kernel/ns_last_pid", last);
	if (!must(fork(), "fork")) {
		if (getpid() != atoi(arguments[1]))
			_exit(3);
		make_calls(arguments[2]);
		_exit(0);
	}
	must(wait(&status), "wait");
	return status != 0;
}
