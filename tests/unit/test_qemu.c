/* The parts of the QEMU machine that need no QEMU. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

#include <cmocka.h>

#include "tests/support/script.h"
#include "vmm/base/error.h"
#include "vmm/machine/qemu/batch.h"
#include "vmm/machine/qemu/command.h"
#include "vmm/machine/qemu/lifecycle.h"
#include "vmm/machine/qemu/wire.h"

static const char tree[] =
	"address-space: memory-too\r\n"
	"  0000000200000000-000000023fffffff (prio 0, ram): node0\r\n\r\n"
	"address-space: memory\r\naddress-space: cpu-memory-0\r\n"
	"  0000000000000000-ffffffffffffffff (prio 0, i/o): system\r\n"
	"    0000000000000000-000000007fffffff (prio 0, i/o): alias low @pc.ram 0-7fffffff\r\n"
	"    0000000000000000-ffffffffffffffff (prio -1, i/o): pci\r\n"
	"      00000000000a0000-00000000000bffff (prio 1, i/o): vga-lowmem\r\n"
	"      00000000fd000000-00000000fdffffff (prio 1, ram): vga.vram\r\n"
	"    0000000100000000-000000017fffffff (prio 0, i/o): alias high @pc.ram 80000000-ffffffff\r\n"
	"    0000000180000000-00000001bfffffff (prio -1, ram): /objects/dimm0\r\n"
	"    0000000300000000-00000003ffffffff (prio 0, i/o): alias loop @loop 0-ffffffff\r\n\r\n"
	"memory-region: loop\r\n"
	"  0000000000000000-00000000ffffffff (prio 0, i/o): alias loop @loop 0-ffffffff\r\n\r\n"
	"memory-region: pc.ram\r\n"
	"  0000001000000000-00000010ffffffff (prio 0, i/o): pc.ram\r\n"
	"    0000001000000000-00000010bfffffff (prio 0, ram): node0\r\n"
	"    00000010c0000000-00000010ffffffff (prio 0, ram): node1\r\n";

static void ram_is_told_from_devices_and_cut_at_every_edge(void **state)
{
	static const struct {
		uint64_t start, size;
	} expected[] = {
		{ 0, 0xa0000 },		  { 0xa0000, 0x20000 },	    { 0xc0000, 0x7ff40000 },
		{ 0x100000000, 1 << 30 }, { 0x140000000, 1 << 30 }, { 0x180000000, 1 << 30 },
	};
	AUTO_REPLY *backends =
		json_tokener_parse("[{\"id\":\"node0\"},{\"id\":\"node1\"},{\"id\":\"dimm0\"}]");
	struct ram_layout layout = { 0 };

	assert_int_equal(layout_parse(&layout, "unknown command", backends), 0);
	assert_int_equal(layout.count, 0);
	assert_int_equal(layout_parse(&layout, tree, backends), 0);
	assert_int_equal(layout.count, ARRAY_SIZE(expected));
	for (size_t i = 0; i < layout.count; i++) {
		assert_int_equal(layout.items[i].start.value, expected[i].start);
		assert_int_equal(layout.items[i].size, expected[i].size);
	}
	free(layout.items);
}

static void replies_are_told_from_events(void **state)
{
	static const char said[] =
		"{\"return\":{},\"id\":\"farewell\"}\r\nrubbish\n{\"event\":\"RES~ET\"}\r\n"
		"{\r\n    \"event\": \"SHUTDOWN\",\r\n    \"data\": {\r\n        \"guest\": true,\r\n"
		"        \"reason\": \"guest-reset\"\r\n    }\r\n~}\r\n"
		"{\"return\":{\"running\":true},\"id\":1}\r\n{\"event\":\"STOP\"}\r\n";
	struct lifecycle lifecycle = { 0 };
	int peer;
	struct monitor monitor = { .fd = script_open(said, strlen(said), '~', &peer),
				   .listener = lifecycle_listen,
				   .context = &lifecycle };
	AUTO_REPLY *status = monitor_query(&monitor, "query-status", NULL);

	assert_true(reply_flag(status, "running"));
	assert_int_equal(lifecycle.resets, 1);
	assert_true(lifecycle.wants_reset && !lifecycle.ended_by_host && lifecycle.owner_stopped);
	assert_int_equal(monitor_command(&monitor, "cont", NULL), -1);
	assert_int_equal(error_kind(), ERROR_GUEST_GONE);
	monitor_close(&monitor);
	close(peer);
}

/* This stub says "OK" and writes nothing, as QEMU's does for an address without memory. */
static void a_batch_that_does_not_arrive_is_undone(void **state)
{
	static const char said[] = "+$OK#9a\n+$OK#9a+$OK#9a\n+$OK#9a\n+$OK#9a+$OK#9a";
	char page[4096] = "abcdefgh";
	struct ram_table table = { .count = 1,
				   .pieces = &(struct ram_piece){ GPA(0x1000), sizeof(page), 0 },
				   .mapped = &(char *){ page } };
	struct guest_ram ram = { .table = &table };
	const struct machine_text writes[] = { { GPA(0x1003), 1, "2", false },
					       { GPA(0x1001), 1, "1", false } };
	AUTO_BUFFER batch = { 0 };
	AUTO_BUFFER sent = { 0 };
	int peer;
	struct gdb gdb = { .fd = script_open(said, strlen(said), '\n', &peer) };

	assert_int_equal(batch_pack(&batch, &ram, writes, ARRAY_SIZE(writes)), 0);
	assert_int_equal(batch_apply(&batch, &gdb, &ram, false), -1);
	assert_string_equal(error_text(), "QEMU did not write guest-physical 0x1001");
	while (wire_take(peer, &sent) > 0)
		;

	const char *first = strstr(buffer_text(&sent), "$M1001,3:316332#");

	assert_non_null(first);
	assert_non_null(strstr(first, "$M1001,3:626364#"));
	gdb_close(&gdb);
	close(peer);
}

static void check_command(char *const *arguments, bool kvm, const char *wanted,
			  const char *unwanted)
{
	struct machine_config config = { .cpus = 2,
					 .memory = 1 << 30,
					 .qemu_arguments = arguments };
	struct command command = { 0 };
	AUTO_BUFFER line = { 0 };

	assert_int_equal(command_build(&command, &config, &arch_arm64, &(struct command_files){ 0 },
				       kvm ? ACCELERATOR_KVM : ACCELERATOR_EMULATION),
			 0);
	for (char **word = command.items; *word; word++)
		buffer_printf(&line, "%s ", *word);
	assert_non_null(strstr(buffer_text(&line), wanted));
	assert_null(strstr(buffer_text(&line), unwanted));
	command_free(&command);
}

static void the_cpu_model_follows_the_accelerator(void **state)
{
	check_command(NULL, true, "-accel kvm -machine virt,gic-version=max -cpu host", "tcg");
	check_command(NULL, false, "-cpu neoverse-n1", "kvm");
	check_command((char *[]){ "--enable-kvm", NULL }, false, "-cpu host", "-accel");
	check_command((char *[]){ "-M", "accel=tcg", NULL }, true, "-cpu neoverse-n1", "-accel");
	check_command((char *[]){ "-M", "sbsa-ref", NULL }, false, "-M sbsa-ref", "gic-version");
	check_command((char *[]){ "-m", NULL }, false, "-m ", "1024");
	assert_true(command_chooses_accelerator(
		&(struct machine_config){ .qemu_arguments = (char *[]){ "-icount", "0", NULL } }));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(ram_is_told_from_devices_and_cut_at_every_edge),
		cmocka_unit_test(replies_are_told_from_events),
		cmocka_unit_test(a_batch_that_does_not_arrive_is_undone),
		cmocka_unit_test(the_cpu_model_follows_the_accelerator),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
