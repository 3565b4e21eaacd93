#include "vmm/machine/qemu/registers.h"

#include <stdio.h>

#include "vmm/base/error.h"

#define DOCUMENT_LIMIT (1 << 20)
#define MAX_DOCUMENTS 64
#define NAME_SIZE 64

static int fetch_document(struct gdb *gdb, const char *name, struct buffer *document)
{
	for (;;) {
		gdb_queue(gdb, "qXfer:features:read:%s:%zx,7f0", name, document->size);
		if (gdb_flush(gdb))
			return -1;

		const char *reply = buffer_text(&gdb->reply);

		if (*reply != 'l' &&
		    (*reply != 'm' || !reply[1] || document->size > DOCUMENT_LIMIT))
			return error_set("QEMU's gdbstub does not describe its registers (%s)",
					 name);
		for (const char *at = reply + 1; *at; at++)
			buffer_putc(document, *at == '}' && at[1] ? (char)(*++at ^ 0x20) : *at);
		if (document->failed)
			return error_set("out of memory for the description of registers");
		if (*reply == 'l')
			return 0;
	}
}

/* Finds the next tag that starts with `opening`, outside comments. */
static const char *next_tag(const char *at, const char *opening)
{
	while (at && (at = strchr(at, '<')) && strncmp(at, opening, strlen(opening)) != 0)
		at = strncmp(at, "<!--", strlen("<!--")) ? at + 1 : strstr(at, "-->");
	return at;
}

/* `key` ends with the opening quote. */
static bool attribute(const char *tag, const char *key, char value[NAME_SIZE])
{
	const char *found = memmem(tag, strcspn(tag, ">"), key, strlen(key));

	if (!found)
		return false;
	found += strlen(key);
	snprintf(value, NAME_SIZE, "%.*s", (int)MIN(strcspn(found, "\""), NAME_SIZE - 1), found);
	return true;
}

static bool is_among(const char *name, const char *choices)
{
	while (*choices) {
		size_t length = strcspn(choices, "|");

		if (length == strlen(name) && !strncmp(name, choices, length))
			return true;
		choices += length + (choices[length] != '\0');
	}
	return false;
}

/* A register without a number of its own follows the one before it. */
static void number_registers(struct register_map *map, const char *document, long *next)
{
	char value[NAME_SIZE];

	for (const char *tag = document; (tag = next_tag(tag, "<reg ")); tag++, ++*next) {
		if (attribute(tag, "regnum=\"", value))
			*next = (uint16_t)strtoul(value, NULL, 10);
		if (!attribute(tag, "name=\"", value))
			continue;
		for (size_t i = 0; map->target->registers[i]; i++) {
			if (map->numbers[i] < 0 && is_among(value, map->target->registers[i]))
				map->numbers[i] = *next;
		}
	}
}

static int learn_numbers(struct register_map *map, struct gdb *gdb)
{
	AUTO_BUFFER index = { 0 };
	char name[NAME_SIZE];
	long next = 0;

	for (size_t i = 0; i < TARGET_MAX_REGISTERS; i++)
		map->numbers[i] = -1;
	if (fetch_document(gdb, "target.xml", &index))
		return -1;

	const char *tag = buffer_text(&index);

	for (int i = 0; i < MAX_DOCUMENTS && (tag = next_tag(tag, "<xi:include ")); i++, tag++) {
		AUTO_BUFFER part = { 0 };

		if (attribute(tag, "href=\"", name) && fetch_document(gdb, name, &part))
			return -1;
		number_registers(map, buffer_text(&part), &next);
	}
	for (size_t i = 0; i < map->target->required_registers; i++) {
		if (map->numbers[i] < 0)
			return error_of(ERROR_UNSUPPORTED,
					"QEMU's gdbstub has no register %s: is this a 64-bit CPU?",
					map->target->registers[i]);
	}
	map->known = true;
	return 0;
}

static uint64_t little_endian_value(const char *digits)
{
	uint64_t value = 0;

	for (size_t i = 0; i < sizeof(value) && digits[0] && digits[1]; i++, digits += 2)
		value |= (strtoull((char[]){ digits[0], digits[1], 0 }, NULL, 16) & 0xff) << 8 * i;
	return value;
}

int registers_read(struct register_map *map, struct gdb *gdb, unsigned int index,
		   struct vcpu_registers *out)
{
	uint64_t values[TARGET_MAX_REGISTERS] = { 0 };

	if (!map->known && learn_numbers(map, gdb))
		return -1;
	/* QEMU 7.2 answers `p` only after this read. Under KVM, only `g` fetches a vCPU's state. */
	gdb_queue(gdb, "qXfer:features:read:target.xml:0,1");
	gdb_queue(gdb, "Hg%x", index + 1);
	gdb_queue(gdb, "g");
	if (gdb_flush(gdb))
		return -1;
	if (gdb->refused)
		return error_of(ERROR_BUSY, "vCPU %u has been unplugged", index);
	for (size_t i = 0; map->target->registers[i]; i++) {
		if (map->numbers[i] < 0)
			continue;
		gdb_queue(gdb, "p%lx", map->numbers[i]);
		if (gdb_flush(gdb))
			return -1;
		if (gdb->refused && i < map->target->required_registers)
			return error_set("QEMU's gdbstub does not show %s of vCPU %u",
					 map->target->registers[i], index);
		values[i] = gdb->refused ? 0 : little_endian_value(buffer_text(&gdb->reply));
	}
	map->target->interpret(values, out);
	return 0;
}
