#include "vmm/bpf/helpers_guest.h"

#include <errno.h>

#include "vmm/base/error.h"
#include "vmm/bpf/helpers_read.h"
#include "vmm/bpf/helpers_stack.h"
#include "vmm/bpf/helpers_text.h"
#include "vmm/linux/context.h"
#include "vmm/linux/symbols.h"

/* A helper that cannot end the program, with its result as an expression. */
#define SIMPLE(name, ...)                                                         \
	static int name(struct execution *execution, const uint64_t arguments[5], \
			uint64_t *result)                                         \
	{                                                                         \
		struct firing *firing = firing_of(execution);                     \
		const struct call *call = firing->seen->call;                     \
                                                                                  \
		(void)call;                                                       \
		*result = (__VA_ARGS__);                                          \
		return 0;                                                         \
	}

bool firing_read_kernel(void *firing, uint64_t address, void *to, size_t size)
{
	return firing_read(firing, SPACE_OF_KERNEL, address, to, size);
}

static uint64_t member(const struct firing *firing, gva_t object, struct field field)
{
	return firing->seen->kernel ? field_read(firing->seen->kernel, object, field) : 0;
}

static int get_current_uid_gid(struct execution *execution, const uint64_t arguments[5],
			       uint64_t *result)
{
	const struct firing *firing = firing_of(execution);
	const struct guest_layout *layout = &firing->runner->layout;
	gva_t credentials = member(firing, firing->seen->call->task, layout->task_cred);

	*result = member(firing, credentials, layout->gid) << 32 |
		  member(firing, credentials, layout->uid);
	return users_enter(&firing->runner->users, (uint32_t)*result);
}

static uint64_t cgroup_id(const struct firing *firing)
{
	const struct guest_layout *layout = &firing->runner->layout;
	gva_t set = member(firing, firing->seen->call->task, layout->task_cgroups);
	gva_t cgroup = member(firing, set, layout->unified);

	return member(firing, member(firing, cgroup, layout->directory), layout->directory_id);
}

static uint64_t jiffies(const struct firing *firing)
{
	const struct kernel *kernel = firing->seen->kernel;

	return kernel ? kernel_number(kernel, core_symbol(kernel, "jiffies_64"), sizeof(uint64_t)) :
			0;
}

static uint64_t on_cpu(const struct firing *firing, gva_t variable, uint32_t cpu)
{
	if (!firing->seen->kernel || cpu >= likeness_cpus(firing->runner->likeness))
		return 0;
	return variable + per_cpu_base(firing->seen->kernel, cpu);
}

static uint32_t next_random(struct runner *runner)
{
	runner->random = runner->random * 6364136223846793005ULL + 1442695040888963407ULL;
	return runner->random >> 32;
}

static uint64_t argument_count(const struct call *call)
{
	return call->function ? call->function->prototype->words : 0;
}

SIMPLE(ktime_get_ns, firing->runner->time)
SIMPLE(ktime_get_boot_ns, firing->runner->time + likeness_boot_offset(firing->runner->likeness))
SIMPLE(jiffies64, jiffies(firing))
SIMPLE(get_prandom_u32, next_random(firing->runner))
SIMPLE(get_smp_processor_id, call->cpu)
SIMPLE(get_current_pid_tgid, (uint64_t)call->pid << 32 | (uint32_t)call->tid)
SIMPLE(get_current_task, call->task)
SIMPLE(get_current_cgroup_id, cgroup_id(firing))
SIMPLE(get_func_ip, call->function ? call->function->address : 0)
SIMPLE(get_func_arg_cnt, argument_count(call))
SIMPLE(get_attach_cookie, firing->cookie)
SIMPLE(per_cpu_ptr, on_cpu(firing, arguments[0], arguments[1]))
SIMPLE(this_cpu_ptr, on_cpu(firing, arguments[0], call->cpu))
/* The kernel would write a new cookie into the socket. Its address tells it from others too. */
SIMPLE(get_socket_cookie, arguments[0])

static int give(struct execution *execution, uint64_t address, const void *bytes, size_t size,
		uint64_t *result)
{
	void *to = execution_memory(execution, address, size, true);

	*result = 0;
	return to ? (memcpy(to, bytes, size), 0) : -1;
}

static int get_current_comm(struct execution *execution, const uint64_t arguments[5],
			    uint64_t *result)
{
	const char *comm = firing_of(execution)->seen->call->comm;
	uint32_t size = arguments[1];
	char *to = execution_memory(execution, arguments[0], size, true);

	*result = 0;
	if (!to || !size)
		return to ? 0 : -1;
	memset(to, 0, size);
	memcpy(to, comm, strnlen(comm, MIN(size, TASK_COMM_SIZE) - 1));
	return 0;
}

/* The tool can name only its own namespace, which stands for the guest's first. */
static int get_ns_current_pid_tgid(struct execution *execution, const uint64_t arguments[5],
				   uint64_t *result)
{
	const struct call *call = firing_of(execution)->seen->call;
	const struct bpf_pidns_info ids = { call->tid, call->pid };

	return give(execution, arguments[2], &ids, sizeof(ids), result);
}

static int get_func_arg(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	const struct call *call = firing_of(execution)->seen->call;
	const uint64_t *words = execution_surroundings(execution)->context;
	enum point_kind kind = firing_of(execution)->point->kind;

	*result = -EINVAL;
	if ((kind != POINT_FENTRY && kind != POINT_FEXIT) ||
	    (uint32_t)arguments[1] >= argument_count(call))
		return 0;
	return give(execution, arguments[2], &words[(uint32_t)arguments[1]], sizeof(*words),
		    result);
}

static int get_func_ret(struct execution *execution, const uint64_t arguments[5], uint64_t *result)
{
	const struct call *call = firing_of(execution)->seen->call;

	*result = -EOPNOTSUPP;
	return call->returned ?
		       give(execution, arguments[1], &call->ret, sizeof(call->ret), result) :
		       0;
}

static int override_return(struct execution *execution, const uint64_t arguments[5],
			   uint64_t *result)
{
	const struct firing *firing = firing_of(execution);
	struct exo_answer *answer = firing->seen->answer;

	if (!firing->runner->allow_writes)
		return error_of(ERROR_DENIED,
				"bpf_override_return() changes what the guest computes: "
				"start vmm with --allow-writes");
	if (firing->point->kind != POINT_KPROBE)
		return error_set("only a kprobe can override a function's result");
	if (!(answer->flags & (EXO_ANSWER_RESULT | EXO_ANSWER_JUMP))) {
		answer->flags |= EXO_ANSWER_RESULT;
		answer->result = arguments[1];
	}
	*result = 0;
	return 0;
}

static helper_function *const helpers[] = {
	[BPF_FUNC_ktime_get_ns] = ktime_get_ns,
	[BPF_FUNC_ktime_get_coarse_ns] = ktime_get_ns,
	[BPF_FUNC_ktime_get_boot_ns] = ktime_get_boot_ns,
	[BPF_FUNC_jiffies64] = jiffies64,
	[BPF_FUNC_get_prandom_u32] = get_prandom_u32,
	[BPF_FUNC_get_smp_processor_id] = get_smp_processor_id,
	[BPF_FUNC_get_current_pid_tgid] = get_current_pid_tgid,
	[BPF_FUNC_get_ns_current_pid_tgid] = get_ns_current_pid_tgid,
	[BPF_FUNC_get_current_uid_gid] = get_current_uid_gid,
	[BPF_FUNC_get_current_comm] = get_current_comm,
	[BPF_FUNC_get_current_task] = get_current_task,
	[BPF_FUNC_get_current_task_btf] = get_current_task,
	[BPF_FUNC_get_current_cgroup_id] = get_current_cgroup_id,
	[BPF_FUNC_get_func_ip] = get_func_ip,
	[BPF_FUNC_get_func_arg] = get_func_arg,
	[BPF_FUNC_get_func_arg_cnt] = get_func_arg_cnt,
	[BPF_FUNC_get_func_ret] = get_func_ret,
	[BPF_FUNC_get_attach_cookie] = get_attach_cookie,
	[BPF_FUNC_get_socket_cookie] = get_socket_cookie,
	[BPF_FUNC_per_cpu_ptr] = per_cpu_ptr,
	[BPF_FUNC_this_cpu_ptr] = this_cpu_ptr,
	[BPF_FUNC_override_return] = override_return,
};

helper_function *helper_of_guest(uint32_t number)
{
#define NAME_OF(name) #name
	static const char *const names[] = { __BPF_FUNC_MAPPER(NAME_OF) };
	helper_function *helper = number < ARRAY_SIZE(helpers) ? helpers[number] : NULL;

	helper = helper ?: helper_of_maps(number) ?: helper_of_reading(number);
	helper = helper ?: helper_of_stacks(number) ?: helper_of_text(number);
	if (!helper && number < ARRAY_SIZE(names))
		error_of(ERROR_UNSUPPORTED, "bpf_%s() is not supported", names[number]);
	else if (!helper)
		error_of(ERROR_UNSUPPORTED, "helper %u is not supported", number);
	return helper;
}

bool helper_asks_for_task(uint32_t number)
{
	helper_function *helper = number < ARRAY_SIZE(helpers) ? helpers[number] : NULL;

	return helper_of_stacks(number) || helper == get_current_pid_tgid ||
	       helper == get_ns_current_pid_tgid || helper == get_current_uid_gid ||
	       helper == get_current_comm || helper == get_current_task ||
	       helper == get_current_cgroup_id;
}
