/* An event's record on its way from the ring's pieces to values, also when the guest lies. */
#include "tests/support/evaluate.h"
#include "tests/support/printing.h"
#include "vmm/output/values.h"
#include "vmm/probe/payloads.h"

struct raw {
	uint64_t common;
	char name[8];
	int32_t number;
	uint16_t path[2]; /* its offset and its size */
	uint16_t bytes[2]; /* the same, from behind itself */
	char data[300];
};

static const struct event_format format = { .size = offsetof(struct raw, data) };
static struct function function = { "test:event", .source = SOURCE_EVENT, .is_instant = true };
static struct payloads payloads;

#define FIELD(member, ...)                                                     \
	(struct parameter)                                                     \
	{                                                                      \
		#member, .offset = offsetof(struct raw, member),               \
			.size = sizeof(((struct raw *)0)->member), __VA_ARGS__ \
	}

static int declare(void **state)
{
	struct spellings spellings = { .kernel = model_kernel() };
	struct prototype *prototype = prototype_create(model_kernel(), 4);
	struct parameter number = FIELD(number, .place = PLACE_RECORD);
	struct type array, integer;

	if (!spelling_array(&spellings, 1, false, &array) ||
	    !spelling_type(&spellings, "int", &integer))
		return -1;
	parameter_set_type(&number, integer);
	prototype_append(prototype,
			 FIELD(name, .type = array, .place = PLACE_RECORD, .text = TEXT_STRING));
	prototype_append(prototype, number);
	prototype_append(prototype,
			 FIELD(path, .type = array, .place = PLACE_LOCATED, .text = TEXT_STRING));
	prototype_append(prototype, FIELD(bytes, .type = array, .place = PLACE_RELATIVE));
	prototype->event = &format;
	function.prototype = prototype;
	spellings_free(&spellings);
	return 0;
}

static int forget(void **state)
{
	free((void *)function.prototype);
	payloads_free(&payloads);
	return 0;
}

/* As the guest writes them. The piece at `left_out` is lost. */
static void add_pieces(unsigned int cpu, const struct raw *record, size_t size, size_t left_out)
{
	for (size_t at = 0; at < size; at += sizeof(uint64_t) * EXO_PIECE_WORDS) {
		size_t bytes = MIN(size - at, sizeof(uint64_t) * EXO_PIECE_WORDS);
		struct exo_piece piece = { exo_tag(1, (bytes + 7) / 8, EXO_KIND_PIECE),
					   .offset = at };

		memcpy(piece.words, (const char *)record + at, bytes);
		if (at != left_out)
			payloads_add(&payloads, cpu, &piece);
	}
}

static bool give(struct call *call, unsigned int cpu, size_t size)
{
	*call = (struct call){ &function, .cpu = cpu, .words[EXO_EVENT_SIZE] = size };
	return payloads_give(&payloads, model_kernel(), call);
}

static void assert_shows(const struct call *call, const char *expression, const char *json)
{
	struct value value = must_evaluate(expression, call);
	AUTO_BUFFER text = { 0 };

	value_emit_json(&text, &value);
	assert_string_equal(buffer_text(&text), json);
}

static void fields_are_read_where_the_record_says(void **state)
{
	struct raw record = { .name = "12345678",
			      .number = -5,
			      .path = { format.size + 200, 6 },
			      .bytes = { 1, 4 },
			      .data = { 0, 127, 0, 0, 5 } };
	struct call call;

	memcpy(record.data + 200, "/tmp/", sizeof("/tmp/"));
	add_pieces(1, &record, sizeof(record), SIZE_MAX);
	add_pieces(0, &(struct raw){ 0 }, sizeof(record), SIZE_MAX);
	assert_true(give(&call, 1, sizeof(record)));
	assert_shows(&call, "args->name", "\"12345678\"");
	assert_shows(&call, "args.number * 2", "-10");
	assert_shows(&call, "path", "\"/tmp/\"");
	assert_shows(&call, "bytes", "[127,0,0,5]");
	assert_shows(&call, "bytes[3]", "5");
	assert_shows(&call, "bytes[4]", "{\"error\":\"past the end of the array\"}");
	assert_true(give(&call, 0, sizeof(record)));
	assert_shows(&call, "number", "0");
}

static void a_record_that_is_not_whole_is_refused(void **state)
{
	struct raw record = { 0 };
	struct call call;

	for (size_t lost = 0; lost < sizeof(record); lost += sizeof(uint64_t) * EXO_PIECE_WORDS) {
		add_pieces(0, &record, sizeof(record), lost);
		assert_false(give(&call, 0, sizeof(record)));
	}
	add_pieces(0, &record, format.size - 1, SIZE_MAX);
	assert_false(give(&call, 0, format.size - 1));
	add_pieces(0, &record, sizeof(record), SIZE_MAX);
	add_pieces(0, &record, format.size, SIZE_MAX);
	assert_true(give(&call, 0, format.size));
	assert_false(give(&call, 0, format.size));
}

static void no_location_leads_out_of_the_record(void **state)
{
	static const char *const expressions[] = { "name", "path", "bytes", "bytes[9]",
						   "path[300]" };
	struct raw record;
	struct value value;
	struct call call;

	for (int round = 0; round < 2000; round++) {
		size_t size = format.size + random_next() % (sizeof(record) - format.size);

		for (size_t i = 0; i < sizeof(record); i++)
			((uint8_t *)&record)[i] = random_next() >> (i % 2 ? 63 : 0);
		add_pieces(0, &record, size, SIZE_MAX);
		assert_true(give(&call, 0, size));
		for (size_t i = 0; i < function.prototype->count; i++) {
			value_of_parameter(&call, &function.prototype->parameters[i], &value);
			check_printing(&value);
			assert_true(value.kind == VALUE_ERROR || !value.bytes ||
				    (const char *)value.bytes + value.size <=
					    call.payload->bytes + size);
		}
		value = must_evaluate(RANDOM_ITEM(expressions), &call);
		check_printing(&value);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(fields_are_read_where_the_record_says),
		cmocka_unit_test(a_record_that_is_not_whole_is_refused),
		cmocka_unit_test(no_location_leads_out_of_the_record),
	};

	return cmocka_run_group_tests(tests, declare, forget);
}
