/*
 * Typed printing with hostile types and contents. The input is a list of changes to the model
 * kernel's BTF, three bytes each, and also the contents of the objects.
 */
#include <bpf/btf.h>

#include "tests/support/model.h"
#include "tests/support/printing.h"
#include "vmm/base/numbers.h"
#include "vmm/linux/btf.h"

#define MAX_CHANGES 16
#define TYPES_PER_INPUT 4

static void print_as(struct type type, const uint8_t *data, size_t size)
{
	struct value_shape shape = value_shape_of(type, NULL);
	struct value value = { .kind = shape.kind, .size = MIN(shape.size, size), .type = type };

	if (shape.kind == VALUE_ERROR)
		return;
	if (shape.kind == VALUE_OBJECT || shape.kind == VALUE_STRING)
		value.bytes = data + size - value.size;
	else
		value.bits = number_at(data, size);
	check_printing(&value);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	size_t btf_size;
	const void *original = model_btf(&btf_size);
	AUTO_FREE uint8_t *raw = memcpy(allocate(1, btf_size), original, btf_size);
	size_t changes = size ? data[0] % MAX_CHANGES : 0;

	for (size_t at = 1 + TYPES_PER_INPUT; changes && at + 3 <= size; changes--, at += 3)
		raw[number_at(data + at, 2) % btf_size] = data[at + 2];

	struct types *types = types_parse(raw, btf_size, NULL);

	for (size_t i = 1; types && i <= TYPES_PER_INPUT && i < size; i++)
		print_as((struct type){ types->btf, data[i] % btf__type_cnt(types->btf) }, data,
			 size);
	types_free(types);
	return 0;
}
