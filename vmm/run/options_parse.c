/* From the words of the command line to its options. */
#include <stdio.h>
#include <string.h>

#include "vmm/base/error.h"
#include "vmm/run/options.h"

#define DEFAULT_CPUS 2
#define DEFAULT_MEMORY (1ULL << 30)
#define MOST_CPUS 1024

enum flag_kind {
	FLAG_SWITCH,
	FLAG_TEXT,
	FLAG_SIZE,
	FLAG_TIME,
	FLAG_CHOICE, /* an int: 1 for the first of `choices`, and so on */
	FLAG_OTHER,
};

enum {
	REPEATS = 1,
	LAUNCH_ONLY = 2,
	NO_VALUE = 4, /* as every FLAG_SWITCH */
	FOR_CLIENT = 8, /* also works through the socket of a vmm that holds the guest */
	FOR_HOST = 16, /* goes with --guests */
	FOR_ANY = FOR_CLIENT | FOR_HOST,
};

struct flag {
	const char *name;
	unsigned int traits;
	enum flag_kind kind;
	size_t offset;
	const char *choices;
	int (*take)(struct options *options, const char *value);
};

static int take_copy(struct options *options, const char *value)
{
	return vector_push(&options->copies, value);
}

static int take_debuginfo(struct options *options, const char *value)
{
	if (!strcmp(value, "none"))
		options->no_debuginfo = true;
	else if (vector_push(&options->debuginfo, value))
		return -1;
	if (options->no_debuginfo && options->debuginfo.count)
		return error_of(ERROR_USAGE, "--debuginfo none cannot go with another --debuginfo");
	return 0;
}

static int take_share(struct options *options, const char *value)
{
	return vector_push(&options->shares, value);
}

static int take_modules(struct options *options, const char *value)
{
	return vector_push(&options->modules, value);
}

static int add_label(struct options *options, size_t index, const char *key, const char *rest)
{
	struct spec_list *labels = &options->labels;
	char **items = reallocarray((void *)labels->items, labels->count + 1, sizeof(*items));
	char *label;

	if (items)
		labels->items = items;
	if (!items || asprintf(&label, "%s%s", key, rest) < 0)
		return error_set("out of memory");
	memmove((void *)(items + index + 1), (void *)(items + index),
		(labels->count++ - index) * sizeof(*items));
	items[index] = label;
	return 0;
}

static int take_label(struct options *options, const char *value)
{
	return add_label(options, options->labels.count, "", value);
}

static int take_domain(struct options *options, const char *value)
{
	options->machine.domain = value;
	return add_label(options, 0, "domain=", value);
}

/* Returns 1 for an option of --disk, 0 for what is a part of the file's name, or -1. */
static int take_disk_option(struct machine_disk *disk, const char *word)
{
	static const char key[] = "format=";

	if (!strcmp(word, "ro") || !strcmp(word, "rw")) {
		disk->read_only |= !strcmp(word, "ro");
		return 1;
	}
	if (strncmp(word, key, strlen(key)) != 0)
		return 0;
	if (disk->format)
		return error_of(ERROR_USAGE, "format= is given twice for one --disk");

	int index = flags_choice("format= of --disk", word + strlen(key), "raw|qcow2");

	disk->format = index ? DISK_QCOW2 : DISK_RAW;
	return index < 0 ? -1 : 1;
}

static int take_disk(struct options *options, const char *value)
{
	char *path = duplicate(value);
	struct machine_disk disk = { .path = path };
	int taken = 0;

	if (!path)
		return -1;
	for (char *comma; (comma = strrchr(path, ',')); *comma = '\0') {
		taken = take_disk_option(&disk, comma + 1);
		if (taken <= 0)
			break;
	}
	if (taken >= 0 && !vector_push(&options->disks, disk))
		return 0;
	free(path);
	return -1;
}

static int take_net(struct options *options, const char *value)
{
	if (!strcmp(value, "none"))
		return 0;
	if (strcmp(value, "user") != 0 && (strncmp(value, "tap=", 4) != 0 || !value[4]))
		return error_of(ERROR_USAGE, "--net takes user or tap=NAME, not '%s'", value);
	options->machine.net = value;
	return 0;
}

static int take_cpus(struct options *options, const char *value)
{
	uint64_t cpus;

	if (flags_number("--cpus", value, 1, MOST_CPUS, &cpus))
		return -1;
	options->machine.cpus = cpus;
	return 0;
}

static int take_memory(struct options *options, const char *value)
{
	uint64_t *memory = &options->machine.memory;

	if (flags_size("--memory", value, memory))
		return -1;
	/* No guest fits in that many bytes, and QEMU's users count in megabytes. */
	if (*memory < 1 << 20 && !value[strspn(value, "0123456789")])
		*memory <<= 20;
	return 0;
}

static int take_backend(struct options *options, const char *value)
{
	static const enum machine_backend backends[] = { MACHINE_AUTO, MACHINE_KVM, MACHINE_QEMU };
	int index = flags_choice("--backend", value, "auto|kvm|qemu");

	if (index < 0)
		return -1;
	options->machine.backend = backends[index];
	return 0;
}

static int take_arch(struct options *options, const char *value)
{
	options->machine.arch = arch_find(value);
	if (!options->machine.arch)
		return error_of(ERROR_USAGE, "--arch takes arm64, riscv64 or x86_64, not '%s'",
				value);
	return 0;
}

static int take_firmware(struct options *options, const char *value)
{
	int index = flags_choice("--firmware", value, "bios|uefi");

	options->machine.firmware = index ? FIRMWARE_UEFI : FIRMWARE_BIOS;
	return index < 0 ? -1 : 0;
}

static int take_overhead(struct options *options, const char *value)
{
	AUTO_FREE char *number = duplicate(value);

	if (!number)
		return -1;
	if (strchr(number, '%') == number + strlen(number) - 1)
		*strchr(number, '%') = '\0';
	return flags_number("--max-overhead", number, 1, 100, &options->max_overhead);
}

static int take_rows(struct options *options, const char *value)
{
	return flags_number("--rows", value, 1, UINT32_MAX, &options->rows);
}

static int take_state(struct options *options, const char *value)
{
	return view_add_states(&options->view, "--state", value);
}

static int take_sort(struct options *options, const char *value)
{
	options->has_order = true;
	return view_set_order(&options->view, "--sort", value);
}

static int take_output(struct options *options, const char *value)
{
	return vector_push(&options->outputs, (struct output_choice){ .path = value });
}

static int take_format(struct options *options, const char *value)
{
	if (!strcasecmp(value, "json"))
		value = "jsonl";
	if (!options->format_count++)
		options->format = value;
	if (options->outputs.count)
		options->outputs.items[options->outputs.count - 1].format = value;
	return 0;
}

static int take_json(struct options *options, const char *value)
{
	return take_format(options, "jsonl");
}

static int take_list(struct options *options, const char *value)
{
	static const struct spec_field *const functions = spec_fields;

	if (flags_set(&options->list, functions, value))
		return error_context("--list takes patterns such as 'vfs_*'");
	return 0;
}

static int take_fail_on_log(struct options *options, const char *value)
{
	return vector_push(&options->fail_on_log, value);
}

static int take_ignore_log(struct options *options, const char *value)
{
	return vector_push(&options->ignore_log, value);
}

#define AT(member) .offset = offsetof(struct options, member)

static const struct flag known_flags[] = {
	{ "--kernel", 0, FLAG_TEXT, AT(machine.kernel) },
	{ "--initrd", LAUNCH_ONLY, FLAG_TEXT, AT(machine.initrd) },
	{ "--append", LAUNCH_ONLY, FLAG_TEXT, AT(machine.append) },
	{ "--exec", LAUNCH_ONLY, FLAG_TEXT, AT(machine.exec) },
	{ "--copy", LAUNCH_ONLY | REPEATS, FLAG_OTHER, .take = take_copy },
	{ "--root", LAUNCH_ONLY, FLAG_TEXT, AT(machine.root) },
	{ "--share", LAUNCH_ONLY | REPEATS, FLAG_OTHER, .take = take_share },
	{ "--modules", LAUNCH_ONLY | REPEATS, FLAG_OTHER, .take = take_modules },
	{ "--gdb", LAUNCH_ONLY, FLAG_TEXT, AT(machine.gdb) },
	{ "--disk", LAUNCH_ONLY | REPEATS, FLAG_OTHER, .take = take_disk },
	{ "--arch", LAUNCH_ONLY, FLAG_OTHER, .take = take_arch },
	{ "--firmware", LAUNCH_ONLY, FLAG_OTHER, .take = take_firmware },
	{ "--net", LAUNCH_ONLY, FLAG_OTHER, .take = take_net },
	{ "--cpus", LAUNCH_ONLY, FLAG_OTHER, .take = take_cpus },
	{ "--memory", LAUNCH_ONLY, FLAG_OTHER, .take = take_memory },
	{ "--backend", LAUNCH_ONLY, FLAG_OTHER, .take = take_backend },
	{ "--qemu", LAUNCH_ONLY, FLAG_TEXT, AT(machine.qemu_program) },
	{ "--console", 0, FLAG_TEXT, AT(console) },
	{ "--qmp", FOR_CLIENT, FLAG_TEXT, AT(machine.qmp) },
	{ "--domain", FOR_CLIENT, FLAG_OTHER, .take = take_domain },
	{ "--dump", 0, FLAG_TEXT, AT(machine.dump) },
	{ "--connect", FOR_ANY, FLAG_TEXT, AT(machine.connect) },
	{ "--wait", FOR_CLIENT, FLAG_SWITCH, AT(wait) },
	{ "--btf", 0, FLAG_TEXT, AT(btf) },
	{ "--debuginfo", REPEATS, FLAG_OTHER, .take = take_debuginfo },

	{ "-o", REPEATS | FOR_ANY, FLAG_OTHER, .take = take_output },
	{ "--output", REPEATS | FOR_ANY, FLAG_OTHER, .take = take_output },
	{ "--format", REPEATS | FOR_ANY, FLAG_OTHER, .take = take_format },
	{ "--json", REPEATS | NO_VALUE | FOR_ANY, FLAG_OTHER, .take = take_json },
	{ "--no-color", FOR_ANY, FLAG_SWITCH, AT(no_color) },
	{ "--rows", FOR_CLIENT, FLAG_OTHER, .take = take_rows },
	{ "--wall-clock", FOR_CLIENT, FLAG_SWITCH, AT(wall_clock) },
	{ "--socket", 0, FLAG_TEXT, AT(socket) },
	{ "--paused", LAUNCH_ONLY, FLAG_SWITCH, AT(paused) },
	{ "--duration", FOR_CLIENT, FLAG_TIME, AT(duration) },
	{ "--timeout", 0, FLAG_TIME, AT(timeout) },
	{ "--ring-size", 0, FLAG_SIZE, AT(ring_size) },
	{ "--on-full", 0, FLAG_CHOICE, AT(on_full), .choices = "wait|drop" },
	{ "--max-overhead", 0, FLAG_OTHER, .take = take_overhead },
	{ "--flight", 0, FLAG_SIZE, AT(flight) },
	{ "--fail-on", 0, FLAG_CHOICE, AT(fail_on), .choices = "warn|oops" },
	{ "--fail-on-log", REPEATS, FLAG_OTHER, .take = take_fail_on_log },
	{ "--ignore-log", REPEATS, FLAG_OTHER, .take = take_ignore_log },
	{ "--on-reboot", 0, FLAG_CHOICE, AT(on_reboot), .choices = "exit|continue" },
	{ "--interval", 0, FLAG_TIME, AT(interval) },
	{ "--label", REPEATS | FOR_CLIENT, FLAG_OTHER, .take = take_label },
	{ "--allow-writes", FOR_CLIENT, FLAG_SWITCH, AT(allow_writes) },

	{ "--flags", FOR_ANY, FLAG_TEXT, AT(flags_file) },

	{ "--guests", FOR_HOST, FLAG_SWITCH, AT(guests) },
	{ "--list", REPEATS, FLAG_OTHER, .take = take_list },
	{ "--top", 0, FLAG_SWITCH, AT(top) },
	{ "--sort", 0, FLAG_OTHER, .take = take_sort },
	{ "--triage", 0, FLAG_SWITCH, AT(triage) },
	{ "--ps", 0, FLAG_SWITCH, AT(ps) },
	{ "--lsmod", 0, FLAG_SWITCH, AT(lsmod) },
	{ "--dmesg", 0, FLAG_SWITCH, AT(dmesg) },
	{ "--stacks", 0, FLAG_SWITCH, AT(stacks) },
	{ "--state", REPEATS, FLAG_OTHER, .take = take_state },
	{ "--cleanup", 0, FLAG_SWITCH, AT(cleanup) },
	{ "-h", 0, FLAG_SWITCH, AT(help) },
	{ "--help", 0, FLAG_SWITCH, AT(help) },
	{ "--version", 0, FLAG_SWITCH, AT(version) },
	{ "--kconfig", 0, FLAG_SWITCH, AT(kconfig) },
};

struct parser {
	struct options *options;
	struct flags flags;
	bool seen[ARRAY_SIZE(known_flags)];
	const char *launch_flag; /* one that was given and means nothing to a running guest */
};

static int store(struct options *options, const struct flag *flag, const char *value)
{
	void *member = (char *)options + flag->offset;

	switch (flag->kind) {
	case FLAG_SWITCH:
		*(bool *)member = true;
		return 0;
	case FLAG_TEXT:
		*(const char **)member = value;
		return 0;
	case FLAG_SIZE:
		return flags_size(flag->name, value, member);
	case FLAG_TIME:
		return flags_time(flag->name, value, member);
	case FLAG_CHOICE:
		*(int *)member = flags_choice(flag->name, value, flag->choices) + 1;
		return *(int *)member ? 0 : -1;
	default:
		return flag->take(options, value);
	}
}

static int take_flag(struct parser *parser, const struct flag *flag)
{
	bool *seen = &parser->seen[flag - known_flags];

	if (*seen && !(flag->traits & REPEATS))
		return error_of(ERROR_USAGE, "%s is given twice", flag->name);
	*seen = true;
	if (flag->traits & LAUNCH_ONLY)
		parser->launch_flag = flag->name;
	if (!(flag->traits & FOR_CLIENT))
		parser->options->holders_flag = flag->name;
	if (!(flag->traits & FOR_HOST))
		parser->options->guests_flag = flag->name;
	if (flag->kind == FLAG_SWITCH || flag->traits & NO_VALUE)
		return flags_no_value(&parser->flags) ? -1 : store(parser->options, flag, "");

	const char *value = flags_value(&parser->flags);

	if (!value)
		return -1;
	if (!value[0] && !flags_is(&parser->flags, "--append"))
		return error_of(ERROR_USAGE, "%s is empty", flag->name);
	return store(parser->options, flag, value);
}

/* Before any --trace, --handler only names a file that clients of the socket may use. */
static int take_handler(struct parser *parser)
{
	struct options *options = parser->options;
	struct flags ahead = parser->flags;
	const char *value = flags_value(&ahead);

	if (!value || vector_push(&options->handlers, value))
		return -1;
	if (options->tracers.list.count)
		return flags_tracer(&parser->flags, &options->tracers) < 0 ? -1 : 0;
	parser->flags = ahead;
	return 0;
}

/* All that follows is the tool's. */
static int take_tool(struct parser *parser)
{
	struct options *options = parser->options;
	struct flags *flags = &parser->flags;

	if (options->bpf)
		return error_of(ERROR_USAGE, "--bpf is given twice");
	if (flags->attached || !flags->rest[0] || flags->rest[0][0] == '-')
		return error_of(ERROR_USAGE,
				"--bpf takes the rest of the line, as in: --bpf biolatency 10 1");
	options->bpf = flags->rest;
	options->guests_flag = "--bpf";
	while (*flags->rest)
		flags->rest++;
	return 0;
}

/* All up to a --bpf are QEMU's. */
static int take_qemu_words(struct parser *parser)
{
	struct options *options = parser->options;
	struct flags *flags = &parser->flags;

	options->qemu_words.count = 0;
	while (*flags->rest && strcmp(*flags->rest, "--bpf") != 0)
		if (vector_push(&options->qemu_words, *flags->rest++))
			return -1;
	if (vector_push(&options->qemu_words, NULL))
		return -1;
	options->machine.qemu_arguments = options->qemu_words.items;
	parser->launch_flag = "--";
	return 0;
}

static int take_argument(struct parser *parser)
{
	struct nearest nearest = { .wanted = parser->flags.name };

	if (!strcmp(parser->flags.word, "--"))
		return take_qemu_words(parser);
	if (flags_is(&parser->flags, "--bpf"))
		return take_tool(parser);
	if (flags_is(&parser->flags, "--handler"))
		return take_handler(parser);

	int taken = flags_tracer(&parser->flags, &parser->options->tracers);

	if (taken)
		return taken < 0 ? -1 : 0;
	for (size_t i = 0; i < ARRAY_SIZE(known_flags); i++) {
		if (flags_is(&parser->flags, known_flags[i].name))
			return take_flag(parser, &known_flags[i]);
		nearest_offer(&nearest, known_flags[i].name);
	}
	nearest_offer(&nearest, "--bpf");
	return flags_unknown(&parser->flags, &nearest);
}

static void complete_machine(struct options *options)
{
	struct machine_config *machine = &options->machine;

	machine->copies = options->copies.items;
	machine->copy_count = options->copies.count;
	machine->shares = options->shares.items;
	machine->share_count = options->shares.count;
	machine->modules = options->modules.items;
	machine->module_count = options->modules.count;
	machine->disks = options->disks.items;
	machine->disk_count = options->disks.count;
	machine->console_in = -1;
	machine->console_out = -1;
	options->waits_for_gdb = options->paused && machine->gdb && !options->socket;
	options->paused &= !options->waits_for_gdb;
	if (!machine->cpus)
		machine->cpus = DEFAULT_CPUS;
	if (!machine->memory)
		machine->memory = DEFAULT_MEMORY;
}

static bool has_more(struct parser *parser)
{
	return !parser->options->help && !parser->options->version && flags_next(&parser->flags);
}

/* Its words count as if they stood in the place of --flags. */
static int take_file(struct parser *parser)
{
	struct options *options = parser->options;
	const struct buffer *text = &options->file_text;
	struct flags outer = parser->flags;

	if (flags_read_words(options->flags_file, &options->file_text))
		return -1;
	for (size_t at = 0; at < text->size; at += strlen(text->data + at) + 1)
		if (vector_push(&options->file_words, text->data + at))
			return -1;
	if (vector_push(&options->file_words, NULL))
		return -1;
	parser->flags = (struct flags){ .rest = options->file_words.items };
	while (has_more(parser))
		if (take_argument(parser))
			return error_context("%s", options->flags_file);
	parser->flags = outer;
	return 0;
}

int options_parse(struct options *options, char *const *arguments)
{
	struct parser parser = { .options = options, .flags = { .rest = arguments } };

	while (has_more(&parser))
		if (take_argument(&parser) ||
		    (options->flags_file && !options->file_words.count && take_file(&parser)))
			return -1;
	if (options->help || options->version)
		return 0;
	if (parser.launch_flag && !options->machine.kernel &&
	    (options->machine.qmp || options->machine.domain || options->machine.dump))
		return error_of(ERROR_USAGE,
				"%s is for a guest that is launched with --kernel or --disk",
				parser.launch_flag);
	complete_machine(options);
	return flags_tracers_finish(&options->tracers);
}
