/*
 * The keys of a call are written out as one run of words, in which keys that read the same are the
 * same. That run is a row's key in a map, and the row's values point into the map's copy.
 */
#include "vmm/trace/aggregate.h"

#include <inttypes.h>

#include "vmm/base/error.h"
#include "vmm/base/map.h"
#include "vmm/linux/symbols.h"
#include "vmm/linux/unwind.h"

/* Followed by `size` bytes, padded to whole words. A scalar has its 8 bytes there. */
struct key_header {
	uint16_t kind;
	uint16_t truncated;
	uint32_t size;
};

struct row {
	__int128 sum;
	uint64_t count;
	uint64_t *buckets; /* behind the keys; NULL unless the table is a histogram */
	uint32_t order; /* of creation, which breaks ties */
	struct value keys[];
};

struct aggregate {
	size_t key_count;
	bool histogram;
	struct map rows;
	size_t key_bytes;
	struct row *overflow;
	struct buffer encoded;
};

static void row_init(const struct aggregate *aggregate, struct row *row)
{
	if (aggregate->histogram)
		row->buckets = (uint64_t *)&row->keys[aggregate->key_count];
}

struct aggregate *aggregate_create(size_t key_count, bool histogram)
{
	struct aggregate *aggregate = allocate(1, sizeof(*aggregate));

	if (!aggregate)
		return NULL;
	aggregate->key_count = key_count;
	aggregate->histogram = histogram;
	aggregate->rows.value_size = sizeof(struct row) + key_count * sizeof(struct value) +
				     (histogram ? AGGREGATE_BUCKETS * sizeof(uint64_t) : 0);
	aggregate->overflow = allocate(1, aggregate->rows.value_size);
	if (!aggregate->overflow || !buffer_room(&aggregate->encoded, 256)) {
		aggregate_destroy(aggregate);
		error_set("out of memory");
		return NULL;
	}
	row_init(aggregate, aggregate->overflow);
	return aggregate;
}

void aggregate_destroy(struct aggregate *aggregate)
{
	if (!aggregate)
		return;
	map_free(&aggregate->rows);
	free(aggregate->overflow);
	buffer_free(&aggregate->encoded);
	free(aggregate);
}

static bool is_scalar(enum value_kind kind)
{
	return kind <= VALUE_POINTER;
}

static bool is_negative(const struct value *value)
{
	if ((int64_t)value->bits >= 0)
		return false;
	return value->kind == VALUE_SIGNED ||
	       (value->kind == VALUE_ENUM && value_shape_of(value->type, NULL).is_signed);
}

static void write_frames(struct buffer *out, const struct kernel *kernel, const struct value *stack)
{
	struct stack_frame frame;

	for (size_t at = 0; at + sizeof(frame) <= stack->size; at += sizeof(frame)) {
		struct symbol symbol;

		memcpy(&frame, (const char *)stack->bytes + at, sizeof(frame));
		if (kernel && symbol_of_frame(kernel, &frame, &symbol))
			buffer_puts(out, symbol.name);
		else
			buffer_printf(out, "0x%" PRIx64, frame.address);
		buffer_putc(out, '\0');
	}
}

/* An object cannot be read without its kernel's types, so its key is text: {val=1000}. */
static bool write_part(void *context, const char *name, const struct value *part)
{
	struct buffer *out = context;
	const char *enumerator = value_enumerator(part);

	if (name)
		buffer_printf(out, "%s=", name);
	if (part->kind == VALUE_OBJECT) {
		buffer_putc(out, '{');
		value_each_part(part, write_part, out);
		if (!out->failed && out->data[out->size - 1] == ',')
			out->size--;
		buffer_putc(out, '}');
	} else if (part->kind == VALUE_WIDE) {
		value_print_wide(out, part);
	} else if (!is_scalar(part->kind)) {
		buffer_putc(out, part->kind == VALUE_ERROR ? '<' : '"');
		buffer_append(out, part->bytes, part->size);
		buffer_putc(out, part->kind == VALUE_ERROR ? '>' : '"');
	} else if (enumerator) {
		buffer_puts(out, enumerator);
	} else if (part->kind == VALUE_POINTER) {
		buffer_printf(out, "0x%" PRIx64, part->bits);
	} else {
		buffer_printf(out, is_negative(part) ? "%" PRId64 : "%" PRIu64, part->bits);
	}
	buffer_putc(out, ',');
	return out->size <= AGGREGATE_MAX_KEY_BYTES;
}

/* Errors share a row by their cause, whatever the address. */
static size_t cause_length(const struct value *error)
{
	const char *detail = error->size ? memchr(error->bytes, ':', error->size) : NULL;

	return detail ? (size_t)(detail - (const char *)error->bytes) : error->size;
}

/* Appends a key's bytes and returns the kind that they have. */
static enum value_kind write_payload(struct buffer *out, const struct kernel *kernel,
				     const struct value *key)
{
	const char *enumerator = key->kind == VALUE_ENUM ? value_enumerator(key) : NULL;

	if (enumerator) {
		buffer_puts(out, enumerator);
		return VALUE_STRING;
	}
	switch (key->kind) {
	case VALUE_STRING:
		buffer_append(out, key->bytes, key->size);
		return VALUE_STRING;
	case VALUE_ERROR:
		buffer_append(out, key->bytes, cause_length(key));
		return VALUE_ERROR;
	case VALUE_STACK:
		write_frames(out, kernel, key);
		return VALUE_STACK;
	case VALUE_WIDE:
	case VALUE_OBJECT:
		write_part(out, NULL, key);
		out->size -= !out->failed; /* the last comma */
		return VALUE_STRING;
	default:
		buffer_append(out, &key->bits, sizeof(key->bits));
		if (key->kind == VALUE_BOOL || key->kind == VALUE_POINTER)
			return key->kind;
		/* One function's int 5 and another's size_t 5 are one key. */
		return is_negative(key) ? VALUE_SIGNED : VALUE_UNSIGNED;
	}
}

static void write_key(struct buffer *out, const struct kernel *kernel, const struct value *key)
{
	struct key_header header = { .truncated = key->kind == VALUE_STRING && key->truncated };
	size_t start = out->size;

	buffer_append(out, &header, sizeof(header));
	header.kind = write_payload(out, kernel, key);

	char *padding = buffer_room(out, sizeof(uint64_t));

	if (!padding || out->failed)
		return;
	header.size = out->size - start - sizeof(header);
	memcpy(out->data + start, &header, sizeof(header));
	memset(padding, 0, sizeof(uint64_t));
	out->size = align_up(out->size, sizeof(uint64_t));
}

static void decode_keys(struct row *row, const char *at, const struct value *given, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		struct value *key = &row->keys[i];
		struct key_header header;

		memcpy(&header, at, sizeof(header));
		at += sizeof(header);
		if (is_scalar(header.kind)) {
			key->kind = given[i].kind == VALUE_ENUM ? header.kind : given[i].kind;
			key->size = given[i].size;
			key->bits = given[i].bits;
		} else {
			key->kind = header.kind;
			key->truncated = header.truncated;
			key->size = header.size;
			key->bytes = at;
		}
		at += align_up(header.size, sizeof(uint64_t));
	}
}

static struct row *add_row(struct aggregate *aggregate, const struct value *keys)
{
	const struct buffer *encoded = &aggregate->encoded;

	if (aggregate->rows.entries.count == AGGREGATE_MAX_ROWS ||
	    encoded->size > AGGREGATE_MAX_KEY_BYTES - aggregate->key_bytes)
		return NULL;

	struct row *row = map_get(&aggregate->rows, encoded->data, encoded->size);

	if (!row)
		return NULL;
	row_init(aggregate, row);
	decode_keys(row, map_key(&aggregate->rows, row), keys, aggregate->key_count);
	row->order = aggregate->rows.entries.count;
	aggregate->key_bytes += encoded->size;
	return row;
}

static struct row *find_row(struct aggregate *aggregate, const struct kernel *kernel,
			    const struct value *keys)
{
	struct buffer *encoded = &aggregate->encoded;

	encoded->size = 0;
	encoded->failed = false;
	for (size_t i = 0; i < aggregate->key_count; i++)
		write_key(encoded, kernel, &keys[i]);
	if (encoded->failed)
		return aggregate->overflow;

	struct row *row = map_find(&aggregate->rows, encoded->data, encoded->size);

	if (!row)
		row = add_row(aggregate, keys);
	return row ? row : aggregate->overflow;
}

void aggregate_add(struct aggregate *aggregate, const struct kernel *kernel,
		   const struct value *keys, const struct value *sample, uint64_t times)
{
	if (!times)
		return;

	struct row *row = find_row(aggregate, kernel, keys);

	row->count += times;
	if (!sample || !is_scalar(sample->kind))
		return;

	bool negative = is_negative(sample);
	__int128 number = negative ? (__int128)(int64_t)sample->bits : (__int128)sample->bits;

	row->sum = (__int128)((unsigned __int128)row->sum + (unsigned __int128)number * times);
	if (row->buckets)
		row->buckets[negative ? 0 :
			     !number  ? 1 :
					65 - __builtin_clzll(sample->bits)] += times;
}

static int compare_rows(const void *left, const void *right)
{
	const struct row *a = *(struct row *const *)left, *b = *(struct row *const *)right;

	if (a->count != b->count)
		return a->count > b->count ? -1 : 1;
	return (a->order > b->order) - (a->order < b->order);
}

int aggregate_each(const struct aggregate *aggregate,
		   void (*each)(void *context, const struct aggregate_row *row), void *context)
{
	size_t count = aggregate->rows.entries.count;
	AUTO_FREE const struct row **rows = allocate(count + 1, sizeof(struct row *));

	if (!rows)
		return -1;
	for (size_t i = 0; i < count; i++)
		rows[i] = map_value(&aggregate->rows, i);
	qsort(rows, count, sizeof(struct row *), compare_rows);
	if (aggregate->overflow->count)
		rows[count++] = aggregate->overflow;
	for (size_t i = 0; i < count; i++)
		each(context, &(struct aggregate_row){
				      .keys = rows[i] == aggregate->overflow ? NULL : rows[i]->keys,
				      .count = rows[i]->count,
				      .sum = rows[i]->sum,
				      .buckets = rows[i]->buckets,
			      });
	return 0;
}
