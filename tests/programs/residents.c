/*
 * residents: starts processes, each named for what makes it hard to list, and prints "ready" when
 * all are at rest. They end with it.
 * residents work: keeps two CPUs busy, one of them with threads that come and go.
 */
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define HOARD_BYTES (24 << 20)
#define BURN_NS 300000000
#define OTHER_UID 1234

static int settled[2];
static char **arguments;

static void stay(void)
{
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	for (;;)
		pause();
}

/* Once in each process. */
static void rest(void)
{
	close(settled[1]);
	stay();
}

static void *burn(void *limit)
{
	struct timespec used = { 0 };

	while (used.tv_sec * 1000000000 + used.tv_nsec < (intptr_t)limit) {
		for (volatile int i = 0; i < 100000; i++)
			;
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
	}
	return NULL;
}

static void *rest_as_thread(void *name)
{
	prctl(PR_SET_NAME, name);
	rest();
	return NULL;
}

static void start_thread(void *(*run)(void *), void *argument, int join)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, run, argument) || (join && pthread_join(thread, NULL)))
		errx(1, "cannot run a thread");
}

/* Each CPU holds back a part of the count of its pages. */
static void hoard(void)
{
	char *bytes = mmap(NULL, HOARD_BYTES, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	cpu_set_t cpus;

	for (int cpu = 0; cpu < 2; cpu++) {
		CPU_ZERO(&cpus);
		CPU_SET(cpu, &cpus);
		sched_setaffinity(0, sizeof(cpus), &cpus);
		memset(bytes + cpu * HOARD_BYTES / 2, 1, HOARD_BYTES / 2 - 5 * 4096);
	}
}

static void outlive_a_thread(void)
{
	start_thread(burn, (void *)BURN_NS, 1);
	start_thread(rest_as_thread, "survivor", 0);
	stay();
}

static void leave_a_thread(void)
{
	hoard();
	start_thread(rest_as_thread, "heir", 0);
	syscall(SYS_exit, 0);
}

static void die(void)
{
	_exit(0);
}

/* It runs on into the environment. */
static void set_title(void)
{
	static const char title[] = "residents: a title\tthat is \033[31mlonger";

	memcpy(arguments[0], title, sizeof(title));
}

static void change_user(void)
{
	if (setresuid(-1, OTHER_UID, -1))
		err(1, "setresuid");
}

static void contain(void)
{
	if (unshare(CLONE_NEWPID))
		err(1, "unshare");
	if (fork())
		return;
	prctl(PR_SET_NAME, "contained");
	start_thread(rest_as_thread, "contained-too", 0);
	stay();
}

/* Its arguments lie in a page that it has no other use for. */
static void swap_out(void)
{
	cpu_set_t cpus = { 0 };

	/* A new page waits in a list of its CPU's, from which no other CPU pages it out. */
	CPU_SET(sched_getcpu(), &cpus);
	if (sched_setaffinity(0, sizeof(cpus), &cpus))
		err(1, "sched_setaffinity");

	char *page = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			  -1, 0);
	char *end = stpcpy(page, "gone to swap") + 1;

	/* The start may never lie behind the end, and the stack is the highest mapping. */
	if (prctl(PR_SET_MM, PR_SET_MM_ARG_START, page, 0, 0) ||
	    prctl(PR_SET_MM, PR_SET_MM_ARG_END, end, 0, 0))
		err(1, "prctl");
	if (madvise(page, getpagesize(), MADV_PAGEOUT))
		err(1, "madvise");
}

static void work(void)
{
	start_thread(burn, (void *)INTPTR_MAX, 0);
	puts("ready");
	for (;;)
		start_thread(burn, (void *)(BURN_NS / 10), 1);
}

int main(int count, char **words)
{
	static const struct {
		const char *name;
		void (*prepare)(void);
	} residents[] = {
		{ "hoarder", hoard },		{ "threaded", outlive_a_thread },
		{ "headless", leave_a_thread }, { "zombie", die },
		{ "titled", set_title },	{ "other-user", change_user },
		{ "container", contain },	{ "swapped", swap_out },
	};
	char nothing;

	arguments = words;
	setlinebuf(stdout);
	if (count > 1 && !strcmp(words[1], "work"))
		work();
	if (pipe(settled))
		err(1, "pipe");
	for (size_t i = 0; i < sizeof(residents) / sizeof(residents[0]); i++) {
		if (fork())
			continue;
		prctl(PR_SET_NAME, residents[i].name);
		residents[i].prepare();
		rest();
	}
	close(settled[1]);
	if (read(settled[0], &nothing, 1))
		err(1, "read");
	puts("ready");
	return pause();
}
