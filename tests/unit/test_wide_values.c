/* __int128, results in two registers and structs by reference, against the C compiler. */
#include <bpf/btf.h>

#include "tests/support/evaluate.h"
#include "vmm/linux/parts.h"
#include "vmm/output/render.h"

static struct btf *btf;
static int long_id, signed_id, unsigned_id, pair_id, large_id;
static struct function function = { .name = "wide" };
static struct call call;

static int add_longs(const char *name, const char *const *members, int count)
{
	int id = btf__add_struct(btf, name, count * 8);

	for (int i = 0; i < count; i++)
		btf__add_field(btf, members[i], long_id, i * 64, 0);
	return id;
}

static int add_types(void **state)
{
	static const char *const members[] = { "x", "y", "z" };

	btf = btf__new_empty();
	long_id = btf__add_int(btf, "long", 8, BTF_INT_SIGNED);
	signed_id = btf__add_int(btf, "__int128", 16, BTF_INT_SIGNED);
	unsigned_id = btf__add_int(btf, "__int128 unsigned", 16, 0);
	pair_id = add_longs("pair", members, 2);
	large_id = add_longs("large", members, 3);
	return 0;
}

static int free_types(void **state)
{
	free((void *)function.prototype);
	btf__free(btf);
	return 0;
}

/* Makes `call` a return from "result wide(first a, second b)". */
static void declare(const struct arch *arch, int result, int first, int second)
{
	struct machine machine = { .arch = arch };
	int id = btf__add_func_proto(btf, result);

	btf__add_func_param(btf, "a", first);
	btf__add_func_param(btf, "b", second);
	free((void *)function.prototype);
	function.prototype = prototype_build(&(struct kernel){ .space.machine = &machine },
					     (struct type){ btf, id }, 0);
	call = model_call("model_leaf");
	call.function = &function;
	call.returned = true;
}

static void assert_json(const struct value *value, const char *expected)
{
	AUTO_BUFFER out = { 0 };

	render_value(&out, STYLE_JSON, model_kernel(), value);
	buffer_putc(&out, '\n');
	assert_memory_equal(buffer_text(&out), expected, strlen(expected));
}

static void assert_shown(const char *text, const char *expected)
{
	struct value value = must_evaluate(text, &call);

	assert_json(&value, expected);
}

static void assert_wide(const char *text, unsigned __int128 expected)
{
	struct value value = must_evaluate(text, &call);
	unsigned __int128 found =
		value.kind == VALUE_SIGNED ? (__int128)(int64_t)value.bits : (__int128)value.bits;

	if (value.kind == VALUE_WIDE)
		memcpy(&found, value.bytes, sizeof(found));
	if (value.kind == VALUE_ERROR || found != expected)
		fail_msg("%s differs from C", text);
}

#define assert_as_in_c(expression) assert_wide(#expression, (expression))

static void test_arithmetic_is_that_of_c(void **state)
{
	declare(&arch_x86_64, long_id, signed_id, unsigned_id);
	for (int round = 0; round < 200; round++) {
		for (size_t i = 0; i < 4; i++)
			call.words[i] = random_word();

		__int128 a = (unsigned __int128)call.words[1] << 64 | call.words[0];
		unsigned __int128 b = (unsigned __int128)call.words[3] << 64 | call.words[2];

		assert_as_in_c(a);
		assert_as_in_c(a + b * 3 - 1);
		assert_as_in_c(~b ^ (a & -256) ^ (b | 5U));
		assert_as_in_c(a >> 70);
		assert_as_in_c(-b << 100 >> 3);
		assert_as_in_c(a / -7 + a % 1000);
		assert_as_in_c(b / 0xffffffffffffffff);
		assert_as_in_c((long)a);
		assert_as_in_c((unsigned char)(b >> 64));
		assert_as_in_c((a < 0) + 2 * (a >= -1) + 4 * (b > 0xffffffffffffffff));
		assert_as_in_c(!(b >> 64 << 64) + 2 * (a && b));
		assert_as_in_c(b >> 64 << 64 ? a : -1);
	}
}

static void test_a_wide_number_is_shown_whole(void **state)
{
	struct value value;

	declare(&arch_riscv64, unsigned_id, long_id, signed_id);
	call.words[1] = 0;
	call.words[2] = -2;
	call.ret = 5;
	call.ret_high = 1ULL << 63;
	value_of_parameter(&call, &function.prototype->parameters[1], &value);
	assert_json(&value, "\"-0x20000000000000000\"\n");
	assert_true(value_of_result(&call, &value));
	assert_json(&value, "\"0x80000000000000000000000000000005\"\n");
	assert_shown("ret & 7", "5\n");
}

static void test_the_guest_is_given_no_test_of_half_a_number(void **state)
{
	struct check checks[8];

	declare(&arch_x86_64, pair_id, signed_id, long_id);
	for (size_t i = 0; i < 3; i++) {
		const char *texts[] = { "a == 5", "(b + a) >> 64 == 1", "ret.y == 5" };
		struct expr_program *program = must_bind(texts[i], &call, true);

		assert_int_equal(expr_checks(program, i == 2, checks, ARRAY_SIZE(checks)), 0);
		expr_program_free(program);
	}
}

static void test_structs_in_memory(void **state)
{
	long *large = model_allocate(6 * sizeof(long));

	for (int i = 0; i < 6; i++)
		large[i] = i + 1;
	declare(&arch_riscv64, large_id, long_id, large_id);
	call.words[0] = (gva_t)model_in_kernel(large + 3);
	call.words[2] = (gva_t)model_in_kernel(large);
	assert_shown("b", "{\"x\":1,\"y\":2,\"z\":3}\n");
	assert_shown("ret.z * 10 + b.y", "62\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_arithmetic_is_that_of_c),
		cmocka_unit_test(test_a_wide_number_is_shown_whole),
		cmocka_unit_test(test_the_guest_is_given_no_test_of_half_a_number),
		cmocka_unit_test(test_structs_in_memory),
	};

	return cmocka_run_group_tests(tests, add_types, free_types);
}
