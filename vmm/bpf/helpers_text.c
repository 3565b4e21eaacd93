#include "vmm/bpf/helpers_text.h"

#include <inttypes.h>
#include <stdio.h>

#include "vmm/base/error.h"
#include "vmm/bpf/helpers_read.h"
#include "vmm/linux/symbols.h"

#define MOST_VALUES 12
#define TEXT_SIZE 1024
#define MOST_UNREAD (1 << 20)

struct formatting {
	struct execution *execution;
	char format[TEXT_SIZE];
	const char *at;
	uint64_t values[MOST_VALUES];
	size_t count, used;
	struct buffer text;
};

static int put_symbol(struct formatting *job, uint64_t address, bool with_offset)
{
	const struct kernel *kernel = firing_of(job->execution)->seen->kernel;
	struct symbol symbol;

	if (!kernel || !symbol_at(kernel, address, &symbol)) {
		buffer_printf(&job->text, "0x%" PRIx64, address);
		return 0;
	}
	buffer_puts(&job->text, symbol.name);
	if (with_offset)
		buffer_printf(&job->text, "+0x%" PRIx64 "/0x%" PRIx64, address - symbol.address,
			      symbol.size);
	if (symbol.module)
		buffer_printf(&job->text, " [%s]", symbol.module);
	return 0;
}

static int put_internet_address(struct formatting *job, uint64_t address, bool is_long)
{
	uint8_t bytes[16] = { 0 };
	size_t size = is_long ? sizeof(bytes) : 4;

	if (execution_owns(address)) {
		const void *own = execution_memory(job->execution, address, size, false);

		if (own)
			memcpy(bytes, own, size);
	} else {
		firing_read(firing_of(job->execution), SPACE_OF_KERNEL, address, bytes, size);
	}
	for (size_t i = 0; !is_long && i < size; i++)
		buffer_printf(&job->text, "%s%u", i ? "." : "", bytes[i]);
	for (size_t i = 0; is_long && i < size; i += 2)
		buffer_printf(&job->text, "%s%02x%02x", i ? ":" : "", bytes[i], bytes[i + 1]);
	return 0;
}

static bool skip(struct formatting *job, const char *start)
{
	const char *rest = text_behind(job->at, start);

	job->at = rest ?: job->at;
	return rest;
}

static int put_pointer(struct formatting *job, uint64_t value)
{
	if (skip(job, "S") || skip(job, "B"))
		return put_symbol(job, value, true);
	if (skip(job, "s"))
		return put_symbol(job, value, false);
	if (skip(job, "I4"))
		return put_internet_address(job, value, false);
	if (skip(job, "I6"))
		return put_internet_address(job, value, true);
	job->at += *job->at == 'x' || *job->at == 'K';
	buffer_printf(&job->text, "%016" PRIx64, value);
	return 0;
}

/* `flags` holds only flags and a short width, so the format that is made from it is safe. */
static int put_value(struct formatting *job, const char *flags, uint64_t value)
{
	bool is_long = skip(job, "ll") || skip(job, "l");
	char kind = skip(job, "pks") || skip(job, "pus") ? 's' : *job->at++;
	char format[16], string[TEXT_SIZE];

	if (kind == 'p')
		return put_pointer(job, value);
	if (!kind || !strchr("scdiuxX", kind))
		return error_of(ERROR_UNSUPPORTED, "the format '%.40s' is not supported",
				job->format);
	snprintf(format, sizeof(format), "%%%s%s%c", flags,
		 is_long && !strchr("sc", kind) ? "l" : "", kind);
	if (kind == 's')
		execution_string(job->execution, SPACE_OF_EITHER, value, string, sizeof(string));
	if (kind == 's')
		buffer_printf(&job->text, format, string);
	else if (is_long && kind != 'c')
		buffer_printf(&job->text, format, value);
	else
		buffer_printf(&job->text, format, (uint32_t)value);
	return 0;
}

static int put_conversion(struct formatting *job)
{
	size_t length = MIN(strspn(job->at, "0+- "), 2);
	char flags[6];

	length += MIN(strspn(job->at + length, "0123456789"), 3);
	snprintf(flags, sizeof(flags), "%.*s", (int)length, job->at);
	job->at += length;
	if (job->used == job->count)
		return error_set("the format '%.40s' has too few values", job->format);
	return put_value(job, flags, job->values[job->used++]);
}

static int put_all(struct formatting *job, uint64_t format)
{
	if (execution_string(job->execution, SPACE_OF_KERNEL, format, job->format,
			     sizeof(job->format)) < 0)
		return error_set("cannot read the format");
	for (job->at = job->format; *job->at;) {
		if (skip(job, "%%"))
			buffer_putc(&job->text, '%');
		else if (!skip(job, "%"))
			buffer_putc(&job->text, *job->at++);
		else if (put_conversion(job))
			return -1;
	}
	return job->text.failed ? error_set("out of memory") : 0;
}

static int take_values(struct formatting *job, uint64_t address, uint32_t size)
{
	if (size % sizeof(uint64_t) || size > sizeof(job->values))
		return error_set("a format takes at most %d values of 8 bytes", MOST_VALUES);

	const void *values = size ? execution_memory(job->execution, address, size, false) : "";

	if (!values)
		return -1;
	memcpy(job->values, values, size);
	job->count = size / sizeof(uint64_t);
	return 0;
}

/* A line as the guest's trace_pipe would have it. Like that, it drops what nobody reads. */
static int print(struct formatting *job, uint64_t format, uint64_t *result)
{
	const struct firing *firing = firing_of(job->execution);
	const struct call *call = firing->seen->call;
	struct runner *runner = firing->runner;
	int failure = put_all(job, format);
	int length = (int)MIN(job->text.size, TEXT_SIZE - 1);

	*result = length;
	length -= length && job->text.data[length - 1] == '\n';
	if (!failure && runner->printed.size < MOST_UNREAD)
		buffer_printf(&runner->printed,
			      "%16.16s-%-7d [%03u] ..... %5llu.%06llu: bpf_trace_printk: %.*s\n",
			      call->tid ? call->comm : "<idle>", call->tid, call->cpu,
			      runner->time / NS_PER_SECOND,
			      runner->time % NS_PER_SECOND / NS_PER_US, length,
			      buffer_text(&job->text));
	buffer_free(&job->text);
	return failure;
}

static int trace_printk(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	struct formatting job = { execution, .values = { arguments[2], arguments[3], arguments[4] },
				  .count = 3 };

	return print(&job, arguments[0], result);
}

static int trace_vprintk(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	struct formatting job = { .execution = execution };

	return take_values(&job, arguments[2], arguments[3]) ?: print(&job, arguments[0], result);
}

static int format_string(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	struct formatting job = { .execution = execution };
	uint32_t size = arguments[1];
	char *to = size ? execution_memory(execution, arguments[0], size, true) : NULL;

	if ((size && !to) || take_values(&job, arguments[3], arguments[4]))
		return -1;

	int failure = put_all(&job, arguments[2]);

	if (!failure && to)
		snprintf(to, size, "%s", buffer_text(&job.text));
	*result = job.text.size + 1;
	buffer_free(&job.text);
	return failure;
}

helper_function *helper_of_text(uint32_t number)
{
	if (number == BPF_FUNC_trace_printk)
		return trace_printk;
	if (number == BPF_FUNC_trace_vprintk)
		return trace_vprintk;
	return number == BPF_FUNC_snprintf ? format_string : NULL;
}
