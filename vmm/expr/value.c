#include "vmm/expr/value.h"

#include <bpf/btf.h>
#include <string.h>

#define MAX_QUALIFIERS 16

struct walk {
	bool (*each)(void *context, const char *name, const struct value *part);
	void *context;
};

/* Shared by the calls of value_each_part() that callbacks nest, which makes one bound for all. */
static __thread unsigned int walk_depth;
static __thread unsigned int walk_parts;

static const struct btf_type *describe(struct type type)
{
	return type.btf ? btf__type_by_id(type.btf, type.id) : NULL;
}

static const char *name_at(struct type type, uint32_t offset)
{
	const char *name = btf__name_by_offset(type.btf, offset);

	return name ? name : "";
}

static const struct btf_type *resolve(struct type *type)
{
	if (type->btf)
		*type = type_resolve(*type);
	return describe(*type);
}

void value_set_error(struct value *out, const char *why)
{
	*out = (struct value){
		.kind = VALUE_ERROR, .bits = FAILURE_FINAL, .bytes = why, .size = strlen(why)
	};
}

uint64_t value_read_bits(const void *bytes, unsigned int bit_offset, unsigned int width,
			 bool is_signed)
{
	unsigned __int128 raw = 0;

	memcpy(&raw, bytes, (bit_offset + width + 7) / 8);
	return value_extend((uint64_t)(raw >> bit_offset), width, is_signed);
}

static bool is_byte_named(struct type type, const char *name)
{
	const struct btf_type *info = resolve(&type);

	return info && btf_is_int(info) && info->size == 1 &&
	       !strcmp(name_at(type, info->name_off), name);
}

/* The kernel spells the names of files `const unsigned char`, and plain bytes `u8`. */
bool value_is_character(struct type type)
{
	bool constant = false;

	if (is_byte_named(type, "char"))
		return true;
	for (int i = 0; i < MAX_QUALIFIERS; i++) {
		const struct btf_type *info = describe(type);

		if (!info || !btf_is_mod(info))
			return constant && info && btf_is_int(info) &&
			       is_byte_named(type, "unsigned char");
		constant |= btf_is_const(info);
		type.id = info->type;
	}
	return false;
}

static bool is_text_array(struct type element, const char *name)
{
	return is_byte_named(element, "char") ||
	       (name && strstr(name, "name") && is_byte_named(element, "unsigned char"));
}

static struct value_shape scalar_shape(enum value_kind kind, uint32_t size, bool is_signed)
{
	bool fits = size == 1 || size == 2 || size == 4 || size == 8 ||
		    (size == VALUE_WIDE_SIZE && (kind == VALUE_SIGNED || kind == VALUE_UNSIGNED));

	return (struct value_shape){ fits ? kind : VALUE_ERROR, size, is_signed };
}

struct value_shape value_shape_of(struct type type, const char *name)
{
	const struct btf_type *info = resolve(&type);

	switch (info ? btf_kind(info) : BTF_KIND_UNKN) {
	case BTF_KIND_INT:
		if (btf_int_encoding(info) & BTF_INT_BOOL)
			return scalar_shape(VALUE_BOOL, info->size, false);
		if (btf_int_encoding(info) & BTF_INT_SIGNED)
			return scalar_shape(VALUE_SIGNED, info->size, true);
		return scalar_shape(VALUE_UNSIGNED, info->size, false);
	case BTF_KIND_ENUM:
	case BTF_KIND_ENUM64:
		return scalar_shape(VALUE_ENUM, info->size, btf_kflag(info));
	case BTF_KIND_PTR:
		return scalar_shape(VALUE_POINTER, sizeof(gva_t), false);
	case BTF_KIND_ARRAY:
		if (is_text_array((struct type){ type.btf, btf_array(info)->type }, name))
			return (struct value_shape){ VALUE_STRING, type_size(type), false };
		return (struct value_shape){ VALUE_OBJECT, type_size(type), false };
	case BTF_KIND_STRUCT:
	case BTF_KIND_UNION:
		return (struct value_shape){ VALUE_OBJECT, info->size, false };
	case BTF_KIND_FLOAT:
		return (struct value_shape){ VALUE_ERROR, info->size, false };
	default:
		return (struct value_shape){ VALUE_ERROR, 0, false };
	}
}

static void set_scalar(struct value *out, enum value_kind kind, struct type type, uint32_t size,
		       uint64_t bits)
{
	*out = (struct value){
		.kind = kind, .size = size, .bits = kind == VALUE_BOOL ? !!bits : bits, .type = type
	};
}

void value_of_wide(const void *bytes, bool is_signed, struct type type, struct value *out)
{
	uint64_t halves[2];

	memcpy(halves, bytes, sizeof(halves));

	bool negative = is_signed && (int64_t)halves[1] < 0;

	if (negative ? halves[1] == UINT64_MAX && (int64_t)halves[0] < 0 : !halves[1])
		set_scalar(out, negative ? VALUE_SIGNED : VALUE_UNSIGNED, type, VALUE_WIDE_SIZE,
			   halves[0]);
	else
		*out = (struct value){ VALUE_WIDE, false, VALUE_WIDE_SIZE, negative, bytes, type };
}

void value_print_wide(struct buffer *out, const struct value *value)
{
	unsigned __int128 magnitude;

	memcpy(&magnitude, value->bytes, sizeof(magnitude));
	if (value->bits)
		magnitude = -magnitude;

	unsigned long long high = magnitude >> 64, low = magnitude;

	buffer_puts(out, value->bits ? "-0x" : "0x");
	if (high)
		buffer_printf(out, "%llx%016llx", high, low);
	else
		buffer_printf(out, "%llx", low);
}

/* `count` is how many words can be read from `words` on. */
static void read_parameter(const struct parameter *parameter, const uint64_t *words, size_t count,
			   struct value *out)
{
	static const enum value_kind kinds[] = {
		[SCALAR_SIGNED] = VALUE_SIGNED,	  [SCALAR_UNSIGNED] = VALUE_UNSIGNED,
		[SCALAR_BOOL] = VALUE_BOOL,	  [SCALAR_ENUM] = VALUE_ENUM,
		[SCALAR_POINTER] = VALUE_POINTER,
	};
	uint32_t size = parameter->size;

	if (!count || size > count * sizeof(*words))
		value_set_error(out, "not passed in the registers that are recorded");
	else if (parameter->kind != SCALAR_NONE && size && size <= sizeof(*words))
		set_scalar(out, kinds[parameter->kind], parameter->type, size,
			   value_extend(*words, size * 8, parameter->is_signed));
	else if (parameter->kind != SCALAR_NONE && size == VALUE_WIDE_SIZE)
		value_of_wide(words, parameter->is_signed, parameter->type, out);
	else if (value_shape_of(parameter->type, NULL).kind == VALUE_OBJECT)
		*out = (struct value){
			.kind = VALUE_OBJECT, .size = size, .bytes = words, .type = parameter->type
		};
	else
		value_set_error(out, "unsupported type");
}

static void read_copy(const struct call *call, const struct parameter *parameter, bool copied,
		      struct value *out)
{
	if (copied && parameter->copy)
		read_parameter(parameter, call->words + parameter->copy,
			       PROTOTYPE_MAX_WORDS - parameter->copy, out);
	else
		value_set_error(out, "passed by reference: name it in --show");
}

const char *value_field_bytes(const struct call *call, const struct parameter *field, size_t *size)
{
	const struct payload *record = call->payload;
	size_t start = field->offset;
	uint16_t location[2];

	*size = field->size;
	if (!record || start + *size > record->size)
		return NULL;
	if (field->place != PLACE_RECORD) {
		memcpy(location, record->bytes + start, sizeof(location));
		start = location[0] +
			(field->place == PLACE_RELATIVE ? start + sizeof(location) : 0);
		*size = location[1];
	}
	return start + *size <= record->size ? record->bytes + start : NULL;
}

static void read_field(const struct call *call, const struct parameter *field, struct value *out)
{
	uint64_t word = 0;
	size_t size;
	const char *bytes = value_field_bytes(call, field, &size);

	if (!bytes) {
		value_set_error(out, VALUE_CAUSE_OUTSIDE);
	} else if (field->text) {
		size = strnlen(bytes, size);
		*out = (struct value){ VALUE_STRING, size > VALUE_MAX_STRING,
				       MIN(size, VALUE_MAX_STRING), .bytes = bytes };
	} else if (field->kind == SCALAR_NONE) {
		*out = (struct value){ VALUE_OBJECT, .size = size, .bytes = bytes,
				       .type = field->type };
	} else if (size == VALUE_WIDE_SIZE) {
		value_of_wide(bytes, field->is_signed, field->type, out);
	} else {
		memcpy(&word, bytes, MIN(size, sizeof(word)));
		read_parameter(field, &word, 1, out);
	}
}

/* Its bytes follow, up to a multiple of 8. */
struct packed_text {
	uint8_t word;
	uint8_t kind;
	uint8_t failure;
	bool truncated;
	uint32_t size;
};

void value_pack_text(struct buffer *payload, const struct parameter *parameter,
		     const struct value *text)
{
	static const char zeros[sizeof(uint64_t)];
	const struct packed_text head = { parameter->word, text->kind, text->bits, text->truncated,
					  text->size };

	if (!payload->size)
		buffer_append(payload, zeros, sizeof(struct payload));
	buffer_append(payload, &head, sizeof(head));
	buffer_append(payload, text->bytes, text->size);
	buffer_append(payload, zeros, -payload->size % sizeof(zeros));
	if (!payload->failed)
		((struct payload *)payload->data)->size = payload->size - sizeof(struct payload);
}

static bool unpack_text(const struct payload *payload, const struct parameter *parameter,
			struct value *out)
{
	struct packed_text head;

	for (size_t at = 0; payload && at < payload->size; at += align_up(head.size, 8)) {
		memcpy(&head, payload->bytes + at, sizeof(head));
		at += sizeof(head);
		if (head.word == parameter->word) {
			*out = (struct value){ head.kind, head.truncated, head.size, head.failure,
					       .bytes = payload->bytes + at };
			return true;
		}
	}
	return false;
}

void value_of_parameter(const struct call *call, const struct parameter *parameter,
			struct value *out)
{
	if (parameter->place != PLACE_WORDS)
		read_field(call, parameter, out);
	else if (parameter->text && unpack_text(call->payload, parameter, out))
		return;
	else if (parameter->by_reference)
		read_copy(call, parameter, call->copied & CALL_COPIED_ARGUMENTS, out);
	else if (!parameter->words || parameter->word >= PROTOTYPE_MAX_WORDS)
		read_parameter(parameter, call->words, 0, out);
	else
		read_parameter(parameter, call->words + parameter->word,
			       PROTOTYPE_MAX_WORDS - parameter->word, out);
}

bool value_of_result(const struct call *call, struct value *out)
{
	const struct prototype *prototype = call->function->prototype;
	const struct parameter *result = &prototype->result;
	const void *registers = (const char *)call + offsetof(struct call, ret);

	_Static_assert(offsetof(struct call, ret_high) == offsetof(struct call, ret) + 8, "");
	if (!result->size)
		return false;
	if (result->by_reference)
		read_copy(call, result, call->copied & CALL_COPIED_RESULT, out);
	else
		read_parameter(result, registers, result->words ? 2 : 0, out);
	return true;
}

const char *value_enumerator(const struct value *value)
{
	struct type type = value->type;
	const struct btf_type *info = value->kind == VALUE_ENUM ? resolve(&type) : NULL;

	if (!info || !btf_is_any_enum(info))
		return NULL;

	/*
	 * Older BTF does not mark signed enums, so only the bits of the type's width can be told.
	 */
	unsigned int width = 8 * MAX(1, MIN(info->size, 8));

	for (int i = 0; i < btf_vlen(info); i++) {
		bool wide = btf_is_enum64(info);
		uint64_t bits = wide ? btf_enum64_value(btf_enum64(info) + i) :
				       value_extend(btf_enum(info)[i].val, 32, btf_kflag(info));

		if (value_extend(bits ^ value->bits, width, false))
			continue;

		const char *name = name_at(type, wide ? btf_enum64(info)[i].name_off :
							btf_enum(info)[i].name_off);

		return *name ? name : NULL;
	}
	return NULL;
}

bool value_is_array(const struct value *object)
{
	struct type type = object->type;
	const struct btf_type *info = object->kind == VALUE_OBJECT ? resolve(&type) : NULL;

	return info && btf_is_array(info);
}

/* `bit_size` is 0 unless the part is a bitfield. */
static void read_part(const struct value *object, struct type type, const char *name,
		      uint64_t bit_offset, uint32_t bit_size, struct value *out)
{
	struct value_shape shape = value_shape_of(type, name);
	bool scalar = shape.kind != VALUE_STRING && shape.kind != VALUE_OBJECT;
	uint64_t width = scalar && bit_size ? bit_size : shape.size * 8ULL;

	if (shape.kind == VALUE_ERROR || (scalar && bit_size > 64)) {
		value_set_error(out, "unsupported type");
		return;
	}
	if (bit_offset + width > object->size * 8ULL) {
		value_set_error(out, "lies outside its struct");
		return;
	}

	const char *bytes = (const char *)object->bytes + bit_offset / 8;

	if (scalar && width > 64) {
		value_of_wide(bytes, shape.is_signed, type, out);
		return;
	}
	if (scalar) {
		set_scalar(out, shape.kind, type, shape.size,
			   value_read_bits(bytes, bit_offset % 8, width, shape.is_signed));
		return;
	}
	*out = (struct value){
		.kind = shape.kind, .size = shape.size, .bytes = bytes, .type = type
	};
	if (shape.kind == VALUE_STRING) {
		out->size = strnlen(bytes, shape.size);
		out->truncated = out->size > VALUE_MAX_STRING;
		out->size = MIN(out->size, VALUE_MAX_STRING);
	}
}

/* Takes one part from the walk's allowance. The first that is refused becomes the last part. */
static bool walk_may_continue(const struct walk *walk, const char *name)
{
	struct value rest;

	if (walk_parts > VALUE_MAX_PARTS)
		return false;
	if (walk_parts++ < VALUE_MAX_PARTS && walk_depth <= VALUE_MAX_DEPTH)
		return true;
	walk_parts = VALUE_MAX_PARTS + 1;
	value_set_error(&rest, "too many or too deeply nested members");
	walk->each(walk->context, name, &rest);
	return false;
}

static bool walk_object(const struct walk *walk, const struct value *object);

static bool walk_members(const struct walk *walk, const struct value *object, struct type type,
			 const struct btf_type *info)
{
	for (int i = 0; i < btf_vlen(info); i++) {
		const struct btf_member *member = btf_members(info) + i;
		const char *name = name_at(type, member->name_off);
		struct value part;

		if (!walk_may_continue(walk, "..."))
			return false;
		read_part(object, (struct type){ type.btf, member->type }, name,
			  btf_member_bit_offset(info, i), btf_member_bitfield_size(info, i), &part);
		if (*name && !walk->each(walk->context, name, &part))
			return false;
		if (!*name && part.kind == VALUE_OBJECT && !value_is_array(&part) &&
		    !walk_object(walk, &part))
			return false;
	}
	return true;
}

/* The value's size counts, and not the type's: an event's arrays differ from record to record. */
static bool walk_elements(const struct walk *walk, const struct value *object, struct type element)
{
	uint64_t size = value_shape_of(element, NULL).size;

	for (uint64_t i = 0; size && (i + 1) * size <= object->size; i++) {
		struct value part;

		if (!walk_may_continue(walk, NULL))
			return false;
		read_part(object, element, NULL, i * size * 8, 0, &part);
		if (!walk->each(walk->context, NULL, &part))
			return false;
	}
	return true;
}

static bool walk_object(const struct walk *walk, const struct value *object)
{
	struct type type = object->type;
	const struct btf_type *info = resolve(&type);
	bool finished = true;

	if (!walk_depth++)
		walk_parts = 0;
	if (info && btf_is_composite(info))
		finished = walk_members(walk, object, type, info);
	else if (info && btf_is_array(info))
		finished = walk_elements(walk, object,
					 (struct type){ type.btf, btf_array(info)->type });
	walk_depth--;
	return finished;
}

void value_each_part(const struct value *object,
		     bool (*each)(void *context, const char *name, const struct value *part),
		     void *context)
{
	if (object->kind == VALUE_OBJECT)
		walk_object(&(struct walk){ each, context }, object);
}
