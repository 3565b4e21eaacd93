/* Leaves a task behind that forks every 10 ms. It and its children run ahead of kernel threads. */
#include <err.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void)
{
	if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 1 }))
		err(1, "sched_setscheduler");
	if (daemon(1, 1))
		err(1, "daemon");
	for (;;) {
		if (!fork())
			_exit(0);
		wait(NULL);
		usleep(10000);
	}
}
