/*
 * crowd SLEEPERS [restless]: keeps that many processes named "sleeper" asleep until it is killed.
 * With "restless", others end and start among them all the time, and some wake again and again.
 */
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define STACK_SIZE 4096
#define WAKERS 4
#define SLEEPERS_PER_LEAVER 4

static int sleep_for_good(void *name)
{
	syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
	syscall(SYS_prctl, PR_SET_NAME, name);
	return (int)syscall(SYS_ppoll, NULL, 0, NULL, NULL, 0);
}

/* They share our memory, which makes them quick to start and small. */
static pid_t start_sleeper(const char *name)
{
	char *stack = malloc(STACK_SIZE);
	pid_t pid = clone(sleep_for_good, stack + STACK_SIZE, CLONE_VM | CLONE_FILES | SIGCHLD,
			  (void *)name);

	if (pid < 0)
		err(1, "clone");
	return pid;
}

/* Two different ways to sleep, so that a stack that is read while it changes mixes them. */
static void *wake_often(void *unused)
{
	prctl(PR_SET_NAME, "waker");
	for (;;) {
		nanosleep(&(struct timespec){ .tv_nsec = 200000 }, NULL);
		syscall(SYS_ppoll, NULL, 0, &(struct timespec){ .tv_nsec = 200000 }, NULL, 0);
	}
	return NULL;
}

static void *end_at_once(void *unused)
{
	return NULL;
}

static void churn(pid_t *leavers, int count)
{
	pthread_t thread;

	for (int i = 0; i < WAKERS; i++)
		pthread_create(&thread, NULL, wake_often, NULL);
	puts("ready");
	for (;;) {
		pid_t *leaver = &leavers[rand() % count];

		kill(*leaver, SIGKILL);
		waitpid(*leaver, NULL, 0);
		*leaver = start_sleeper("leaver");
		if (!pthread_create(&thread, NULL, end_at_once, NULL))
			pthread_join(thread, NULL);
	}
}

int main(int argc, char **argv)
{
	int sleepers = atoi(argv[1]), leaver_count = 0;
	pid_t leavers[sleepers / SLEEPERS_PER_LEAVER + 1];

	setlinebuf(stdout);
	for (int i = 0; i < sleepers; i++) {
		start_sleeper("sleeper");
		if (argc > 2 && i % SLEEPERS_PER_LEAVER == 0)
			leavers[leaver_count++] = start_sleeper("leaver");
	}
	if (leaver_count)
		churn(leavers, leaver_count);
	puts("ready");
	return pause();
}
