/*
 * The table of exported symbols, which names many variables that kallsyms may leave out. An entry
 * is a value, a name and a namespace: three offsets from themselves, or three pointers.
 */
#include "vmm/linux/exports.h"

#include "vmm/base/error.h"

#define KNOWN_EXPORT "schedule"
#define SCAN_CHUNK (256U << 10)
#define MAX_EXPORTS 100000
#define NAMES_REACH (4 * MIB)
#define ENTRY_FIELDS 3

struct export_entry {
	gva_t value;
	gva_t name_at;
	char name[128];
};

static gva_t field_decode(const uint8_t *bytes, gva_t at, size_t width)
{
	return width == 8 ? number_at(bytes, 8) : at + (int32_t)number_at(bytes, 4);
}

static bool entry_read(const struct space *space, gva_t at, size_t width, struct export_entry *out)
{
	uint8_t bytes[16];

	if (image_read(space, at, bytes, sizeof(bytes)))
		return false;
	out->value = field_decode(bytes, at, width);
	out->name_at = field_decode(bytes + width, at + width, width);
	if (out->name_at - at > NAMES_REACH ||
	    image_read(space, out->name_at, out->name, sizeof(out->name)))
		return false;
	out->name[sizeof(out->name) - 1] = '\0';
	return name_is_identifier(out->name);
}

static gva_t known_entry_find(const struct space *space, gva_t function, size_t *width)
{
	AUTO_FREE uint8_t *chunk = allocate(1, SCAN_CHUNK + 4);
	struct export_entry entry;

	for (gva_t base = align_down(space->text.start + space->text.size, 8);
	     chunk && range_has(space->image, base) &&
	     !image_read(space, base, chunk, SCAN_CHUNK + 4);
	     base += SCAN_CHUNK) {
		for (size_t at = 0; at < SCAN_CHUNK; at += 4) {
			*width = field_decode(chunk + at, base + at, 4) == function ? 4 : 8;
			if (field_decode(chunk + at, base + at, *width) == function &&
			    entry_read(space, base + at, *width, &entry) &&
			    !strcmp(entry.name, KNOWN_EXPORT))
				return base + at;
		}
	}
	return 0;
}

static int entries_add(const struct space *space, struct symbol_set *symbols, gva_t at,
		       size_t width, int64_t step)
{
	struct export_entry entry;

	for (size_t i = 0; i < MAX_EXPORTS && entry_read(space, at, width, &entry);
	     i++, at += step) {
		if (!range_has(space->text, entry.value) &&
		    !symbol_table_find(&symbols->core, entry.name) &&
		    symbol_set_add_unlisted(symbols, entry.name, entry.value))
			return -1;
	}
	return 0;
}

int exports_read(const struct space *space, struct symbol_set *symbols)
{
	size_t width;
	gva_t known = known_entry_find(space, symbol_set_core(symbols, KNOWN_EXPORT), &width);

	if (!known)
		return error_of(
			ERROR_UNSUPPORTED,
			"the guest kernel neither lists nor exports its variables: build it with CONFIG_KALLSYMS_ALL=y");

	int64_t step = (int64_t)width * ENTRY_FIELDS;

	if (entries_add(space, symbols, known, width, -step) ||
	    entries_add(space, symbols, known + step, width, step))
		return -1;
	return symbol_table_index(&symbols->unlisted);
}
