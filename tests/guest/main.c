/* The workload's command line. */
#include "tests/guest/workload.h"

#include <err.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
	const char *name;
	void (*run)(const struct options *options);
	const char *usage;
} commands[] = {
	{ "calls", workload_calls, "[--call NAME] [--count N | --endless] [--cpu N] [--threads]" },
	{ "bench", workload_bench, "[--call NAME] [--count N] [--rounds N] [--cpu N]" },
	{ "sleep", workload_sleep, "[--ms N] [--count N]" },
	{ "sleepers", workload_sleepers, "[--ms N] [--count N]" },
	{ "hog", workload_hog, "[--ms N]" },
	{ "open", workload_open, "FILE..." },
	{ "hackbench", workload_hackbench, "[--groups N] [--count N]" },
	{ "kexec", workload_kexec, "now|on-panic KERNEL INITRD COMMAND-LINE" },
};

#define COMMAND_COUNT (sizeof(commands) / sizeof(commands[0]))

static const struct option flags[] = {
	{ "call", required_argument, NULL, 's' },   { "comm", required_argument, NULL, 'c' },
	{ "count", required_argument, NULL, 'n' },  { "cpu", required_argument, NULL, 'p' },
	{ "ms", required_argument, NULL, 'm' },	    { "groups", required_argument, NULL, 'g' },
	{ "rounds", required_argument, NULL, 'r' }, { "endless", no_argument, NULL, 'e' },
	{ "threads", no_argument, NULL, 't' },	    { 0 },
};

static long number(const char *text)
{
	char *end;
	long value = strtol(text, &end, 0);

	if (end == text || *end || value < 0)
		errx(2, "'%s' is not a count", text);
	return value;
}

static bool parse(struct options *options, int argc, char **argv)
{
	int flag;

	while ((flag = getopt_long(argc, argv, "", flags, NULL)) != -1) {
		if (flag == 's')
			options->call = optarg;
		else if (flag == 'c')
			options->comm = optarg;
		else if (flag == 'n')
			options->count = number(optarg);
		else if (flag == 'p')
			options->cpu = number(optarg);
		else if (flag == 'm')
			options->milliseconds = number(optarg);
		else if (flag == 'g')
			options->groups = number(optarg);
		else if (flag == 'r')
			options->rounds = number(optarg);
		else if (flag == 'e')
			options->endless = true;
		else if (flag == 't')
			options->threads = true;
		else
			return false;
	}
	options->operands = argv + optind;
	return true;
}

int main(int argc, char **argv)
{
	struct options options = {
		.comm = "workload",
		.count = -1,
		.cpu = -1,
		.milliseconds = -1,
		.groups = -1,
		.rounds = -1,
	};

	setlinebuf(stdout);
	for (size_t i = 0; argc > 1 && i < COMMAND_COUNT; i++) {
		if (!strcmp(argv[1], commands[i].name) && parse(&options, argc - 1, argv + 1)) {
			commands[i].run(&options);
			return 0;
		}
	}
	for (size_t i = 0; i < COMMAND_COUNT; i++)
		fprintf(stderr, "usage: workload %s [--comm NAME] %s\n", commands[i].name,
			commands[i].usage);
	return 2;
}
