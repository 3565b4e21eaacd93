#include "vmm/output/report.h"

#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/output/emit.h"
#include "vmm/output/file.h"
#include "vmm/output/listing.h"

/* A broken guest is the usual case here, so one part that fails does not cost the other. */
static void describe_guest(struct buffer *out, enum style style, struct kernel *kernel)
{
	static const enum listing_kind parts[] = { LISTING_LOG, LISTING_VCPU_STACKS };
	struct sheet sheet = sheet_of(out, style, &(struct view){ 0 });

	if (!kernel)
		sheet_unreadable(&sheet, "no kernel was found in the guest");
	for (size_t i = 0; kernel && i < ARRAY_SIZE(parts); i++)
		if (listing_print(kernel, parts[i], style, out))
			sheet_unreadable(&sheet, error_text());
}

static int write_to_file(const char *path, struct kernel *kernel, const char *reason)
{
	struct output_file file;

	if (file_open(&file, path))
		return -1;
	file_claim(&file, true);
	buffer_puts(&file.pending, "{\"type\":\"report\",\"version\":1");
	emit_member_string(&file.pending, "reason", reason);
	if (kernel) {
		emit_member_string(&file.pending, "arch", kernel_arch(kernel)->name);
		emit_member_string(&file.pending, "kernel", kernel_release(kernel));
	}
	buffer_puts(&file.pending, "}\n");
	describe_guest(&file.pending, STYLE_JSON, kernel);
	return file_finish(&file);
}

int report_write(const char *output, struct kernel *kernel, const char *reason)
{
	AUTO_BUFFER text = { 0 };

	if (output) {
		buffer_printf(&text, "%s.report.jsonl", output);
		if (!write_to_file(buffer_text(&text), kernel, reason)) {
			log_line("the kernel log and the vCPUs' stacks are in %s", text.data);
			return 0;
		}
		log_line("%s", error_text());
		text.size = 0;
	}
	log_line("%s: the kernel log and the vCPUs' stacks follow", reason);
	describe_guest(&text, STYLE_TEXT, kernel);
	if (write_fully(STDERR_FILENO, text.data, text.size) < text.size)
		return error_errno("cannot write the report to standard error");
	return 0;
}
