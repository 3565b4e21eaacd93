/* The service in the toy guest, and the kernel functions that the host may ask it for. */
#include "tests/support/toy_parts.h"

#define AVAILABLE_PAGES 4096
#define LONGEST_IDLE_NS (100 * NS_PER_MS)
#define TICKS_PER_CALL 100

static void protect(struct toy_guest *guest, const uint64_t *arguments, enum toy_page_state state)
{
	for (uint64_t i = 0; i < arguments[1]; i++) {
		enum toy_page_state *page = toy_page_state(guest, arguments[0] + i * TOY_PAGE);

		toy_require(page && *page + 1 >= state,
			    "memory that is free or writable was to become code");
		*page = MAX(*page, state);
	}
}

static void add_symbol(struct toy_guest *guest, gva_t address)
{
	struct toy_list *node = &TOY_OBJECT(guest, struct toy_ksym, address)->lnode;

	toy_require(node->next == address + offsetof(struct toy_ksym, lnode),
		    "bpf_ksym_add() of a symbol that is on its list");
	*node = (struct toy_list){ TOY_AT(end), TOY_AT(end) };
}

static void set_probe(struct toy_guest *guest, const uint64_t *arguments, bool registered)
{
	struct toy_probe *probes = guest->memory->running.probes, *probe = probes;

	assert_int_equal(arguments[0], TOY_AT(lists.tracepoint));
	while (probe->func && (probe->func != arguments[1] || probe->data != arguments[2]))
		probe++;
	toy_require(registered == !probe->func && probe < probes + TOY_PROBES,
		    "the kernel warns of a probe that is %s", registered ? "there" : "not there");
	if (registered)
		*probe = (struct toy_probe){ arguments[1], arguments[2] };
	else
		memmove(probe, probe + 1, (probes + TOY_PROBES - probe) * sizeof(*probe));
	guest->memory->lists.tracepoint.funcs = probes->func ? TOY_AT(running.probes) : 0;
}

/* An x86-64 CPU does not tell the rate of its counter. */
static uint64_t call_runtime(struct toy_guest *guest, gva_t function, const uint64_t *arguments)
{
	unsigned int code = toy_code_at(guest, function);
	bool knows_rate = guest->toy->options.arch != ARCH_X86_64;

	if (code == EXO_CODE_CALIBRATE)
		return arguments[1] * TICKS_PER_CALL;
	toy_require(code == EXO_CODE_SAMPLE_CLOCK, "the service was to call 0x%" PRIx64, function);
	toy_shared(guest)->sample =
		(struct exo_clock_sample){ toy_counter(guest), guest->ns,
					   knows_rate ? TOY_TICKS_PER_NS * NS_PER_SECOND : 0 };
	return 0;
}

static uint64_t call(struct toy_guest *guest, gva_t function, const uint64_t *arguments)
{
	uint64_t offset = function - toy_function(TOY_FIRST_NAMED);

	switch (offset % TOY_FUNCTION_SIZE ? TOY_NAMES : offset / TOY_FUNCTION_SIZE) {
	case TOY_VMALLOC:
		return toy_allocate(guest, arguments[0]);
	case TOY_SI_MEM_AVAILABLE:
		return AVAILABLE_PAGES - guest->heap.used;
	case TOY_VFREE:
		toy_free(guest, arguments[0]);
		return 0;
	case TOY_SET_MEMORY_RO:
		protect(guest, arguments, TOY_PAGE_READ_ONLY);
		return 0;
	case TOY_SET_MEMORY_X:
		protect(guest, arguments, TOY_PAGE_CODE);
		return 0;
	case TOY_BPF_KSYM_ADD:
		add_symbol(guest, arguments[0]);
		return 0;
	case TOY_PROBE_REGISTER:
		set_probe(guest, arguments, true);
		return 0;
	case TOY_PROBE_UNREGISTER:
		set_probe(guest, arguments, false);
		return 0;
	default:
		return call_runtime(guest, function, arguments);
	}
}

/* A call has its effect when it ends, by when the host may have given up on it, or died. */
static void finish_call(struct toy_guest *guest)
{
	const struct exo_anchor *asked = &guest->service.asked;
	struct exo_anchor *anchor = toy_anchor(guest);

	if (asked->function) {
		anchor->result = call(guest, asked->function, asked->arguments);
		if (asked->keep_at)
			*TOY_OBJECT(guest, uint64_t, asked->keep_at) = anchor->result;
	}
	anchor->reply = asked->request;
}

static uint64_t sooner_or_later(struct toy_guest *guest)
{
	return guest->ns + (toy_random(guest, 4) ? 0 : toy_random(guest, guest->most_delay + 1));
}

static bool is_called_for(struct toy_guest *guest)
{
	const struct exo_anchor *anchor = toy_anchor(guest);

	if (guest->life == TOY_BOOTING) {
		bool stops = toy_takes_detour(guest, TOY_KERNEL_INIT_FREEABLE, EXO_STUB_GATE);

		guest->memory->running.system_state = 1;
		guest->life = stops ? TOY_AT_GATE : TOY_RUNNING;
		return stops;
	}
	return toy_takes_detour(guest, TOY_UPDATE_PROCESS_TIMES, EXO_STUB_TICK) &&
	       anchor->request != anchor->reply && !anchor->serving;
}

static void poll_anchor(struct toy_guest *guest)
{
	struct toy_service *service = &guest->service;
	struct exo_anchor *anchor = toy_anchor(guest);

	if (anchor->request != anchor->reply) {
		*service = (struct toy_service){ TOY_SERVICE_CALLING, sooner_or_later(guest),
						 *anchor };
	} else if (!anchor->open || (guest->ns > service->due && guest->life != TOY_AT_GATE)) {
		anchor->serving = 0;
		service->stage = TOY_SERVICE_ABSENT;
		guest->life = MAX(guest->life, TOY_RUNNING);
	}
}

void toy_service_tick(struct toy_guest *guest)
{
	struct toy_service *service = &guest->service;

	if (service->stage == TOY_SERVICE_POLLING) {
		poll_anchor(guest);
	} else if (service->stage == TOY_SERVICE_ABSENT) {
		if (!is_called_for(guest))
			return;
		toy_anchor(guest)->serving = 1;
		service->stage = TOY_SERVICE_QUEUED;
		service->due = sooner_or_later(guest);
	} else if (guest->ns >= service->due) {
		if (service->stage == TOY_SERVICE_CALLING)
			finish_call(guest);
		service->stage = TOY_SERVICE_POLLING;
		service->due = guest->ns + LONGEST_IDLE_NS;
	}
}
