/* Commands that are calls of the machine interface, and a few that find things to call it on. */
#include <inttypes.h>
#include <stdio.h>

#include "tests/machine/driver.h"
#include "vmm/base/error.h"
#include "vmm/linux/symbols.h"

static const char *truth(bool value)
{
	return value ? "true" : "false";
}

static int describe(struct driver *driver)
{
	struct machine *machine = driver->machine;

	buffer_printf(&driver->result,
		      "{\"arch\":\"%s\",\"backend\":\"%s\",\"cpus\":%u,\"pauses\":%u,\"ram\":[",
		      machine->arch->name, machine->backend, machine->cpus, machine->pauses);
	for (size_t i = 0; i < machine->ram_count; i++) {
		const struct machine_ram *ram = &machine->ram[i];

		buffer_printf(&driver->result,
			      "%s{\"start\":%" PRIu64 ",\"size\":%" PRIu64 ",\"mapped\":%s}",
			      i ? "," : "", ram->start.value, ram->size,
			      truth(machine_map(machine, ram->start, ram->size)));
	}
	buffer_puts(&driver->result, "]}");
	return 0;
}

static int status(struct driver *driver)
{
	static const char *const states[] = { "alive", "powered_off", "rebooting", "quit", "lost" };
	struct machine_status status;

	machine_status(driver->machine, &status);
	buffer_printf(&driver->result,
		      "{\"state\":\"%s\",\"resets\":%" PRIu64
		      ",\"held\":%s,\"migrating\":%s,\"reason\":\"%s\"}",
		      states[status.state], status.resets, truth(status.held),
		      truth(status.migrating), status.reason);
	return 0;
}

static int registers(struct driver *driver)
{
	struct vcpu_registers values;

	if (machine_registers(driver->machine, driver_number(driver), &values))
		return -1;
#define SHOW(name) buffer_printf(&driver->result, ",\"" #name "\":%" PRIu64, values.name)
	buffer_printf(&driver->result, "{\"user\":%s", truth(values.user));
	SHOW(pc);
	SHOW(sp);
	SHOW(fp);
	SHOW(link);
	SHOW(task);
	SHOW(task_swapped);
	SHOW(vectors);
	SHOW(page_root);
	SHOW(page_control);
	SHOW(system_control);
	buffer_putc(&driver->result, '}');
	return 0;
}

static void take_bytes(struct driver *driver, struct buffer *bytes)
{
	for (const char *at = driver_word(driver); at[0] && at[1]; at += 2)
		buffer_putc(bytes, (char)strtol((char[]){ at[0], at[1], 0 }, NULL, 16));
}

/* ADDRESS SIZE */
static int read_ram(struct driver *driver)
{
	gpa_t address = GPA(driver_number(driver));
	size_t size = driver_number(driver);
	AUTO_FREE uint8_t *bytes = allocate(size, 1);

	if (!bytes || machine_read(driver->machine, address, bytes, size))
		return -1;
	buffer_putc(&driver->result, '"');
	for (size_t i = 0; i < size; i++)
		buffer_printf(&driver->result, "%02x", bytes[i]);
	buffer_putc(&driver->result, '"');
	return 0;
}

/* ADDRESS HEX */
static int write_ram(struct driver *driver)
{
	gpa_t address = GPA(driver_number(driver));
	AUTO_BUFFER bytes = { 0 };

	take_bytes(driver, &bytes);
	return machine_write(driver->machine, address, bytes.data, bytes.size);
}

/* ADDRESS HEX [COUNT STRIDE]: one batch, last address first. */
static int write_text(struct driver *driver)
{
	gpa_t address = GPA(driver_number(driver));
	AUTO_BUFFER bytes = { 0 };

	take_bytes(driver, &bytes);

	size_t count = driver_number(driver) ?: 1, stride = driver_number(driver);
	AUTO_FREE struct machine_text *writes = allocate(count, sizeof(*writes));

	for (size_t i = 0; writes && i < count; i++)
		writes[count - 1 - i] = (struct machine_text){ gpa_add(address, i * stride),
							       bytes.size, bytes.data, false };
	return writes ? machine_write_text(driver->machine, writes, count) : -1;
}

/* ADDRESS SIZE COUNT STRIDE: how many of those places differ from the first. */
static int count_differing(struct driver *driver)
{
	gpa_t address = GPA(driver_number(driver));
	size_t size = driver_number(driver), count = driver_number(driver);
	size_t stride = driver_number(driver), differing = 0;
	AUTO_FREE char *bytes = allocate(2, size);

	for (size_t i = 0; i < count; i++) {
		if (!bytes || machine_read(driver->machine, gpa_add(address, i * stride),
					   bytes + (i ? size : 0), size))
			return -1;
		differing += i && memcmp(bytes, bytes + size, size) != 0;
	}
	return driver_give(driver, differing);
}

static int pause_guest(struct driver *driver)
{
	return machine_pause(driver->machine);
}

static int resume_guest(struct driver *driver)
{
	return machine_resume(driver->machine);
}

static int hold(struct driver *driver)
{
	return machine_hold(driver->machine, driver_number(driver));
}

static int restart(struct driver *driver)
{
	return machine_restart(driver->machine);
}

static int exec_status(struct driver *driver)
{
	struct exec_verdict verdict;

	buffer_printf(&driver->result, "%d",
		      machine_exec_verdict(driver->machine, &verdict) ? (int)verdict.status : -1);
	return 0;
}

/* ADDRESS COUNT STRIDE ROUNDS: rewrites those words, with another value in each pause. */
static int churn(struct driver *driver)
{
	gpa_t address = GPA(driver_number(driver));
	size_t count = driver_number(driver), stride = driver_number(driver);
	uint32_t rounds = driver_number(driver);
	AUTO_FREE struct machine_text *writes = allocate(count, sizeof(*writes));

	for (uint32_t round = 0; writes && round < rounds; round++) {
		for (size_t i = 0; i < count; i++)
			writes[i] = (struct machine_text){ gpa_add(address, i * stride),
							   sizeof(round), &round, false };
		if (machine_pause(driver->machine))
			return -1;

		bool failed = machine_write_text(driver->machine, writes, count) &&
			      error_kind() != ERROR_BUSY;

		if (machine_resume(driver->machine) || failed)
			return -1;
	}
	return writes ? 0 : -1;
}

static int turns(struct driver *driver)
{
	return machine_run_in_turns(driver->machine);
}

/* Runs a guest that is paused once in slices until it has a kernel, and gives their number. */
static int find_kernel(struct driver *driver)
{
	uint64_t slices = 0;

	if (driver->kernel)
		kernel_close(driver->kernel);
	for (; !(driver->kernel = kernel_open(driver->machine, NULL)); slices++) {
		if (error_kind() != ERROR_NOT_FOUND || machine_run_briefly(driver->machine))
			return -1;
	}
	return driver_give(driver, slices);
}

/* NAME: the virtual and the physical address of a symbol, after find_kernel. */
static int symbol(struct driver *driver)
{
	gva_t address = symbol_address(driver->kernel, driver_word(driver));
	struct kernel_mapping mapping;

	if (kernel_translate(driver->kernel, address, &mapping))
		return -1;
	buffer_printf(&driver->result, "[%" PRIu64 ",%" PRIu64 "]", address, mapping.address.value);
	return 0;
}

const struct driver_command machine_commands[] = {
	{ "describe", describe },
	{ "status", status },
	{ "registers", registers },
	{ "read", read_ram },
	{ "write", write_ram },
	{ "write_text", write_text },
	{ "count_differing", count_differing },
	{ "pause", pause_guest },
	{ "resume", resume_guest },
	{ "hold", hold },
	{ "turns", turns },
	{ "restart", restart },
	{ "exec_status", exec_status },
	{ "churn", churn },
	{ "find_kernel", find_kernel },
	{ "symbol", symbol },
	{ 0 },
};
