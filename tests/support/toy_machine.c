#include "tests/support/toy_machine.h"

#include "tests/support/toy_parts.h"
#include "vmm/base/error.h"

#define MOMENT_NS (5 * NS_PER_US)

static struct toy_machine *toy_of(struct machine *machine)
{
	return container_of(machine, struct toy_machine, machine);
}

static int check_alive(const struct toy_machine *toy)
{
	return toy_machine_is_dead(toy) ? error_set("vmm is dead") : 0;
}

static void *ram_at(struct machine *machine, gpa_t address, size_t size)
{
	return machine_map(&toy_of(machine)->guest->toy->machine, address, size);
}

static void *map_ram(struct machine *machine, gpa_t address, size_t size)
{
	return machine->launched ? ram_at(machine, address, size) : NULL;
}

static int read_ram(struct machine *machine, gpa_t address, void *to, size_t size)
{
	return check_alive(toy_of(machine)) ?:
		       machine_read(&toy_of(machine)->guest->toy->machine, address, to, size);
}

void toy_machine_kill(struct toy_machine *toy)
{
	toy->last_write = toy->writes;
	toy->guest->paused = false;
	toy->guest->doorbell = NULL;
}

static bool is_writable(struct toy_guest *guest, gva_t address, bool coherent)
{
	const enum toy_page_state *state = toy_page_state(guest, address);

	if (address - (TOY_AT(stack) + EXO_ANCHOR_OFFSET) < sizeof(struct exo_anchor))
		return true;
	if (state)
		return *state == TOY_PAGE_DATA || (coherent && *state != TOY_PAGE_FREE);
	return coherent && toy_own_text(guest, address);
}

static void put(struct toy_machine *toy, gpa_t physical, const void *bytes, size_t size,
		bool coherent)
{
	gva_t address = TOY_BASE + physical.value;

	toy_require(is_writable(toy->guest, address, coherent) &&
			    is_writable(toy->guest, address + size - 1, coherent),
		    "vmm writes %zu bytes at 0x%" PRIx64 ", where it may not", size, address);
	toy_require(!toy->guest->ticking || !coherent, "vmm writes text while the guest runs");
	memcpy(toy_at(toy->guest, address, size), bytes, size);
}

/* That vCPU has run the first instruction as it was, and will run the second as it is. */
static void check_caught_vcpu(const struct toy_machine *toy)
{
	const uint8_t *now = toy_at(toy->guest, toy->caught, TOY_ENTRY_SIZE);

	toy_require(!memcmp(now, &toy->caught_after, sizeof(toy->caught_after)) ||
			    toy_decode_entry(ARCH_RISCV64, toy->caught, now).kind == TOY_NO_BRANCH,
		    "a site has changed under a vCPU that is in the middle of it");
}

/* The heartbeat and the CPUs' blocks are written all the time, and no site depends on them. */
static bool is_routine(struct toy_guest *guest, gpa_t physical)
{
	const uint64_t *memory = toy_anchor(guest)->memory;
	gva_t address = TOY_BASE + physical.value;

	return address == memory[EXO_MEMORY_SHARED] + offsetof(struct exo_shared, heartbeat) ||
	       address - memory[EXO_MEMORY_CPUS] < TOY_PAGE;
}

static void end_write(struct toy_machine *toy, gpa_t address)
{
	if (!is_routine(toy->guest, address))
		toy_check_sites(toy->guest);
	if (toy->caught)
		check_caught_vcpu(toy);
	if (++toy->writes == toy->last_write)
		toy_machine_kill(toy);
}

static int write_ram(struct machine *machine, gpa_t address, const void *from, size_t size)
{
	struct toy_machine *toy = toy_of(machine);

	if (check_alive(toy))
		return -1;
	put(toy, address, from, size, false);
	end_write(toy, address);
	return 0;
}

static void check_batch(const struct machine_text *writes, size_t count)
{
	size_t whole = 0;

	for (const struct machine_text *write = writes; write < writes + count; write++) {
		for (const struct machine_text *other = writes; other < write; other++)
			toy_require(write->address.value - other->address.value >= other->size &&
					    other->address.value - write->address.value >=
						    write->size,
				    "two writes of a batch overlap");
		toy_require(!(whole || write->tied) || whole + write->size <= MACHINE_TEXT_WHOLE,
			    "tied writes are too long to land together");
		whole = write->tied ? whole + write->size : 0;
	}
}

static int write_text(struct machine *machine, const struct machine_text *writes, size_t count)
{
	struct toy_machine *toy = toy_of(machine);

	check_batch(writes, count);
	for (const struct machine_text *write = writes; write < writes + count; write++) {
		for (size_t done = 0; done < write->size; done += MACHINE_TEXT_WHOLE) {
			if (check_alive(toy))
				return -1;
			put(toy, gpa_add(write->address, done), (const char *)write->bytes + done,
			    MIN(write->size - done, MACHINE_TEXT_WHOLE), true);
			if (!write->tied)
				end_write(toy, write->address);
		}
	}
	return 0;
}

/* Where a site is two instructions, a pause often finds the last vCPU between them. */
static void catch_vcpu(struct toy_machine *toy)
{
	struct toy_guest *guest = toy->guest;

	if (guest->flavour != TOY_RISCV64 || guest->life != TOY_RUNNING || toy_is_held(guest) ||
	    toy_random(guest, 2))
		return;
	toy->caught = toy_address(guest, toy_random(guest, TOY_MODULE_PROBE));
	toy->caught_after = *TOY_OBJECT(guest, uint32_t, toy->caught);
}

static int pause_guest(struct machine *machine)
{
	struct toy_machine *toy = toy_of(machine);

	if (check_alive(toy))
		return -1;
	toy_pass(toy->guest, MOMENT_NS);
	if (now_ns() < toy->guest->debugged_until)
		return error_of(ERROR_BUSY, "a debugger holds the guest");
	/* A hypercall in that moment may have been answered with the last write. */
	if (check_alive(toy))
		return -1;
	toy->guest->paused = true;
	toy->stops += !toy_is_held(toy->guest);
	catch_vcpu(toy);
	return 0;
}

static int resume_guest(struct machine *machine)
{
	struct toy_machine *toy = toy_of(machine);

	if (check_alive(toy))
		return -1;
	toy->caught = 0;
	toy->guest->paused = false;
	toy_pass(toy->guest, MOMENT_NS);
	return 0;
}

static int run_briefly(struct machine *machine)
{
	return resume_guest(machine) ?: pause_guest(machine);
}

static int hold(struct machine *machine, bool held)
{
	toy_of(machine)->guest->held_until = held ? TOY_FOR_EVER : 0;
	return 0;
}

static int read_registers(struct machine *machine, unsigned int cpu, struct vcpu_registers *out)
{
	struct toy_machine *toy = toy_of(machine);

	*out = toy->guest->toy->registers;
	if (toy->caught && cpu == TOY_CPUS - 1)
		out->pc = toy->caught + sizeof(toy->caught_after);
	return check_alive(toy);
}

static int open_doorbell(struct machine *machine, const struct machine_doorbell *doorbell)
{
	struct toy_machine *toy = toy_of(machine);

	if (check_alive(toy))
		return -1;
	toy->doorbell = *doorbell;
	toy->guest->doorbell = &toy->doorbell;
	return EXO_DOORBELL_MAILBOX;
}

static void close_doorbell(struct machine *machine)
{
	toy_of(machine)->guest->doorbell = NULL;
}

static void read_status(struct machine *machine, struct machine_status *out)
{
	struct toy_machine *toy = toy_of(machine);

	if (!toy_machine_is_dead(toy))
		toy_pass(toy->guest, MOMENT_NS);
	out->held = toy_is_held(toy->guest);
	toy->stops += out->held && !toy->was_held;
	toy->was_held = out->held;
	out->stops = toy->stops;
	out->out_of_reach = toy_machine_is_dead(toy);
	out->state = out->out_of_reach ? MACHINE_LOST : MACHINE_ALIVE;
}

static void destroy(struct machine *machine)
{
	toy_machine_kill(toy_of(machine));
	free(toy_of(machine));
}

static const struct machine_ops ops = {
	.map = map_ram,
	.read = read_ram,
	.write = write_ram,
	.write_text = write_text,
	.pause = pause_guest,
	.resume = resume_guest,
	.hold = hold,
	.run_briefly = run_briefly,
	.registers = read_registers,
	.doorbell_open = open_doorbell,
	.doorbell_close = close_doorbell,
	.status = read_status,
	.destroy = destroy,
};

struct toy_machine *toy_machine_open(struct toy_guest *guest, enum toy_reach reach)
{
	struct toy_machine *toy = allocate(1, sizeof(*toy));

	toy_require(toy, "out of memory");
	toy->machine = guest->toy->machine;
	toy->machine.ops = &ops;
	toy->machine.backend = "toy";
	toy->machine.cpus = TOY_CPUS;
	toy->guest = guest;
	toy->last_write = TOY_FOR_EVER;
	if (reach == TOY_LAUNCHED) {
		toy->machine.launched = guest->paused = true;
		toy->machine.pauses = 1;
		guest->life = TOY_BOOTING;
		guest->memory->running.system_state = 0;
	}
	return toy;
}
