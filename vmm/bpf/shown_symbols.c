#include "vmm/bpf/shown_symbols.h"

#include <inttypes.h>

#include "vmm/client/bundle.h"
#include "vmm/linux/modules.h"
#include "vmm/linux/sites.h"
#include "vmm/linux/structs.h"
#include "vmm/linux/symbols.h"

#define SYMBOLS_PER_STEP 50000
#define MOST_USERS 256

/* printf() would take most of the time in which a tool waits for its files. */
static void add_symbol(const struct symbol *symbol, struct buffer *text)
{
	char start[] = "0123456789abcdef T ";

	for (size_t i = 0; i < 16; i++)
		start[i] = "0123456789abcdef"[symbol->address >> (60 - 4 * i) & 15];
	start[17] = symbol->type;
	buffer_append(text, start, sizeof(start) - 1);
	buffer_puts(text, symbol->name);
	if (symbol->module) {
		buffer_puts(text, "\t[");
		buffer_puts(text, symbol->module);
		buffer_putc(text, ']');
	}
	buffer_putc(text, '\n');
}

/* The modules can change between two steps, so theirs come in one. */
int shown_symbols_add(struct shown_symbols *shown, const struct kernel *kernel,
		      struct buffer *bundle)
{
	size_t count = symbol_count(kernel), end = shown->next + SYMBOLS_PER_STEP;
	struct symbol symbol;

	for (; shown->next < count; shown->next++) {
		symbol_get(kernel, shown->next, &symbol);
		if (shown->next >= end && !symbol.module)
			return PROGRESS_MORE;
		add_symbol(&symbol, &shown->text);
	}
	bundle_move(bundle, "proc/kallsyms", &shown->text);
	shown->next = 0;
	return 0;
}

int shown_functions_add(const struct kernel *kernel, struct buffer *bundle)
{
	struct ftrace_sites sites = { 0 };
	AUTO_BUFFER text = { 0 };
	int result = sites_read(kernel, &sites);

	for (size_t i = 0; !result && i < sites.list.count; i++) {
		const struct ftrace_site *site = &sites.list.items[i];

		buffer_puts(&text, site->name);
		if (site->module)
			buffer_printf(&text, " [%s]", site->module);
		buffer_putc(&text, '\n');
	}
	free(sites.list.items);
	if (!result)
		bundle_move(bundle, "sys/kernel/tracing/available_filter_functions", &text);
	return result;
}

struct users {
	const struct kernel *kernel;
	struct buffer *text;
};

static int add_user(void *context, gva_t node)
{
	const struct users *users = context;
	gva_t use = node - field_find(users->kernel, "module_use", "source_list").offset;
	const struct module *user =
		module_at(users->kernel, member_read(users->kernel, use, "module_use", "source"));

	if (user)
		buffer_printf(users->text, "%s,", user->name);
	return 0;
}

static void add_users(const struct kernel *kernel, const struct module *module, struct buffer *text)
{
	struct field list = field_find(kernel, "module", "source_list");
	size_t start = text->size;

	if (list.size)
		list_walk(kernel, module->address + list.offset, MOST_USERS, add_user,
			  &(struct users){ kernel, text });
	if (list.size && member_read(kernel, module->address, "module", "init") &&
	    !member_read(kernel, module->address, "module", "exit"))
		buffer_puts(text, "[permanent],");
	if (text->size == start)
		buffer_putc(text, '-');
}

void shown_modules_add(const struct kernel *kernel, struct buffer *bundle)
{
	static const char *const states[] = {
		[MODULE_LIVE] = "Live", [MODULE_COMING] = "Loading", [MODULE_GOING] = "Unloading"
	};
	size_t count;
	const struct module *modules = modules_get(kernel, &count);
	AUTO_BUFFER text = { 0 };

	for (const struct module *module = modules; module < modules + count; module++) {
		buffer_printf(&text, "%s %" PRIu64 " %d ", module->name, module->size,
			      module->references);
		add_users(kernel, module, &text);
		buffer_printf(&text, " %s 0x%016" PRIx64 "\n", states[module->state], module->text);
	}
	bundle_move(bundle, "proc/modules", &text);
}
