/* Prints its process id. Then a second thread runs /bin/true, and so takes the leader's id. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static void *run_true(void *unused)
{
	usleep(100000);
	execl("/bin/true", "true", NULL);
	return NULL;
}

int main(void)
{
	pthread_t thread;

	dprintf(STDOUT_FILENO, "%d\n", getpid());
	pthread_create(&thread, NULL, run_true, NULL);
	sleep(1000);
}
