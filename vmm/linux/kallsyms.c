/*
 * Decodes kallsyms. Its tables have no header and their order has changed twice, so each is
 * recognised by what it must hold. These always lie in this order:
 *
 *   count, names, markers, (a sorting of the names,) token table, token index
 *
 * The offsets that give the addresses lie either before all that or behind it.
 */
#include "vmm/linux/kallsyms.h"

#include <inttypes.h>

#include "vmm/base/error.h"

#define TOKENS 256
#define TOKEN_TABLE_MAX 8192
#define SHORT_TOKEN 16
#define NAMES_PER_MARKER 256
#define MIN_MARKERS 4
#define MAX_SYMBOLS (2U << 20)
#define MAX_NAME_BYTES (96 * MIB)
#define FIRST_WINDOW (4 * MIB)
#define LAST_WINDOW (64 * MIB)
#define MAX_FALSE_STARTS 16

const char kallsyms_digits[20] = { '0', 0, '1', 0, '2', 0, '3', 0, '4', 0,
				   '5', 0, '6', 0, '7', 0, '8', 0, '9', 0 };

struct tokens {
	char bytes[2 * TOKEN_TABLE_MAX];
	const char *text[TOKENS];
	size_t length[TOKENS];
	gva_t start;
	gva_t end; /* of the index */
};

/* A copy of what lies before the token table. The members are offsets in it. */
struct window {
	const uint8_t *bytes;
	size_t size;
	size_t count_at;
	size_t names_at;
	size_t markers_at;
	uint32_t count;
	unsigned int false_starts;
};

static bool tokens_match_index(struct tokens *tokens, gva_t base, size_t index_at)
{
	const char *index = tokens->bytes + index_at;
	size_t digits_offset = number_at(index + sizeof(uint16_t) * '0', 2);

	if (digits_offset > TOKEN_TABLE_MAX)
		return false;

	size_t start = TOKEN_TABLE_MAX - digits_offset;
	size_t at = start;

	for (size_t i = 0; i < TOKENS; i++) {
		if (at >= index_at || start + number_at(index + 2 * i, 2) != at)
			return false;
		tokens->text[i] = tokens->bytes + at;
		tokens->length[i] = strnlen(tokens->text[i], index_at - at);
		at += tokens->length[i] + 1;
	}
	tokens->start = base + start;
	tokens->end = base + index_at + sizeof(uint16_t) * TOKENS;
	return true;
}

static bool tokens_read(const struct space *space, gva_t digits, struct tokens *tokens)
{
	const size_t last = sizeof(tokens->bytes) - sizeof(uint16_t) * TOKENS - 8;
	gva_t base = digits - TOKEN_TABLE_MAX;
	size_t at = TOKEN_TABLE_MAX;

	if (image_read(space, base, tokens->bytes, sizeof(tokens->bytes)))
		return false;
	for (size_t i = '0'; i < TOKENS && at < last; i++)
		at += strnlen(tokens->bytes + at, last - at) + 1;
	return at < last && (tokens_match_index(tokens, base, align_up(base + at, 4) - base) ||
			     tokens_match_index(tokens, base, align_up(base + at, 8) - base));
}

static uint32_t word_at(const struct window *window, size_t at)
{
	return number_at(window->bytes + at, 4);
}

/* Moves `*at` to a name's tokens and returns their number, or 0 if they would pass the markers. */
static size_t name_open(const struct window *window, size_t *at)
{
	if (*at + 2 > window->markers_at)
		return 0;

	size_t length = window->bytes[(*at)++];

	if (length & 0x80)
		length = (length & 0x7f) | (size_t)window->bytes[(*at)++] << 7;
	return *at + length <= window->markers_at ? length : 0;
}

static bool names_match_markers(struct window *window)
{
	size_t at = window->names_at;

	for (size_t i = 0; i < window->count; i++) {
		if (i % NAMES_PER_MARKER == 0 &&
		    word_at(window, window->markers_at + 4 * (i / NAMES_PER_MARKER)) !=
			    at - window->names_at)
			return false;

		size_t length = name_open(window, &at);

		if (!length)
			return false;
		at += length;
	}
	return window->markers_at - at < 8;
}

/* How many words from `at` on rise from 0 as the offsets of every 256th name would. */
static size_t markers_count(const struct window *window, size_t at)
{
	size_t count = 1;

	if (word_at(window, at))
		return 0;
	for (; at + 8 <= window->size; at += 4, count++) {
		uint32_t step = word_at(window, at + 4) - word_at(window, at);

		if (step < 2 * NAMES_PER_MARKER || step > SYMBOL_MAX_NAME * NAMES_PER_MARKER)
			break;
	}
	return count;
}

/* The last of the `markers` may be no marker, but the first word of the next table. */
static bool names_find(struct window *window, size_t markers)
{
	size_t least = word_at(window, window->markers_at + 4 * (markers - 2));
	size_t most = least + 2UL * SYMBOL_MAX_NAME * NAMES_PER_MARKER;

	for (size_t back = align_up(least, 4); back <= MIN(most, window->markers_at); back += 4) {
		window->count_at = window->markers_at - back;
		window->count = word_at(window, window->count_at);

		size_t needed = ((size_t)window->count + NAMES_PER_MARKER - 1) / NAMES_PER_MARKER;

		if (window->count > MAX_SYMBOLS || (needed != markers && needed != markers - 1))
			continue;
		/* Tables that are aligned to 8 bytes leave a word of zeros behind the count. */
		window->names_at =
			window->count_at + (word_at(window, window->count_at + 4) ? 4 : 8);
		if (names_match_markers(window))
			return true;
		if (++window->false_starts > MAX_FALSE_STARTS)
			break;
	}
	return false;
}

static bool window_parse(struct window *window)
{
	for (size_t at = window->size; at >= 4 && window->false_starts <= MAX_FALSE_STARTS;) {
		at -= 4;

		size_t markers = markers_count(window, at);

		if (markers < MIN_MARKERS)
			continue;
		window->markers_at = at;
		if (names_find(window, markers))
			return true;
		window->false_starts++;
	}
	return false;
}

static size_t names_measure(const struct window *window, const struct tokens *tokens)
{
	size_t total = window->count;

	for (size_t i = 0, at = window->names_at; i < window->count; i++) {
		size_t size = 0;

		for (size_t length = name_open(window, &at); length; length--)
			size += tokens->length[window->bytes[at++]];
		if (!size || size > SYMBOL_MAX_NAME)
			return 0;
		total += size;
	}
	return total;
}

static int names_expand(const struct window *window, const struct tokens *tokens,
			struct symbol_table *out)
{
	size_t total = names_measure(window, tokens);

	if (!total || total > MAX_NAME_BYTES)
		return error_of(ERROR_UNSUPPORTED, "its names are empty or too long");
	out->names = allocate(1, total + SHORT_TOKEN);
	out->list.items = allocate(window->count, sizeof(*out->list.items));
	if (!out->names || !out->list.items)
		return -1;
	out->list.count = out->list.capacity = window->count;

	char *to = out->names;

	for (size_t i = 0, at = window->names_at; i < window->count; i++) {
		const char *expanded = to;

		for (size_t length = name_open(window, &at); length; length--) {
			uint8_t token = window->bytes[at++];

			/* A size that the compiler knows spares a mispredicted branch for each
			 * token. */
			memcpy(to, tokens->text[token], SHORT_TOKEN);
			if (tokens->length[token] > SHORT_TOKEN)
				memcpy(to, tokens->text[token], tokens->length[token]);
			to += tokens->length[token];
		}
		*to++ = '\0';
		out->list.items[i].type = expanded[0];
		out->list.items[i].name = expanded + 1;
	}
	return symbol_table_index(out);
}

/* A `base` of 0 means that each offset counts from its own address. */
static bool addresses_decode(const struct space *space, gva_t at, gva_t base,
			     struct symbol_table *table)
{
	size_t count = table->list.count;
	AUTO_FREE int32_t *offsets = allocate(count, sizeof(*offsets));
	const struct symbol_entry *text = symbol_table_find(table, "_stext");
	gva_t previous = 0;

	if (!text || !offsets || image_read(space, at, offsets, count * sizeof(*offsets)))
		return false;

	/* Where per-CPU symbols are small numbers, those are as they stand and the rest negated. */
	bool absolute_per_cpu = offsets[count - 1] < 0;

	for (size_t i = 0; i < count; i++) {
		gva_t address = base + (uint32_t)offsets[i];

		if (!base)
			address = at + 4 * i + offsets[i];
		else if (absolute_per_cpu)
			address = offsets[i] >= 0 ? (gva_t)offsets[i] : base - 1 - offsets[i];
		if (address < previous)
			return false;
		table->list.items[i].address = previous = address;
	}
	return at - text->address < IMAGE_MAX_SIZE;
}

static bool addresses_decode_based(const struct space *space, gva_t at, struct symbol_table *table)
{
	gva_t base;

	return !image_read(space, align_up(at + 4 * table->list.count, 8), &base, sizeof(base)) &&
	       at - base < IMAGE_MAX_SIZE && addresses_decode(space, at, base, table);
}

static int addresses_read(const struct space *space, gva_t start, gva_t end,
			  struct symbol_table *table)
{
	gva_t before = start - 8 - align_up(4 * table->list.count, 8);

	if (addresses_decode_based(space, before, table) ||
	    addresses_decode_based(space, align_up(end, 8), table) ||
	    addresses_decode(space, align_up(end, 4), 0, table))
		return 0;
	return error_of(ERROR_UNSUPPORTED, "its addresses are in no known form");
}

/* The part of `size` bytes before `end` that is in RAM: an image may lie at its very start. */
static size_t readable_before(const struct space *space, gva_t end, size_t size)
{
	uint64_t physical = end - space->image_offset;

	for (size_t i = 0; i < space->machine->ram_count; i++) {
		const struct machine_ram *ram = &space->machine->ram[i];

		if (physical - ram->start.value < ram->size)
			return align_down(MIN(size, physical - ram->start.value), 4);
	}
	return 0;
}

int kallsyms_read(const struct space *space, gva_t digits, struct symbol_table *out)
{
	struct tokens tokens;

	if (!tokens_read(space, digits, &tokens))
		return error_of(ERROR_NOT_FOUND, "no token table at 0x%" PRIx64, digits);
	for (size_t wanted = FIRST_WINDOW; wanted <= LAST_WINDOW; wanted *= 2) {
		size_t size = readable_before(space, tokens.start, wanted);
		gva_t start = tokens.start - size;
		AUTO_FREE uint8_t *bytes = allocate(1, size + 1);
		struct window window = { .bytes = bytes, .size = size };

		if (!bytes || image_read(space, start, bytes, size))
			return -1;
		if (window_parse(&window)) {
			if (!names_expand(&window, &tokens, out) &&
			    !addresses_read(space, start + window.count_at, tokens.end, out))
				return 0;
			symbol_table_free(out);
			return -1;
		}
		if (size < wanted)
			break;
	}
	return error_of(ERROR_UNSUPPORTED, "its names are in no known form");
}
