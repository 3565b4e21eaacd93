/* What a gdbstub says, a line at a time, while registers are read and text is written. */
#include <unistd.h>

#include "tests/support/script.h"
#include "vmm/machine/qemu/batch.h"
#include "vmm/machine/qemu/registers.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static char page[4096];
	struct ram_table table = { .count = 1,
				   .pieces = &(struct ram_piece){ GPA(0), sizeof(page), 0 },
				   .mapped = &(char *){ page } };
	struct guest_ram ram = { .table = &table };
	struct register_map map = { .target = target_of(arch_get(size % ARCH_COUNT)) };
	struct vcpu_registers registers;
	AUTO_BUFFER batch = { 0 };
	int peer;
	struct gdb gdb = { .fd = script_open(data, size, '\n', &peer) };

	registers_read(&map, &gdb, 0, &registers);
	batch_pack(&batch, &ram, &(struct machine_text){ GPA(8), 4, "text", false }, 1);
	batch_apply(&batch, &gdb, &ram, false);
	gdb_continue(&gdb);
	gdb_close(&gdb);
	close(peer);
	return 0;
}
