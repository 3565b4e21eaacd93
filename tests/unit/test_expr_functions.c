/* The functions of expressions, `uid`, `cgroup` and per-CPU variables. */
#include <arpa/inet.h>

#include "tests/support/evaluate.h"
#include "vmm/base/error.h"
#include "vmm/output/render.h"

enum word {
	PASSED,
	SOCKET,
	EITHER,
	VECTOR_WORD,
	UID
};

static struct call call;

static int call_network(void **state)
{
	call = model_call("model_network");
	return 0;
}

static int call_leaf(void **state)
{
	call = model_call("model_leaf");
	return 0;
}

static void expect_in(const struct call *context, const char *text, const char *expected)
{
	struct value value = must_evaluate(text, context);
	AUTO_BUFFER out = { 0 };

	render_value(&out, STYLE_TEXT, NULL, &value);
	if (strcmp(buffer_text(&out), expected) != 0)
		fail_msg("%s is %s and not %s", text, buffer_text(&out), expected);
}

static void expect(const char *text, const char *expected)
{
	expect_in(&call, text, expected);
}

static void expect_refusal_in(const struct call *context, const char *text, const char *complaint)
{
	if (try_to_bind(text, context, false))
		fail_msg("%s was accepted", text);
	if (!strstr(error_text(), complaint))
		fail_msg("expected \"%s\" in: %s", complaint, error_text());
}

static void expect_refusal(const char *text, const char *complaint)
{
	expect_refusal_in(&call, text, complaint);
}

static void *put(enum word word, const void *bytes, size_t size)
{
	void *copy = memcpy(model_allocate(size), bytes, size);

	call.words[word] = (uintptr_t)copy;
	return copy;
}

static void test_addresses(void **state)
{
	struct in6_addr six;

	inet_pton(AF_INET6, "2001:db8::7", &six);
	put(EITHER, &six, sizeof(six));
	call.words[PASSED] = inet_addr("127.0.0.5");
	call.words[UID] = inet_addr("10.1.2.250");
	expect("ntop(passed)", "\"127.0.0.5\"");
	expect("ntop(AF_INET, passed.s_addr)", "\"127.0.0.5\"");
	expect("ntop(uid)", "\"10.1.2.250\"");
	expect("ntop((long)uid)", "\"10.1.2.250\"");
	expect("ntop(either->in6)", "\"2001:db8::7\"");
	expect("ntop(&either->in6)", "\"2001:db8::7\"");
	expect("ntop(either->in6.bytes)", "\"2001:db8::7\"");
	expect("ntop(uid ? 10 : 2, *either)", "\"2001:db8::7\"");
	expect("ntop(AF_INET, either)", "\"32.1.13.184\"");
	expect("ntop(&either->in.s_addr) ~ \"32.*\"", "1");
	expect("ntop(uid ? 10 : 2, either->in)", "<error: too small for an IPv6 address>");
	expect("ntop(0xffff000012345678)", "<error: too large for an IPv4 address>");
	expect_refusal("ntop(either)", "does not say which kind");
	expect_refusal("ntop(AF_INET6, uid)", "too small");
	expect_refusal("ntop(3, uid)", "AF_INET or AF_INET6");
	expect_refusal("ntop(comm)", "is no IP address");
	expect_refusal("ntop()", "write ntop(address) or");
}

static void test_socket_addresses(void **state)
{
	struct sockaddr_in four = { .sin_family = AF_INET, .sin_addr = { inet_addr("192.0.2.1") } };
	struct sockaddr_in6 six = { .sin6_family = AF_INET6, .sin6_addr = in6addr_loopback };
	struct expr_program *program = must_bind("ntop(socket) == \"::1\"", &call, true);

	expect("ntop(socket)", "<error: NULL pointer>");
	put(SOCKET, &four, sizeof(four));
	expect("ntop(socket)", "\"192.0.2.1\"");

	struct sockaddr *socket = put(SOCKET, &six, sizeof(six));

	expect("ntop(*socket)", "\"::1\"");
	assert_true(expr_decide(program, &call, NULL).holds);
	socket->sa_family = AF_UNIX;
	expect("ntop(socket)", "<error: not an IP address>");
	assert_false(expr_decide(program, &call, NULL).holds);
	assert_false(expr_is_undecided(expr_decide(program, &call, NULL)));
	expr_program_free(program);
}

static void test_byte_order(void **state)
{
	struct check checks[2];
	struct expr_program *program = must_bind("uid == htons(8080)", &call, true);

	call.words[UID] = 0x7770000 | htons(8080);
	expect("ntohs(uid)", "8080");
	call.words[UID] = htonl(4000000001);
	expect("ntohl(uid)", "4000000001");
	assert_int_equal(expr_checks(program, false, checks, 2), 1);
	expr_program_free(program);
	expect_refusal("ntohs(socket)", "expected an integer");
}

static void test_symbols(void **state)
{
	expect("ksym(&model_leaf)", "\"model_leaf\"");
	expect("ksym(&model_leaf + 0xff)", "\"model_leaf\"");
	expect_in(NULL, "ksym(&jiffies)", "\"jiffies\"");
	expect("ksym(0x12345)", "\"0x12345\"");
}

static void test_vectors(void **state)
{
	char *words[] = { model_string("ls"), model_string(""), model_string("-l"), NULL };
	char **vector = put(VECTOR_WORD, words, sizeof(words));

	expect("argv(vector)", "\"ls  -l\"");
	expect("argv(vector, 1)", "\"ls\"");
	expect("argv(vector + 3)", "\"\"");
	expect("argv(vector) ~ \"ls *-l\"", "1");
	expect("argv((void *)vector)", "\"ls  -l\"");
	vector[1] = model_end();
	assert_int_equal(must_evaluate("argv(vector)", &call).kind, VALUE_ERROR);
	call.words[VECTOR_WORD] = 0;
	expect("argv(vector)", "<error: NULL pointer>");
	expect_refusal("argv(*vector)", "takes a vector");
	expect_refusal("argv(socket)", "takes a vector");
}

static void test_a_long_vector_is_cut_and_marked(void **state)
{
	size_t count = VALUE_MAX_STRING + 10;
	char **vector = model_allocate((count + 1) * sizeof(*vector)), *empty = model_string("");

	for (size_t i = 0; i < count; i++)
		vector[i] = empty;
	call.words[VECTOR_WORD] = (uintptr_t)vector;

	struct value cut = must_evaluate("argv(vector)", &call);
	struct value whole = must_evaluate("argv(vector + 9)", &call);

	assert_true(cut.truncated && cut.size == VALUE_MAX_STRING);
	assert_true(!whole.truncated && whole.size == VALUE_MAX_STRING);
}

static void test_vectors_of_32_bit_callers(void **state)
{
	uint32_t words[] = { (uintptr_t)model_string("a"), (uintptr_t)model_string("b"), 0 };
	uint64_t in_kernel[] = { (uintptr_t)model_in_kernel(model_string("init")), 0 };

	put(VECTOR_WORD, words, sizeof(words));
	expect("argv((unsigned int *)vector)", "\"a b\"");
	model_task()->thread_info.status = 2;
	expect("argv(vector)", "\"a b\"");
	call.words[VECTOR_WORD] =
		(uintptr_t)model_in_kernel(put(VECTOR_WORD, in_kernel, sizeof(in_kernel)));
	expect("argv(vector)", "\"init\"");
	model_task()->thread_info.status = 0;
}

static void test_container_of(void **state)
{
	struct sample *s = put(EITHER, &(struct sample){ .word = 7 }, sizeof(*s));

	call.words[EITHER] = (uintptr_t)&s->pairs[2].high;
	expect("container_of((int *)either, struct sample, pairs[2].high)->word", "7");
	call.words[EITHER] = (uintptr_t)&s->top;
	expect("container_of((void *)either, const struct sample, top)->word", "7");
	call.words[EITHER] = 0;
	assert_true(value_failed_as(
		(struct value[]){ must_evaluate(
			"container_of((void *)either, struct huge, bytes[9000])->bytes[0]",
			&call) },
		FAILURE_NULL));
	expect_refusal("container_of(socket, struct sample, pairs[0])", "does not point");
	expect_refusal("container_of(socket, struct sample, wrod)", "nearest: word");
	expect_refusal("container_of((void *)0, struct sample, three)", "bitfield");
	expect_refusal("container_of((void *)0, struct sample, next->word)", "has no members");
	expect_refusal("container_of(socket, 1, word)", "expected a type");
	expect_refusal("container_of(socket, struct sample)", "write container_of(");
}

static void test_per_cpu_variables(void **state)
{
	for (int cpu = 0; cpu < MODEL_CPUS; cpu++)
		*model_per_cpu(cpu) = (struct model_per_cpu){
			{ .word = 10 + cpu, .grid[1][2] = 20 + cpu }, 30 + cpu, 40 + cpu
		};
	call.cpu = 1;
	expect("model_counters.word", "11");
	expect("this_cpu_ptr(&model_counters)->word", "11");
	expect("this_cpu_read(model_counters.grid[1][2])", "21");
	expect("per_cpu(model_counters, 0).word", "10");
	expect("*per_cpu_ptr(&model_counters.grid[1][cpu + 1], cpu - 1)", "20");
	expect("this_cpu_read(level)", "31");
	expect("*(int *)&untyped_counter", "41");
	expect_in(NULL, "per_cpu(*(int *)&untyped_counter, 0)", "40");
	expect("per_cpu(level, cpu + 1)", "<error: no such CPU>");
	expect_refusal("per_cpu(level, 2)", "no CPU 2");
	expect_refusal("per_cpu(level, -1)", "no CPU -1");
	expect_refusal("level > 1", "write this_cpu_read(level)");
	expect_refusal("untyped_counter", "*(TYPE *)&untyped_counter");
	expect_refusal("per_cpu(jiffies, 0)", "this is none");
	expect_refusal("this_cpu_ptr(this_cpu_ptr(&level))", "this is none");
	expect_refusal("per_cpu(model_counters.next->word, 0)", "do that outside");
	expect_refusal_in(NULL, "model_counters.word", "per_cpu(model_counters, 0)");
	expect_refusal_in(NULL, "this_cpu_read(level)", "name a CPU");
}

static void test_allocated_per_cpu_data(void **state)
{
	model_per_cpu(1)->level = 5;
	expect("*per_cpu_ptr((int *)either, 1)", "<error: NULL pointer>");
	call.words[EITHER] = offsetof(struct model_per_cpu, level);
	expect("*per_cpu_ptr((int *)either, 1)", "5");
	expect("per_cpu(either->in.s_addr, 1)", "5");
}

static void test_uid(void **state)
{
	struct cred *credentials = model_allocate(sizeof(*credentials));

	*credentials = (struct cred){ .uid = 4000000000, .euid = 1 };
	model_task()->real_cred = model_in_kernel(credentials);
	call.words[UID] = 12;
	expect("uid", "12");
	expect("$uid", "4000000000");
	call_leaf(state);
	expect("uid", "4000000000");
	expect_refusal_in(NULL, "uid", "belongs to a traced call");
}

static struct cgroup *make_cgroup(const struct cgroup *parent, const char *name)
{
	struct cgroup *cgroup = model_allocate(sizeof(*cgroup));
	struct kernfs_node *directory = model_allocate(sizeof(*directory));

	*directory = (struct kernfs_node){ parent ? parent->kn : NULL,
					   model_in_kernel(model_string(name)) };
	*cgroup = (struct cgroup){ .self.flags = 2, .kn = model_in_kernel(directory) };
	return cgroup;
}

static struct css_set *join(struct cgroup *unified)
{
	struct css_set *set = model_allocate(sizeof(*set));

	set->dfl_cgrp = model_in_kernel(unified);
	set->cgrp_links.next = model_in_kernel(&set->cgrp_links);
	model_task()->cgroups = model_in_kernel(set);
	return set;
}

static void join_version_1(struct css_set *set, struct cgroup *cgroup, struct cgroup_root hierarchy)
{
	struct cgrp_cset_link *link = model_allocate(sizeof(*link));

	cgroup->root = model_in_kernel(
		memcpy(model_allocate(sizeof(hierarchy)), &hierarchy, sizeof(hierarchy)));
	link->cgrp = model_in_kernel(cgroup);
	link->cgrp_link.next = set->cgrp_links.next;
	set->cgrp_links.next = model_in_kernel(&link->cgrp_link);
}

static void test_cgroups(void **state)
{
	struct cgroup *root = make_cgroup(NULL, ""),
		      *web = make_cgroup(make_cgroup(root, "a"), "web");

	join(web);
	expect("cgroup", "\"/a/web\"");
	expect("cgroup(current) == cgroup", "1");
	web->self.flags = 0;
	expect("$cgroup", "\"/a/web (deleted)\"");
	expect("cgroup((struct task_struct *)0)", "<error: NULL pointer>");

	struct css_set *set = join(root);

	expect("cgroup", "\"/\"");
	join_version_1(set, make_cgroup(NULL, ""), (struct cgroup_root){ 1, "" });
	join_version_1(set, make_cgroup(root, "second"), (struct cgroup_root){ 2, "" });
	join_version_1(set, make_cgroup(root, "third"), (struct cgroup_root){ 3, "" });
	expect("cgroup", "\"/second\"");
	join_version_1(set, make_cgroup(root, "unit"), (struct cgroup_root){ 4, "systemd" });
	expect("cgroup", "\"/unit\"");
	root->nr_descendants = 1;
	expect("cgroup", "\"/\"");
}

static void test_a_cgroup_that_is_its_own_parent(void **state)
{
	struct cgroup *cgroup = make_cgroup(NULL, "");
	struct kernfs_node *directory = model_allocate(sizeof(*directory));

	cgroup->kn = model_in_kernel(directory);
	*directory = (struct kernfs_node){ cgroup->kn, model_in_kernel(model_string("loop")) };
	join(cgroup);
	expect("cgroup", "<error: unreadable cgroup>");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(test_addresses, call_network),
		cmocka_unit_test_setup(test_socket_addresses, call_network),
		cmocka_unit_test_setup(test_byte_order, call_network),
		cmocka_unit_test_setup(test_symbols, call_leaf),
		cmocka_unit_test_setup(test_vectors, call_network),
		cmocka_unit_test_setup(test_a_long_vector_is_cut_and_marked, call_network),
		cmocka_unit_test_setup(test_vectors_of_32_bit_callers, call_network),
		cmocka_unit_test_setup(test_container_of, call_network),
		cmocka_unit_test_setup(test_per_cpu_variables, call_leaf),
		cmocka_unit_test_setup(test_allocated_per_cpu_data, call_network),
		cmocka_unit_test_setup(test_uid, call_network),
		cmocka_unit_test_setup(test_cgroups, call_leaf),
		cmocka_unit_test_setup(test_a_cgroup_that_is_its_own_parent, call_leaf),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
