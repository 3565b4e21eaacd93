#include "vmm/linux/kconfig.h"

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/linux/memory.h"
#include "vmm/linux/parts.h"

#define EVERY_JOB (1U << 31)
#define FOR_LAUNCHING (NEED_PROGRAMS | NEED_FOLDERS | NEED_ROOT)
#define ONLY_ON(arch) (1U << (arch))
#define FRAGMENT_HINT "`vmm --kconfig` prints a fragment for merge_config.sh"

struct option {
	const char *name;
	const char *depends; /* directly or not: names with spaces between them */
	unsigned int needs; /* 0 if it is only advisable */
	const char *witness; /* a symbol that the kernel has with it, if there is one */
	unsigned int arches; /* 0 for all */
	const char *heading; /* in the fragment, of this and the following ones */
};

static const struct option options[] = {
	{ "KALLSYMS", .depends = "", EVERY_JOB, "_stext", .heading = "Symbols, types and the log" },
	{ "KALLSYMS_ALL", .depends = "DEBUG_KERNEL" },
	{ "DEBUG_INFO_DWARF_TOOLCHAIN_DEFAULT", .depends = "DEBUG_KERNEL", EVERY_JOB },
	{ "PRINTK", .depends = "", NEED_LOG, "vprintk_emit" },

	{ "FUNCTION_TRACER", .depends = "FTRACE", NEED_CALLSITES, "register_ftrace_function",
	  .heading = "Tracing" },
	{ "DYNAMIC_FTRACE", .depends = "FUNCTION_TRACER", NEED_CALLSITES, "ftrace_init" },
	{ "SMP", .depends = "", NEED_CALLSITES, "smp_init", ONLY_ON(ARCH_X86_64) },
	{ "MODULES", .depends = "" },
	{ "BPF_JIT", .depends = "BPF_SYSCALL", NEED_RETURNS, "bpf_ksym_add",
	  ONLY_ON(ARCH_RISCV64) },
	{ "FTRACE_SYSCALLS", .depends = "FTRACE" },
	{ "PERF_EVENTS", .depends = "", NEED_EVENTS | NEED_SAMPLES | NEED_WATCHPOINTS,
	  "perf_event_create_kernel_counter" },
	{ "KPROBES", .depends = "", NEED_KPROBES, "register_kprobe" },
	{ "BPF_EVENTS", .depends = "BPF_SYSCALL KPROBES KPROBE_EVENTS FTRACE", NEED_EVENTS,
	  "trace_call_bpf" },

	{ "BLK_DEV_INITRD", .depends = "", NEED_PROGRAMS,
	  .heading = "For --exec, --root and --share" },
	{ "BINFMT_ELF", .depends = "", NEED_PROGRAMS },
	{ "BINFMT_SCRIPT", .depends = "" },
	{ "DEVTMPFS", .depends = "" },
	{ "PROC_FS", .depends = "" },
	{ "SYSFS", .depends = "" },
	{ "VIRTIO_PCI", .depends = "PCI VIRTIO_MENU", NEED_FOLDERS },
	{ "NET_9P_VIRTIO", .depends = "NET NET_9P", NEED_FOLDERS },
	{ "9P_FS", .depends = "NETWORK_FILESYSTEMS", NEED_FOLDERS },
	{ "TMPFS", .depends = "SHMEM", NEED_ROOT },
	{ "TMPFS_XATTR", .depends = "TMPFS" },
	{ "OVERLAY_FS", .depends = "", NEED_ROOT },
};

static bool is_types(const struct option *option)
{
	return text_behind(option->name, "DEBUG_INFO");
}

static bool is_needed(const struct option *option, enum arch_id arch, unsigned int needs)
{
	return option->needs & needs && (!option->arches || option->arches & ONLY_ON(arch));
}

static bool seems_there(const struct kernel *kernel, const struct option *option)
{
	if (is_types(option))
		return kernel->types.core;
	return !option->witness || symbol_table_find(&kernel->symbols.core, option->witness);
}

static bool is_set(const char *config, const char *name)
{
	AUTO_BUFFER start = { 0 };

	buffer_printf(&start, "\nCONFIG_%s=", name);
	return strstr(config, buffer_text(&start));
}

static const char *next_word(const char *words, int *length)
{
	words += *length;
	words += *words == ' ';
	*length = (int)strcspn(words, " ");
	return *length ? words : NULL;
}

static void describe(struct buffer *out, const struct option *option)
{
	int length = 0;

	buffer_printf(out, "%sCONFIG_%s=y", out->size ? ", " : "", option->name);
	for (const char *word = option->depends; (word = next_word(word, &length));)
		buffer_printf(out, "%sCONFIG_%.*s=y",
			      word == option->depends ? " (which depends on " : ", ", length, word);
	buffer_puts(out, *option->depends ? ")" : "");
	buffer_puts(out, is_types(option) ? " or CONFIG_DEBUG_INFO_BTF=y" : "");
}

int kconfig_check(const struct kernel *kernel, unsigned int needs)
{
	AUTO_BUFFER missing = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(options); i++)
		if (is_needed(&options[i], kernel_arch(kernel)->id, needs | EVERY_JOB) &&
		    !seems_there(kernel, &options[i]))
			describe(&missing, &options[i]);
	if (!missing.size)
		return 0;
	/* Whether we can do without shows only later, and nobody wants to build twice. */
	if (!kernel->symbols.lists_data)
		buffer_puts(&missing, kernel->aids.log_suffices && !kernel->types.core ?
					      ", or else just with CONFIG_KALLSYMS_ALL=y" :
					      ", and best with CONFIG_KALLSYMS_ALL=y");
	if (!kernel->types.core)
		buffer_puts(&missing, "; types that are in a file go to --debuginfo or --btf");
	return error_of(
		ERROR_UNSUPPORTED,
		"the guest's kernel lacks what this run needs: build it with %s; " FRAGMENT_HINT,
		buffer_text(&missing));
}

int kconfig_fail_unseen(const struct kernel *kernel, unsigned int needs)
{
	AUTO_BUFFER all = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(options); i++)
		if (is_needed(&options[i], kernel_arch(kernel)->id, needs | EVERY_JOB) &&
		    !(is_types(&options[i]) && kernel->aids.log_suffices))
			describe(&all, &options[i]);
	buffer_puts(&all, ", and best CONFIG_KALLSYMS_ALL=y");
	return error_of(
		ERROR_UNSUPPORTED,
		"the guest's kernel has no symbol table, so nothing else of it can be checked; this run needs %s; " FRAGMENT_HINT,
		buffer_text(&all));
}

int kconfig_check_launch(const char *path, unsigned int needs)
{
	AUTO_BUFFER text = { 0 };
	AUTO_BUFFER missing = { 0 };
	bool can_launch = true;

	if (!(needs & FOR_LAUNCHING) || file_append(&text, path, "the configuration", MIB))
		return 0;

	const char *config = buffer_text(&text);
	enum arch_id arch = is_set(config, "X86")   ? ARCH_X86_64 :
			    is_set(config, "RISCV") ? ARCH_RISCV64 :
						      ARCH_ARM64;

	needs |= needs & NEED_CALLSITES ? EVERY_JOB : 0;
	for (size_t i = 0; i < ARRAY_SIZE(options); i++) {
		if (!is_needed(&options[i], arch, needs) ||
		    is_set(config, is_types(&options[i]) ? "DEBUG_INFO" : options[i].name))
			continue;
		describe(&missing, &options[i]);
		can_launch &= !(options[i].needs & FOR_LAUNCHING);
	}
	if (can_launch)
		return 0;
	return error_of(ERROR_UNSUPPORTED,
			"%s lacks what this run needs: build the kernel with %s; " FRAGMENT_HINT,
			path, buffer_text(&missing));
}

static void set_once(struct buffer *out, const char *name, int length)
{
	AUTO_BUFFER line = { 0 };

	buffer_printf(&line, "\nCONFIG_%.*s=y\n", length, name);
	if (!strstr(buffer_text(out), buffer_text(&line)))
		buffer_puts(out, buffer_text(&line) + 1);
}

void kconfig_fragment(struct buffer *out)
{
	buffer_puts(out, "# What vmm needs of a kernel. In its tree:\n"
			 "#   vmm --kconfig >vmm.config\n"
			 "#   scripts/kconfig/merge_config.sh .config vmm.config\n");
	for (size_t i = 0; i < ARRAY_SIZE(options); i++) {
		int length = 0;

		if (options[i].heading)
			buffer_printf(out, "\n# %s\n", options[i].heading);
		for (const char *word = options[i].depends; (word = next_word(word, &length));)
			set_once(out, word, length);
		set_once(out, options[i].name, (int)strlen(options[i].name));
		if (is_types(&options[i]))
			buffer_puts(out, "# CONFIG_DEBUG_INFO_NONE is not set\n"
					 "# CONFIG_DEBUG_INFO_REDUCED is not set\n"
					 "# CONFIG_DEBUG_INFO_SPLIT is not set\n");
	}
}
