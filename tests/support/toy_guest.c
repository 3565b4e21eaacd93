/* The toy guest's life, and the made-up time that it shares with the host. */
#include "tests/support/toy_parts.h"

#define STACK_SIZE (TOY_STACK_WORDS * sizeof(uint64_t))
#define READING_NS 100
#define YIELD_NS (20 * NS_PER_US)
#define STAGE_NS (10 * NS_PER_MS)

static struct toy_guest *only_guest;
static uint64_t host_ns;

/* The linker puts these three in the place of the real ones: see mk/toy.mk. */
uint64_t __wrap_now_ns(void)
{
	return host_ns += READING_NS;
}

void __wrap_sleep_ns(uint64_t duration)
{
	toy_pass(only_guest, duration);
}

/* The leak checker calls this one too, after the last guest. */
int __wrap_sched_yield(void)
{
	if (only_guest)
		toy_pass(only_guest, YIELD_NS);
	return 0;
}

static void write_text(struct toy_guest *guest)
{
	static const enum toy_name callers[] = { TOY_KERNEL_INIT_FREEABLE, TOY_UPDATE_PROCESS_TIMES,
						 TOY_ARCH_FTRACE_UPDATE_CODE };
	enum arch_id arch = guest->toy->options.arch;
	uint8_t call[TOY_ENTRY_SIZE];

	memset(guest->own_text, TOY_BODY_BYTE, sizeof(guest->own_text));
	memset(guest->own_text[TOY_SPARE_START], arch == ARCH_X86_64 ? 0xcc : 0,
	       (TOY_SPARE_END - TOY_SPARE_START) * TOY_FUNCTION_SIZE);
	memcpy(guest->memory->text, guest->own_text, sizeof(guest->own_text));
	for (size_t i = 0; i < ARRAY_SIZE(callers); i++) {
		gva_t address = toy_address(guest, callers[i]) + TOY_CALL_OFFSET;

		toy_encode_call(arch, address, toy_address(guest, callers[i] + 1), call);
		toy_poke(guest, address, call, sizeof(call));
	}
}

/* x86-64 points at the last word of an interrupt stack, and the others at the first. */
static void write_cpus(struct toy_guest *guest)
{
	struct toy_lists *lists = &guest->memory->lists;
	size_t skew = guest->toy->options.arch == ARCH_X86_64 ? STACK_SIZE - sizeof(gva_t) : 0;

	lists->nr_cpu_ids = TOY_CPUS;
	for (size_t cpu = 0; cpu < TOY_CPUS; cpu++) {
		lists->per_cpu_offset[cpu] = cpu * sizeof(lists->irq_stack_ptr[0]);
		lists->irq_stack_ptr[cpu] =
			TOY_AT(running.interrupt_stacks) + cpu * STACK_SIZE + skew;
	}
	for (size_t task = 1; task < TOY_TASKS; task++)
		lists->tasks[task].stack = TOY_AT(running.stacks) + task * STACK_SIZE;
	guest->toy->registers.sp = TOY_AT(stack) + STACK_SIZE - 4 * sizeof(gva_t);
	guest->memory->running.tsc_khz = TOY_TICKS_PER_NS * NS_PER_MS;
	guest->memory->running.system_state = 1;
}

struct toy_guest *toy_guest_create(enum toy_flavour flavour, uint64_t seed)
{
	static const struct toy_options flavours[TOY_FLAVOURS] = {
		[TOY_X86_64] = { .arch = ARCH_X86_64 },
		[TOY_ARM64] = { .arch = ARCH_ARM64 },
		[TOY_ARM64_LITERALS] = { .arch = ARCH_ARM64, .literals = true },
		[TOY_RISCV64] = { .arch = ARCH_RISCV64 },
		[TOY_RISCV64_LITERALS] = { .arch = ARCH_RISCV64, .literals = true },
	};
	struct toy_guest *guest = only_guest = allocate(1, sizeof(*guest));

	toy_require(guest, "out of memory");
	host_ns = 1000 * NS_PER_SECOND;
	guest->flavour = flavour;
	guest->toy = toy_create(flavours[flavour]);
	guest->memory = guest->toy->memory;
	guest->random = seed;
	guest->ns = 5 * NS_PER_SECOND;
	guest->most_delay = 5 * NS_PER_MS;
	guest->frame_size = 64;
	guest->life = TOY_RUNNING;
	guest->task = 1;
	write_text(guest);
	write_cpus(guest);
	toy_ftrace_start(guest);
	toy_module_start(guest);
	return guest;
}

void toy_guest_destroy(struct toy_guest *guest)
{
	toy_destroy(guest->toy);
	free(guest->calls.items);
	free(guest);
	only_guest = NULL;
}

bool toy_is_held(const struct toy_guest *guest)
{
	return host_ns < guest->held_until;
}

bool toy_is_busy(const struct toy_guest *guest)
{
	return guest->ftrace.stage != TOY_FTRACE_IDLE || guest->loader.stage == TOY_MODULE_WAITING;
}

void toy_pass(struct toy_guest *guest, uint64_t ns)
{
	host_ns += ns;
	if (guest->paused || toy_is_held(guest))
		return;
	guest->ns += ns;
	if (host_ns < guest->hung_until || guest->ticking)
		return;
	guest->ticking = true;
	toy_service_tick(guest);
	toy_ftrace_tick(guest);
	/* A hypercall would wait for that lock, which takes a thread of its own. */
	if (guest->never_asks || !guest->host_lock || !guest->host_lock->depth) {
		toy_module_tick(guest);
		if (guest->meanwhile && guest->life == TOY_RUNNING)
			guest->meanwhile(guest);
	}
	guest->ticking = false;
}

void toy_run_alone(struct toy_guest *guest, uint64_t ns)
{
	for (uint64_t end = host_ns + ns; host_ns < end;)
		toy_pass(guest, MIN(STAGE_NS, end - host_ns));
}

/* The resident code stays, for a task may be in it. */
void toy_assert_untouched(struct toy_guest *guest)
{
	for (enum toy_name function = 0; function < TOY_TRACEABLE; function++)
		toy_require(!toy_has(guest, function) || toy_site_is_own(guest, function),
			    "%s is still patched", toy_names[function]);
	for (size_t i = 0; i <= TOY_FUNCTIONS; i++)
		toy_require((i >= TOY_SPARE_START && i < TOY_SPARE_END) ||
				    !memcmp(guest->memory->text[i], guest->own_text[i],
					    TOY_FUNCTION_SIZE),
			    "function %zu has changed", i);
	toy_require(!guest->memory->lists.tracepoint.funcs, "the tracepoint still has a probe");
}

bool toy_expects_host(struct toy_guest *guest)
{
	return toy_anchor(guest)->bracket && toy_heartbeat(guest);
}
