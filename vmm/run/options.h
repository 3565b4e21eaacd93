/* The command line of vmm. Its strings point into argv, or into `file_text`. */
#pragma once

#include "vmm/base/flags.h"
#include "vmm/machine/kernel_tree.h"
#include "vmm/machine/machine.h"
#include "vmm/output/view.h"

/* In each of these enums, as in the options' numbers, 0 stands for "not given". */
enum on_full {
	ON_FULL_WAIT = 1,
	ON_FULL_DROP,
};

enum fail_on {
	FAIL_ON_WARN = 1,
	FAIL_ON_OOPS,
};

enum on_reboot {
	ON_REBOOT_EXIT = 1,
	ON_REBOOT_CONTINUE,
};

struct output_choice {
	const char *path;
	const char *format; /* of a --format that follows this -o, or NULL */
};

struct options {
	struct machine_config machine; /* all but the console, `read_only` and `holder` */
	VECTOR(const char *) copies;
	VECTOR(const char *) shares;
	VECTOR(const char *) modules;
	VECTOR(struct machine_disk) disks; /* owns the paths */
	const char *console;
	struct kernel_choice kernel; /* its image is the machine's `kernel` */
	const char *btf;
	VECTOR(const char *) debuginfo;
	bool no_debuginfo;

	struct flags_tracers tracers;
	VECTOR(const char *) handlers; /* every --handler, also those before the first --trace */

	VECTOR(struct output_choice) outputs;
	const char *format; /* the first --format */
	size_t format_count;
	struct spec_list labels; /* owned; --domain's comes first */
	uint64_t flight;
	uint64_t interval;
	uint64_t rows;
	bool wall_clock;
	bool no_color;

	const char *socket;
	bool paused;
	bool waits_for_gdb; /* what --paused means without a socket */
	bool wait;
	uint64_t duration;
	uint64_t timeout;
	uint64_t ring_size;
	uint64_t max_overhead;
	int on_full;
	int fail_on;
	VECTOR(const char *) fail_on_log;
	VECTOR(const char *) ignore_log;
	int on_reboot;
	bool allow_writes;
	char *const *bpf; /* the tool's command, or NULL */
	VECTOR(char *) qemu_words;

	struct spec list; /* its `functions` are the patterns of --list */
	bool top;
	bool triage;
	bool ps;
	bool lsmod;
	bool dmesg;
	bool stacks;
	struct view view; /* --state and --sort; options_view() has the rest */
	bool has_order;
	bool cleanup;
	bool guests;
	bool help;
	bool version;
	bool kconfig;

	const char *flags_file;
	struct buffer file_text; /* its words, each with a NUL */
	VECTOR(char *) file_words;
	const char *holders_flag; /* one that was given, and that only a guest's holder can obey */
	const char *guests_flag; /* one that was given, and that is about a single guest */
};

/* Fills zeroed options, which the caller frees in any case. Stops at --help or --version. */
int options_parse(struct options *options, char *const *arguments);

/* Turns a --kernel that is a build folder into the image there, and notes its vmlinux. */
int options_find_kernel(struct options *options);

/* Refuses what can be seen to be wrong without a guest. */
int options_check(const struct options *options);

void options_free(struct options *options);

/* Are there tracers, or may some come? */
bool options_may_trace(const struct options *options);

/* Is one of the flags there that print something and leave? */
bool options_lists(const struct options *options);

/* The same, or --top: does the run only read the guest? */
bool options_inspect(const struct options *options);

/* Text for a terminal is as wide as that. */
struct view options_view(const struct options *options);

/* The path of the first -o, or NULL. */
const char *options_first_output(const struct options *options);

/* How that output shows text and JSON lines. Any other format is ERROR_USAGE. */
int options_style(const struct options *options, enum style *style);

/* Can the kernel log fail the run, short of a panic? */
bool options_fail_on_log(const struct options *options);

bool options_follow_reboots(const struct options *options);

/* Does the run go on when an attached guest stops, and wait for its next start? */
bool options_follow_stops(const struct options *options);

extern const char options_help[];
