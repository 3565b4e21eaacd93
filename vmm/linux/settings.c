#include "vmm/linux/settings.h"

#include "vmm/base/error.h"
#include "vmm/linux/live_list.h"
#include "vmm/linux/parts.h"
#include "vmm/linux/symbols.h"

#define MAX_BANNER 1024
#define MAX_CONFIG MIB
#define MAX_NAMESAKES 4

int settings_uname(const struct kernel *kernel, struct utsname *out)
{
	struct field names = field_find(kernel, "uts_namespace", "name");

	if (names.size != sizeof(*out) ||
	    kernel_read(kernel, core_symbol(kernel, "init_uts_ns") + names.offset, out, names.size))
		return error_of(ERROR_UNSUPPORTED, "cannot read the guest's uname");
	for (size_t end = sizeof(out->sysname); end <= sizeof(*out); end += sizeof(out->sysname))
		((char *)out)[end - 1] = '\0';
	return 0;
}

/* For a kernel that lists no data symbols. */
static gva_t search_data(const struct kernel *kernel, gva_t after, const void *bytes, size_t size)
{
	const struct space *space = &kernel->space;
	gva_t start = MAX(after + 1, space->text.start + space->text.size);
	gva_t end = space->image.start + space->image.size;

	if (kernel->symbols.lists_data || start >= end)
		return 0;
	return image_search(space, (struct range){ start, end - start }, bytes, size);
}

/* Who has built it and with what, as /proc/version has that in brackets. */
static bool append_builder(const struct kernel *kernel, struct buffer *out)
{
	static const char start[] = "%s version %s (", end[] = ") %s\n";
	struct reader reader = { .kernel = kernel };
	gva_t format = core_symbol(kernel, "linux_proc_banner") ?:
			       search_data(kernel, 0, start, strlen(start));
	AUTO_BUFFER text = { 0 };

	if (reader_append_string(&reader, format, MAX_BANNER, &text))
		return false;

	const char *builder = text_behind(buffer_text(&text), start);
	const char *behind = builder ? strstr(builder, end) : NULL;

	if (behind)
		buffer_append(out, builder, behind - builder);
	return behind;
}

bool settings_version(const struct kernel *kernel, const struct utsname *names, struct buffer *out)
{
	AUTO_BUFFER builder = { 0 };

	if (!append_builder(kernel, &builder))
		return false;
	buffer_printf(out, "%s version %s (%s) %s\n", names->sysname, names->release,
		      buffer_text(&builder), names->version);
	return true;
}

bool settings_built_by_clang(const struct kernel *kernel)
{
	AUTO_BUFFER builder = { 0 };

	return append_builder(kernel, &builder) && strstr(buffer_text(&builder), "clang version");
}

bool settings_config(const struct kernel *kernel, struct buffer *out)
{
	gva_t start = core_symbol(kernel, "kernel_config_data");
	uint64_t size = core_symbol(kernel, "kernel_config_data_end") - start;
	AUTO_FREE void *copy =
		start && size <= MAX_CONFIG ? kernel_copy(kernel, start, size) : NULL;

	if (copy)
		buffer_append(out, copy, size);
	return copy;
}

/* Through the row of the sysctl table that points to its name. */
static gva_t search_sysctl(const struct kernel *kernel, const char *name)
{
	struct field procname = field_find(kernel, "ctl_table", "procname");
	gva_t text = 0;

	for (size_t i = 0; i < MAX_NAMESAKES; i++) {
		text = search_data(kernel, text, name, strlen(name) + 1);
		if (!text)
			break;

		gva_t row = search_data(kernel, 0, &text, sizeof(text)) - procname.offset;
		gva_t data = member_read(kernel, row, "ctl_table", "data");

		if (range_has(kernel->space.image, data) &&
		    member_read(kernel, row, "ctl_table", "maxlen") == sizeof(int32_t))
			return data;
	}
	return 0;
}

gva_t settings_pid_max(const struct kernel *kernel)
{
	struct field own = field_find(kernel, "pid_namespace", "pid_max");
	gva_t namespace = core_symbol(kernel, "init_pid_ns");

	if (own.size && namespace)
		return namespace + own.offset;
	return core_symbol(kernel, "pid_max") ?: search_sysctl(kernel, "pid_max");
}

gva_t settings_max_stack(const struct kernel *kernel)
{
	return core_symbol(kernel, "sysctl_perf_event_max_stack") ?:
		       search_sysctl(kernel, "perf_event_max_stack");
}
