#include "vmm/output/guests.h"

#include "vmm/base/shell.h"
#include "vmm/output/emit.h"

#define NAME_WIDTH 20
#define MOST_WORDS 4

static const char *const manager_names[] = {
	[MANAGER_NONE] = NULL,
	[MANAGER_LIBVIRT] = "libvirt",
	[MANAGER_PROXMOX] = "proxmox",
	[MANAGER_VMM] = "vmm",
};

/* The arguments of vmm that reach it. Returns their number. */
static size_t words_of(const struct host_guest *guest, const char *words[MOST_WORDS])
{
	const char *const flags[][2] = { { "--domain", guest->domain },
					 { "--connect", guest->connect },
					 { "--qmp", guest->qmp } };
	size_t count = 0;

	for (size_t i = 0; i < ARRAY_SIZE(flags) && count < MOST_WORDS; i++) {
		if (flags[i][1]) {
			words[count++] = flags[i][0];
			words[count++] = flags[i][1];
		}
	}
	return count;
}

static void render_json(struct buffer *out, const struct host_guest *guest)
{
	const char *words[MOST_WORDS];
	size_t count = words_of(guest, words);

	buffer_puts(out, "{\"type\":\"guest\"");
	emit_member_string(out, "name", guest->name);
	emit_member_string(out, "uuid", guest->uuid);
	emit_member_string(out, "manager", manager_names[guest->manager]);
	emit_member_string(out, "state", guest->state);
	if (guest->pid)
		emit_member_number(out, "pid", guest->pid);
	for (size_t i = 0; i < count; i++) {
		buffer_puts(out, i ? "," : ",\"flags\":[");
		emit_json_string(out, words[i]);
	}
	buffer_puts(out, count ? "]" : "");
	emit_member_string(out, "obstacle", guest->obstacle);
	if (guest->holder.vmm)
		emit_member_number(out, "holder", guest->holder.vmm);
	emit_member_string(out, "socket", guest->holder.socket[0] ? guest->holder.socket : NULL);
	buffer_puts(out, "}\n");
}

/* It can be pasted behind `vmm`, since all else stands behind a '#'. */
static void describe_way(struct buffer *way, const struct host_guest *guest)
{
	const char *words[MOST_WORDS];
	size_t count = words_of(guest, words);

	for (size_t i = 0; i < count; i++) {
		buffer_puts(way, i ? " " : "");
		shell_quote(way, words[i]);
	}
	if (guest->obstacle)
		buffer_printf(way, "# %s", guest->obstacle);
	if (guest->holder.vmm)
		buffer_printf(way, "  # held by process %d", guest->holder.vmm);
	if (guest->holder.socket[0])
		buffer_printf(way, ", socket %s", guest->holder.socket);
}

static void render_text(struct buffer *out, const struct host_guest *guest)
{
	AUTO_BUFFER way = { 0 };
	size_t start = out->size;

	emit_name(out, ESCAPE_TEXT, guest->name ?: "-");
	emit_pad(out, start, NAME_WIDTH);
	buffer_printf(out, " %-8s %-9s ", manager_names[guest->manager] ?: "-",
		      guest->state ?: "-");
	if (guest->pid)
		buffer_printf(out, "%7d  ", guest->pid);
	else
		buffer_printf(out, "%7s  ", "-");
	describe_way(&way, guest);
	emit_escaped(out, ESCAPE_TEXT, way.data, way.size);
	buffer_putc(out, '\n');
	out->failed |= way.failed;
}

void guests_render(struct buffer *out, enum style style, const struct census *census)
{
	if (style != STYLE_JSON)
		buffer_printf(out, "%-*s %-8s %-9s %7s  %s\n", NAME_WIDTH, "NAME", "MANAGER",
			      "STATE", "PID", "REACH WITH");
	for (size_t i = 0; i < census->guests.count; i++)
		(style == STYLE_JSON ? render_json : render_text)(out, &census->guests.items[i]);
}
