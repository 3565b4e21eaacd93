/*
 * Opens one file of each kind, passes it to an ioctl that nothing else makes, and prints its link
 * in /proc, as a process outside any chroot reads it.
 */
#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MARK 0x7a7a
#define MUST(call) must(call, #call)

static int must(long result, const char *what)
{
	if (result < 0)
		err(1, "%s", what);
	return (int)result;
}

static void print_link(int file)
{
	char link[40], text[400] = "";

	snprintf(link, sizeof(link), "/proc/self/fd/%d", file);
	MUST(readlink(link, text, sizeof(text) - 1));
	puts(text);
}

static void show(int file)
{
	ioctl(file, MARK, 0);
	print_link(file);
}

static void show_files_without_a_directory(void)
{
	int ends[2];

	MUST(pipe(ends));
	show(ends[0]);
	show(MUST(socket(AF_INET, SOCK_STREAM, 0)));
	show(MUST(socket(AF_UNIX, SOCK_DGRAM, 0)));
	show(MUST(open("/proc/self/ns/net", O_RDONLY)));
	show(MUST(open("/proc/self/ns/mnt", O_RDONLY)));
	show(MUST(eventfd(0, 0)));
	show(MUST(epoll_create1(0)));
	show(MUST(inotify_init()));
	show(MUST(syscall(SYS_pidfd_open, getpid(), 0)));
	show(MUST(memfd_create("in memory", 0)));
}

static void show_deleted_files(void)
{
	int file = MUST(creat("gone", 0600));

	show(file);
	MUST(unlink("gone"));
	show(file);
	show(MUST(open(".", O_TMPFILE | O_RDWR, 0600)));
	MUST(mkdir("folder", 0700));
	file = MUST(open("folder", O_RDONLY));
	MUST(rmdir("folder"));
	show(file);
}

static void show_mounted_files(void)
{
	MUST(creat("namespace", 0600));
	MUST(mount("/proc/self/ns/uts", "namespace", NULL, MS_BIND, NULL));
	show(MUST(open("namespace", O_RDONLY)));
	MUST(mkdir("source", 0700) | mkdir("source/inner", 0700) | mkdir("bound", 0700));
	MUST(mount("source", "bound", NULL, MS_BIND, NULL));

	int file = MUST(creat("bound/file", 0600)), escaped = MUST(creat("bound/inner/file", 0600));

	show(file);
	MUST(rename("source/inner", "moved"));
	show(escaped);
	MUST(umount2("bound", MNT_DETACH));
	show(file);
	show(MUST(open("/", O_RDONLY)));
}

static void show_file_in_chroot(void)
{
	int root = MUST(open("/", O_RDONLY));

	MUST(chroot("source"));

	int file = MUST(open("/file", O_RDONLY));

	ioctl(file, MARK, 0);
	MUST(fchdir(root) | chroot("."));
	print_link(file);
}

int main(void)
{
	MUST(unshare(CLONE_NEWNS));
	MUST(mount("none", "/mnt", "tmpfs", 0, NULL) | chdir("/mnt"));
	show_files_without_a_directory();
	show_deleted_files();
	show_mounted_files();
	show_file_in_chroot();
	return 0;
}
