#include "vmm/run/list_guests.h"

#include "vmm/base/error.h"
#include "vmm/base/log.h"
#include "vmm/output/file.h"
#include "vmm/output/guests.h"

static int compare_guests(const void *first, const void *second)
{
	const struct host_guest *a = first, *b = second;

	return strverscmp(a->name ?: "", b->name ?: "") ?: a->pid - b->pid;
}

int list_guests(const struct options *options)
{
	__attribute__((cleanup(census_free))) struct census census = { 0 };
	const char *uri = options->machine.connect;
	AUTO_BUFFER text = { 0 };
	enum style style;

	if (options_style(options, &style) || census_add_processes(&census))
		return -1;
	/* Many hosts have no libvirt. */
	if (census_add_domains(&census, uri)) {
		if (uri)
			return -1;
		log_line("only processes are listed: %s", error_text());
	}
	if (census.guests.count)
		qsort(census.guests.items, census.guests.count, sizeof(*census.guests.items),
		      compare_guests);
	guests_render(&text, style, &census);
	return file_put(options_first_output(options), &text);
}
