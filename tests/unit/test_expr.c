/* Expressions against the C compiler, which evaluates the same text on the same memory. */
#include <errno.h>

#include "tests/support/evaluate.h"
#include "vmm/base/error.h"
#include "vmm/output/render.h"

static struct call call;
static struct sample *s;
static struct small *small;
static const struct pair pair = { -3, 70000 };

static int set_up(void **state)
{
	s = model_allocate(2 * sizeof(*s));
	s[0] = (struct sample){ .tiny = -5,
				.byte = 200,
				.half = -300,
				.word = -70000,
				.unsigned_word = 4000000000,
				.wide = -5000000000,
				.truth = true,
				.three = 5,
				.seven = -33,
				.thirty = 1 << 29,
				.forty = 1UL << 39,
				.colour = BLUE,
				.slope = DOWN,
				.whole = 0x12345678,
				.pairs = { { 1, 2 }, { 3, 4 }, { 5, 6 } },
				.grid[1] = { 7, 8, 9 },
				.label = { 'f', 'u', 'l', 'l', 'n', 'a', 'm', 'e' },
				.text = model_string("some text"),
				.next = s + 1,
				.opaque = s + 1 };
	s[1] = (struct sample){ .word = 11, .label = "two" };
	small = model_allocate(sizeof(*small));
	*small = (struct small){ { -1, 2 }, 1, -8, GREEN, VAST, "a\"b", { 1, 255 }, { 1 }, s, 0.5 };
	call = model_call("model_inspect");
	call.words[0] = (uintptr_t)s;
	call.words[1] = (uintptr_t)model_in_kernel(small);
	memcpy(&call.words[2], &pair, sizeof(pair));
	call.words[3] = 0xdead00000009;
	call.returned = true;
	call.ret = -ENOENT;
	call.duration = 1500000;
	return 0;
}

static void assert_number(const char *text, uint64_t expected)
{
	struct value value = must_evaluate(text, &call);

	if (value.bytes || value.bits != expected)
		fail_msg("%s is %#lx and not %#lx", text, value.bits, expected);
}

#define assert_as_in_c(expression) assert_number(#expression, (uint64_t)(expression))

static void assert_rendered(enum style style, const char *text, const char *expected)
{
	struct value value = must_evaluate(text, &call);
	AUTO_BUFFER out = { 0 };

	render_value(&out, style, model_kernel(), &value);
	assert_string_equal(buffer_text(&out), expected);
}

static void assert_text(const char *text, const char *expected)
{
	assert_rendered(STYLE_TEXT, text, expected);
}

static void assert_refused(const char *text, enum error_kind kind, const char *complaint)
{
	assert_null(try_to_bind(text, &call, false));
	if (!strstr(error_text(), complaint))
		fail_msg("expected \"%s\" in: %s", complaint, error_text());
	assert_int_equal(error_kind(), kind);
}

static void test_members_and_elements(void **state)
{
	assert_as_in_c(s->tiny);
	assert_as_in_c(s->seven);
	assert_as_in_c(s->forty);
	assert_as_in_c(s->top + s->bottom);
	assert_as_in_c(s->pairs[s->three - 3].high);
	assert_as_in_c(s->grid[1][2]);
	assert_as_in_c(**(s->grid + 1));
	assert_as_in_c((*s).next->word);
	assert_as_in_c(s[1].label[1] == 'w');
	assert_as_in_c(s->text[5]);
	assert_as_in_c(small->level);
	assert_as_in_c(pair.low * pair.high);
}

static void test_pointers_casts_and_sizes(void **state)
{
	assert_as_in_c(&s->pairs[2].high);
	assert_as_in_c(s->next - s);
	assert_as_in_c(2 + s);
	assert_as_in_c(((struct sample *)s->opaque)->word);
	assert_as_in_c(*(const unsigned short *)((char *)&s->whole + 2));
	assert_as_in_c((u8)-s->word);
	assert_as_in_c((count_t)-1);
	assert_as_in_c((long unsigned int)s->tiny);
	assert_as_in_c(s->next->next == NULL);
	assert_as_in_c(sizeof(struct sample));
	assert_as_in_c(sizeof s->grid[0]);
	assert_as_in_c(sizeof(umode_t));
}

static void test_enums(void **state)
{
	assert_as_in_c(s->colour == BLUE);
	assert_as_in_c(s->slope < LEVEL);
	assert_as_in_c(small->vast + VAST);
	assert_text("s->slope", "DOWN");
	assert_text("(enum colour)5", "GREEN");
	assert_text("(enum colour)4", "4");
}

static void test_built_ins(void **state)
{
	assert_number("pid", 9);
	assert_number("arg3", 9);
	assert_number("$pid", MODEL_PID);
	assert_number("tid == current->pid", true);
	assert_number("ret == -ENOENT && err == ENOENT", true);
	assert_number("duration == 1.5ms && 1s == 1000000us", true);
	assert_number("jiffies", MODEL_JIFFIES);
	assert_number("*(long *)&jiffies", MODEL_JIFFIES);
	assert_text("fn", "\"model_inspect\"");
	assert_text("caller", "\"model_outer\"");
	assert_text("&model_leaf", "&model_leaf");
}

static void test_the_caller_may_end_with_the_call(void **state)
{
	gva_t caller = call.caller;

	call.caller = model_function("model_outer")->address + MODEL_FUNCTION_SIZE;
	assert_text("caller", "\"model_outer\"");
	call.caller = caller;
}

static void test_strings(void **state)
{
	assert_text("s->text", "\"some text\"");
	assert_text("s->label", "\"fullname\"");
	assert_text("str(s->text + 5, 2)", "\"te\"");
	assert_text("s->truth ? comm : \"none\"", "\"worker\"");
	assert_number("comm == current->comm", true);
	assert_number("s->text == \"some\\x20text\" && s->text != 'some'", true);
	assert_number("s->text ~ \"s*[a-e]x?\" && comm !~ \"*x\"", true);
	assert_number("s->next->text == NULL", true);
}

static void test_a_long_string_is_marked(void **state)
{
	char *text = memset(model_allocate(VALUE_MAX_STRING + 2), 'a', VALUE_MAX_STRING + 1);

	s->opaque = text;
	assert_true(must_evaluate("str(s->opaque)", &call).truncated);
	assert_false(must_evaluate("str(s->opaque + 1)", &call).truncated);
	assert_int_equal(must_evaluate("str(s->opaque)", &call).size, VALUE_MAX_STRING);
	assert_number("str(s->opaque) ~ \"aa*\"", true);
	assert_number("str(s->opaque) ~ \"ab*c\"", false);
	assert_text("str(s->opaque) ~ \"*b\"", "<error: string too long to compare>");
}

static void test_whole_structs(void **state)
{
	assert_text("pair", "{low=-3, high=70000}");
	assert_text("s->grid", "[[0, 0, 0], [7, 8, 9]]");
	small->pointer = NULL;
	assert_rendered(
		STYLE_JSON, "*small",
		"{\"pair\":{\"low\":-1,\"high\":2},\"flag\":1,\"level\":-8,"
		"\"colour\":\"GREEN\",\"vast\":\"VAST\",\"name\":\"a\\\"b\",\"bytes\":[1,255],"
		"\"number\":1,\"set\":true,\"pointer\":\"0x0\","
		"\"ratio\":{\"error\":\"unsupported type\"}}");
}

static void test_what_cannot_be_read_is_marked(void **state)
{
	s->opaque = memset(model_end() - 2, 'x', 2);
	assert_text("str(s->opaque)", "<error: unreadable memory: 0x201ffffe>");
	assert_text("*(int *)s->opaque", "<error: unreadable memory: 0x201ffffe>");
	assert_text("str(s->opaque, 2)", "\"xx\"");
	assert_text("s->next->text", "<error: NULL pointer>");
	assert_text("s->next->next->word", "<error: NULL pointer: 0x8>");
	assert_text("*s->next->next", "<error: NULL pointer>");
	assert_text("1 / (pid - 9)", "<error: division by zero>");
	assert_text("1 << 32", "<error: shift count out of range>");
	assert_number("s->next->next && s->next->next->word", false);
	assert_number("s->next->next->word || pid == 9", true);
	assert_text("s->next->next->word || pid == 8", "<error: NULL pointer: 0x8>");
	assert_number("(-9223372036854775807 - 1) / -1", 1ULL << 63);
}

/* Its pointers are kernel addresses. A NULL parent makes it its own. */
static struct dentry *make_dentry(const char *name, struct dentry *parent)
{
	struct dentry *dentry = model_allocate(sizeof(*dentry));

	dentry->d_name.name = model_in_kernel(model_string(name));
	dentry->d_parent = model_in_kernel(parent ? parent : dentry);
	return dentry;
}

static struct mount *make_mount(struct dentry *root, struct mount *parent, struct dentry *point)
{
	struct mount *mount = model_allocate(sizeof(*mount));

	mount->mnt.mnt_root = model_in_kernel(root);
	mount->mnt_parent = model_in_kernel(parent ? parent : mount);
	mount->mnt_mountpoint = model_in_kernel(point);
	return mount;
}

static void assert_path(struct mount *mount, struct dentry *dentry, const char *expected)
{
	struct file *file = model_allocate(sizeof(*file));

	file->f_path = (struct path){ model_in_kernel(&mount->mnt), model_in_kernel(dentry) };
	s->opaque = file;
	assert_text("path((struct file *)s->opaque)", expected);
	assert_text("path(((struct file *)s->opaque)->f_path)", expected);
}

static void test_paths(void **state)
{
	struct dentry *root = make_dentry("/", NULL), *disk = make_dentry("/", NULL);
	struct dentry *home = make_dentry("home", disk), *notes = make_dentry("notes", home);
	struct mount *top = make_mount(root, NULL, root);
	struct mount *mounted = make_mount(disk, top, make_dentry("mnt", root));

	assert_path(top, root, "\"/\"");
	assert_path(mounted, disk, "\"/mnt\"");
	assert_path(make_mount(home, top, make_dentry("bound", root)), notes, "\"/bound/notes\"");
	assert_path(mounted, notes, "\"/mnt/home/notes\"");
	assert_text("path(((struct file *)s->opaque)->f_path.dentry)", "\"/home/notes\"");
	home->d_parent = model_in_kernel(notes);
	assert_path(mounted, notes, "<error: path too long>");
	home->d_parent = NULL;
	assert_path(mounted, notes, "<error: NULL pointer>");
}

static void test_a_file_of_an_unknown_kind_has_no_path(void **state)
{
	struct dentry *special = make_dentry("", NULL), *root = make_dentry("/", NULL);
	struct dentry_operations *operations = model_allocate(sizeof(*operations));

	operations->d_dname = (void *)model_function("model_leaf")->address;
	special->d_op = model_in_kernel(operations);
	assert_path(make_mount(root, NULL, root), special, "<error: unknown kind of file>");
}

static void test_syntax_errors_name_their_column(void **state)
{
	assert_refused("", ERROR_USAGE, "column 1: expected a value");
	assert_refused("pid = 3", ERROR_USAGE, "'pid = 3', column 5: nothing can be assigned");
	assert_refused("(pid + 1", ERROR_USAGE, "column 9: expected ')'");
	assert_refused("\"\xc3\xa9\" == @", ERROR_USAGE, "column 8: unexpected character '@'");
	assert_refused("comm == \"a", ERROR_USAGE, "column 9: this string has no closing");
	assert_refused("duration > 5sec", ERROR_USAGE, "column 13: a number cannot end in 'sec'");
	assert_refused("18446744073709551616", ERROR_USAGE, "does not fit 64 bits");
}

static void test_type_errors(void **state)
{
	assert_refused("comm == 3", ERROR_USAGE, "column 6: expected a string, not 'int'");
	assert_refused("pid->word", ERROR_USAGE, "column 4: 'int' is not a pointer");
	assert_refused("*s->opaque", ERROR_USAGE, "cannot read through 'void *'");
	assert_refused("pair + 1", ERROR_USAGE, "name one of its members");
	assert_refused("&s->three", ERROR_USAGE, "a bitfield has no address");
	assert_refused("path(s)", ERROR_USAGE, "not 'struct sample'");
	assert_refused("*(struct huge *)s", ERROR_USAGE, "at most 16384 can be shown");
}

static void test_unknown_names_offer_the_nearest(void **state)
{
	assert_refused("1 + smal", ERROR_NOT_FOUND, "column 5: no name 'smal' (nearest: small");
	assert_refused("s->botom", ERROR_NOT_FOUND,
		       "column 4: 'struct sample' has no member 'botom' (nearest: bottom");
	assert_refused("err == ENOENTT", ERROR_NOT_FOUND, "nearest: ENOENT");
	assert_refused("GREEM", ERROR_NOT_FOUND, "nearest: GREEN");
	assert_refused("(struct sampel *)0", ERROR_NOT_FOUND, "nearest: sample");
	assert_refused("(sample *)0", ERROR_NOT_FOUND, "write 'struct sample'");
	assert_refused("arg4", ERROR_NOT_FOUND, "has the arguments s, small, pair, pid");
	assert_refused("comm == cat", ERROR_NOT_FOUND, "a string needs quotes");
	assert_refused("untyped_variable", ERROR_NOT_FOUND, "write *(TYPE *)&untyped_variable");
}

static void test_no_global_stands_in_for_a_missing_argument(void **state)
{
	assert_refused("model_leaf > 9", ERROR_NOT_FOUND, "no argument 'model_leaf'");
	assert_refused("pid == model_leaf", ERROR_NOT_FOUND, "put & before it");
	assert_refused("grey", ERROR_NOT_FOUND, "no argument 'grey'");
	assert_refused("pid == grey", ERROR_NOT_FOUND, "no argument 'grey'");
	assert_as_in_c(s->colour != grey);
	assert_number("s->opaque != model_leaf", true);
	assert_int_equal(must_evaluate("grey", NULL).bits, grey);
}

static const char *repeat(struct buffer *out, const char *before, const char *after, size_t times)
{
	out->size = 0;
	for (size_t i = 0; i < 2 * times + 1; i++)
		buffer_puts(out, i < times ? before : i == times ? "pid" : after);
	return buffer_text(out);
}

static void test_limits(void **state)
{
	AUTO_BUFFER text = { 0 };

	assert_number(repeat(&text, "(", ")", EXPR_MAX_DEPTH), 9);
	assert_refused(repeat(&text, "(", ")", EXPR_MAX_DEPTH + 1), ERROR_USAGE, "64 levels deep");
	assert_refused(repeat(&text, "~", "", 1000), ERROR_USAGE, "64 levels deep");
	assert_number(repeat(&text, "", "+1", 1022), 1031);
	assert_refused(repeat(&text, "", "+1", 1023), ERROR_USAGE, "2048 bytes long at most");
}

static void assert_traits(const char *text, unsigned int traits)
{
	struct expr_program *program = must_bind(text, &call, false);

	assert_int_equal(expr_traits(program), traits);
	expr_program_free(program);
}

static void test_traits(void **state)
{
	assert_traits("cpu + 1", EXPR_IS_NUMBER);
	assert_traits("fn", 0);
	assert_traits("pair.low + cpu", EXPR_USES_CALL | EXPR_IS_NUMBER);
	assert_traits("&s->word", EXPR_USES_CALL | EXPR_IS_NUMBER);
	assert_traits("comm", EXPR_USES_CALL);
	assert_traits("caller", EXPR_USES_CALL);
	assert_traits("s->text", EXPR_USES_CALL | EXPR_USES_MEMORY);
	assert_traits("err", EXPR_USES_CALL | EXPR_USES_OUTCOME | EXPR_IS_NUMBER);
	assert_traits("stack", EXPR_USES_CALL | EXPR_IS_STACK);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_members_and_elements),
		cmocka_unit_test(test_pointers_casts_and_sizes),
		cmocka_unit_test(test_enums),
		cmocka_unit_test(test_built_ins),
		cmocka_unit_test(test_the_caller_may_end_with_the_call),
		cmocka_unit_test(test_strings),
		cmocka_unit_test(test_a_long_string_is_marked),
		cmocka_unit_test(test_whole_structs),
		cmocka_unit_test(test_what_cannot_be_read_is_marked),
		cmocka_unit_test(test_paths),
		cmocka_unit_test(test_a_file_of_an_unknown_kind_has_no_path),
		cmocka_unit_test(test_syntax_errors_name_their_column),
		cmocka_unit_test(test_type_errors),
		cmocka_unit_test(test_unknown_names_offer_the_nearest),
		cmocka_unit_test(test_no_global_stands_in_for_a_missing_argument),
		cmocka_unit_test(test_limits),
		cmocka_unit_test(test_traits),
	};

	return cmocka_run_group_tests(tests, set_up, NULL);
}
