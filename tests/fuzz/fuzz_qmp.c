/* What a monitor says, in pieces divided by '~'; and the same bytes as a memory map. */
#include <assert.h>
#include <unistd.h>

#include "tests/support/script.h"
#include "vmm/machine/qemu/qemu.h"
#include "vmm/machine/qemu/stub.h"

static void check_layout(struct ram_layout *layout)
{
	for (size_t i = 0; i < layout->count; i++) {
		const struct ram_piece *piece = &layout->items[i];

		assert(piece->start.value + piece->size > piece->start.value);
		assert(!i || piece[-1].start.value + piece[-1].size <= piece->start.value);
	}
	free(layout->items);
	*layout = (struct ram_layout){ 0 };
}

static char *replies;

/* A socket would give up a whole script at once; as a relay, it lasts for many calls. */
static char *next_reply(struct monitor_relay *relay, const char *request)
{
	return strdup(strsep(&replies, "~") ?: "{\"return\":{}}");
}

static void ask_everything(struct qemu *qemu)
{
	struct stub stub = { .path = "/nowhere" };
	struct ram_layout layout = { 0 };

	layout_query(&layout, &qemu->monitor);
	check_layout(&layout);
	vcpus_learn(&qemu->vcpus);
	lifecycle_refresh(&qemu->lifecycle, &qemu->monitor);
	lifecycle_learn_migration(&qemu->lifecycle, &qemu->monitor);
	stub_listen(&stub, &qemu->monitor);
	stub_start(&stub, &qemu->monitor);
	stub_finish(&stub, &qemu->monitor);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_FREE char *text = strndup((const char *)data, size);
	struct ram_layout layout = { 0 };
	struct qemu qemu;
	int peer;

	layout_parse(&layout, text, NULL);
	check_layout(&layout);

	qemu_init(&qemu, NULL);
	qemu.machine.arch = &arch_riscv64;
	qemu.monitor.fd = script_open(data, size, '~', &peer);
	monitor_command(&qemu.monitor, "qmp_capabilities", NULL);

	replies = text;
	qemu.monitor.relay = &(struct monitor_relay){ .execute = next_reply };
	ask_everything(&qemu);
	qemu.monitor.relay = NULL;
	qemu_release(&qemu);
	close(peer);
	return 0;
}
