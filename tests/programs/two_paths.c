/*
 * Has the kernel do one piece of work three times through read() for each time through pread(),
 * and then computes by itself for a quarter as long.
 * usage: two_paths SECONDS
 */
#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static char room[256 << 10];

static double busy_seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int count, char **arguments)
{
	double seconds = count == 2 ? strtod(arguments[1], NULL) : 0;
	int zeros = open("/dev/zero", O_RDONLY);
	unsigned int seed = 1;

	/* At random, so that the order cannot fall into step with the samples. */
	while (busy_seconds() < seconds)
		for (int i = 0; i < 16; i++)
			if ((rand_r(&seed) % 4 ? read(zeros, room, sizeof(room)) :
						 pread(zeros, room, sizeof(room), 0)) < 0)
				err(1, "/dev/zero");
	while (busy_seconds() < 1.25 * seconds)
		for (volatile int i = 0; i < 1000000; i++)
			;
	return 0;
}
