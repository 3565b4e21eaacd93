/*
 * bpf_random RELEASE programs|maps FIRST COUNT LEVEL: for each seed from FIRST on, runs a random
 * BPF program or a random sequence of commands on a map, and prints a line of what came of it.
 * LEVEL is the instruction set: 3, 4, or 5 for load-acquire and store-release too.
 *
 * It is for a guest, or for `vmm --bpf`. So that it leaves the host's own kernel alone, it starts
 * only on a kernel of that RELEASE.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "maps.h"
#include "random.h"

unsigned int level, cpus;
static uint64_t random_state;

static uint64_t mix(uint64_t word)
{
	word = (word ^ word >> 32) * 0xd6e8feb86659fd93;
	word = (word ^ word >> 32) * 0xd6e8feb86659fd93;
	return word ^ word >> 32;
}

uint64_t draw(void)
{
	return mix(random_state += 0x9e3779b97f4a7c15);
}

unsigned int below(unsigned int limit)
{
	return draw() % limit;
}

uint64_t draw_number(void)
{
	if (below(2))
		return draw();
	return ONE_OF(0, 1, -1, 2, 7, 31, 32, 63, 64, 0x80, 0x8000, INT32_MAX, INT32_MIN, 1LL << 31,
		      UINT32_MAX, 1LL << 32, INT64_MAX, INT64_MIN);
}

uint64_t digest(uint64_t sum, const void *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		sum = mix(sum + ((const uint8_t *)bytes)[i] + 1);
	return sum;
}

static unsigned int count_cpus(void)
{
	FILE *file = fopen("/sys/devices/system/cpu/possible", "r");
	char text[32];

	if (!file || !fgets(text, sizeof(text), file))
		err(1, "cannot count the CPUs");
	fclose(file);
	return strchr(text, '-') ? atoi(strchr(text, '-') + 1) + 1 : 1;
}

int main(int argc, char **argv)
{
	struct utsname system;

	if (argc != 6)
		errx(2, "usage: bpf_random RELEASE programs|maps FIRST COUNT LEVEL");
	if (uname(&system) || strcmp(system.release, argv[1]) != 0)
		errx(2, "this kernel is not %s", argv[1]);
	level = atoi(argv[5]);
	if ((cpus = count_cpus()) > MOST_CPUS)
		errx(1, "there are over %d CPUs", MOST_CPUS);
	for (int seed = atoi(argv[3]), end = seed + atoi(argv[4]); seed < end; seed++) {
		random_state = mix(seed);
		printf("%d", seed);
		(strcmp(argv[2], "maps") == 0 ? try_map : try_program)(seed);
		printf("\n");
	}
	return 0;
}
