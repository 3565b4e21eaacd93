#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>
#include <linux/virtio_blk.h>
#include <linux/virtio_net.h>

#include "tests/support/virtio_driver.h"
#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/machine/kvm/devices.h"

#define NEXT VRING_DESC_F_NEXT
#define WRITE VRING_DESC_F_WRITE
#define SECTOR 512UL
#define STATUS_AT 16
#define PAYLOAD_AT 32
#define RAM_END (DRIVER_RAM_BASE + DRIVER_RAM_SIZE)
#define NET_HEADER sizeof(struct virtio_net_hdr_v1)

/* Returns the status byte, or 0xff if the device left it alone. */
static uint8_t request(struct driver *driver, uint32_t type, uint64_t sector, uint32_t size)
{
	const struct vring_desc chain[] = {
		{ DRIVER_DATA, sizeof(struct virtio_blk_outhdr), NEXT, 1 },
		{ DRIVER_DATA + PAYLOAD_AT, size, NEXT | (type == VIRTIO_BLK_T_OUT ? 0 : WRITE),
		  2 },
		{ DRIVER_DATA + STATUS_AT, 1, WRITE, 0 },
	};
	const struct virtio_blk_outhdr header = { type, 0, sector };

	memcpy(driver->ram->data, &header, sizeof(header));
	driver->ram->data[STATUS_AT] = 0xff;
	driver_offer(driver, 0, chain, ARRAY_SIZE(chain));
	return driver->ram->data[STATUS_AT];
}

static bool is_stopped(struct driver *driver)
{
	return driver_read(driver, VIRTIO_MMIO_STATUS) & VIRTIO_CONFIG_S_NEEDS_RESET;
}

static void disk_keeps_what_is_written(void **state)
{
	struct driver *driver = driver_create(driver_open_disk(4 * SECTOR - 100));
	uint8_t *payload = driver->ram->data + PAYLOAD_AT;
	char stored[6];

	assert_int_equal(driver_read(driver, VIRTIO_MMIO_CONFIG), 4);
	memset(payload, 1, SECTOR);
	assert_int_equal(request(driver, VIRTIO_BLK_T_IN, 3, SECTOR), VIRTIO_BLK_S_OK);
	assert_int_equal(payload[SECTOR - 1], 0);
	assert_int_equal(driver->ram->queues[0].used[0].len, SECTOR + 1);
	assert_true(driver->device->irq.level);
	driver_write(driver, VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INT_VRING);
	assert_false(driver->device->irq.level);

	memcpy(payload, "hello", sizeof(stored));
	assert_int_equal(request(driver, VIRTIO_BLK_T_OUT, 2, SECTOR), VIRTIO_BLK_S_OK);
	assert_int_equal(request(driver, VIRTIO_BLK_T_FLUSH, 0, 0), VIRTIO_BLK_S_OK);
	assert_int_equal(pread(driver->device->fd, stored, sizeof(stored), 2 * SECTOR), 6);
	assert_string_equal(stored, "hello");
	driver_destroy(driver);
}

static void disk_refuses_what_lies_beyond_it(void **state)
{
	struct driver *driver = driver_create(driver_open_disk(4 * SECTOR));

	assert_int_equal(request(driver, VIRTIO_BLK_T_OUT, 3, 2 * SECTOR), VIRTIO_BLK_S_IOERR);
	assert_int_equal(request(driver, VIRTIO_BLK_T_OUT, 1ULL << 55, SECTOR), VIRTIO_BLK_S_IOERR);
	assert_int_equal(request(driver, VIRTIO_BLK_T_IN, UINT64_MAX, SECTOR), VIRTIO_BLK_S_IOERR);
	assert_int_equal(request(driver, VIRTIO_BLK_T_IN, 0, 100), VIRTIO_BLK_S_IOERR);
	assert_int_equal(request(driver, 99, 0, SECTOR), VIRTIO_BLK_S_UNSUPP);
	assert_int_equal(lseek(driver->device->fd, 0, SEEK_END), 4 * SECTOR);
	assert_false(is_stopped(driver));
	driver_destroy(driver);
}

static struct machine_disk disk_at(int file, bool read_only)
{
	static char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	return (struct machine_disk){ path, read_only, DISK_RAW };
}

static void a_disk_has_one_writer_or_many_readers(void **state)
{
	AUTO_CLOSE file = file_in_memory("disk", (char[SECTOR]){ 0 }, SECTOR);
	struct machine_disk writable = disk_at(file, false), read_only = disk_at(file, true);
	struct virtio_device *writer = virtio_block_open(&writable, 0);

	assert_null(virtio_block_open(&writable, 1));
	assert_int_equal(error_kind(), ERROR_BUSY);
	assert_null(virtio_block_open(&read_only, 1));
	virtio_destroy(writer);

	struct driver *first = driver_create(virtio_block_open(&read_only, 0));
	struct driver *second = driver_create(virtio_block_open(&read_only, 1));

	assert_null(virtio_block_open(&writable, 2));
	assert_int_equal(request(first, VIRTIO_BLK_T_OUT, 0, SECTOR), VIRTIO_BLK_S_IOERR);
	assert_int_equal(request(second, VIRTIO_BLK_T_IN, 0, SECTOR), VIRTIO_BLK_S_OK);
	driver_destroy(first);
	driver_destroy(second);
}

static void qcow2_and_user_networking_are_left_to_qemu(void **state)
{
	struct machine_disk disk = { "root.img", false, DISK_QCOW2 };

	assert_int_equal(devices_check(&(struct machine_config){ .disks = &disk, .disk_count = 1 }),
			 -1);
	assert_non_null(strstr(error_text(), "qcow2"));
	assert_int_equal(devices_check(&(struct machine_config){ .net = "user" }), -1);
	assert_int_equal(devices_check(&(struct machine_config){ .net = "tap=t0" }), 0);
}

static const struct fault {
	const char *message;
	struct vring_desc chain[2];
	uint16_t head;
	uint16_t skipped; /* added to the index of offered chains */
} faults[] = {
	{ "loops", .chain = { { DRIVER_DATA, 16, NEXT, 0 } } },
	{ "loops", .chain = { { DRIVER_DATA, 0, NEXT, 1 }, { DRIVER_DATA, 0, NEXT, 0 } } },
	{ "out of range", .chain = { { DRIVER_DATA, 16, NEXT, DRIVER_QUEUE_SIZE } } },
	{ "out of range", .head = UINT16_MAX },
	{ "outside RAM", .chain = { { DRIVER_RAM_BASE - 1, 16, 0, 0 } } },
	{ "outside RAM", .chain = { { RAM_END - 15, 16, WRITE, 0 } } },
	{ "outside RAM", .chain = { { UINT64_MAX - 7, 16, 0, 0 } } },
	{ "oversized", .chain = { { DRIVER_DATA, VIRTQUEUE_MAX_SEGMENT + 1, WRITE, 0 } } },
	{ "oversized", .chain = { { DRIVER_DATA, UINT32_MAX, 0, 0 } } },
	{ "indirect", .chain = { { DRIVER_DATA, 16, VRING_DESC_F_INDIRECT, 0 } } },
	{ "follows a writable",
	  .chain = { { DRIVER_DATA, 1, NEXT | WRITE, 1 }, { DRIVER_DATA, 16, 0, 0 } } },
	{ "are offered", .skipped = DRIVER_QUEUE_SIZE },
	{ "lacks its header", .chain = { { DRIVER_DATA, 1, WRITE, 0 } } },
};

/* Returns what was logged. */
static const char *provoke(struct driver *driver, const struct fault *fault)
{
	static char logged[512];
	AUTO_CLOSE log = memfd_create("log", 0);
	AUTO_CLOSE original = dup(STDERR_FILENO);

	if (log < 0 || original < 0)
		abort();
	driver->ram->queues[0].available[0] = fault->head;
	driver->ram->queues[0].offered += fault->skipped;
	dup2(log, STDERR_FILENO);
	driver_offer(driver, 0, fault->chain, ARRAY_SIZE(fault->chain));
	dup2(original, STDERR_FILENO);
	memset(logged, 0, sizeof(logged));
	assert_true(pread(log, logged, sizeof(logged) - 1, 0) >= 0);
	return logged;
}

static void a_bad_chain_stops_the_device_until_its_reset(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
		struct driver *driver = driver_create(driver_open_disk(SECTOR));
		const char *logged = provoke(driver, &faults[i]);

		if (!strstr(logged, "virtio device vda stopped") ||
		    !strstr(logged, faults[i].message))
			fail_msg("fault %zu logged '%s'", i, logged);
		assert_true(is_stopped(driver));
		assert_int_equal(driver_read(driver, VIRTIO_MMIO_INTERRUPT_STATUS),
				 VIRTIO_MMIO_INT_CONFIG);
		assert_int_equal(request(driver, VIRTIO_BLK_T_IN, 0, SECTOR), 0xff);
		driver_start(driver);
		assert_int_equal(request(driver, VIRTIO_BLK_T_IN, 0, SECTOR), VIRTIO_BLK_S_OK);
		driver_destroy(driver);
	}
}

static void a_guest_cannot_fill_the_log(void **state)
{
	struct driver *driver = driver_create(driver_open_disk(SECTOR));
	int lines = 0;

	for (int i = 0; i < 100; i++) {
		lines += *provoke(driver, &faults[0]) != 0;
		driver_start(driver);
	}
	assert_in_range(lines, 1, 11);
	driver_destroy(driver);
}

static void a_bad_queue_stops_the_device(void **state)
{
	static const uint32_t settings[][2] = {
		{ VIRTIO_MMIO_QUEUE_NUM, 0 },
		{ VIRTIO_MMIO_QUEUE_NUM, 6 },
		{ VIRTIO_MMIO_QUEUE_NUM, 2 * VIRTQUEUE_MAX_SIZE },
		{ VIRTIO_MMIO_QUEUE_DESC_LOW, RAM_END - 16 },
		{ VIRTIO_MMIO_QUEUE_AVAIL_HIGH, 1 },
		{ VIRTIO_MMIO_QUEUE_USED_LOW, DRIVER_DATA + 1 },
	};
	struct driver *driver = driver_create(virtio_rng_open());

	for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
		driver_start(driver);
		driver_write(driver, VIRTIO_MMIO_QUEUE_SEL, 0);
		driver_write(driver, VIRTIO_MMIO_QUEUE_READY, 0);
		driver_write(driver, settings[i][0], settings[i][1]);
		assert_false(is_stopped(driver));
		driver_write(driver, VIRTIO_MMIO_QUEUE_READY, 1);
		assert_true(is_stopped(driver));
	}
	driver_destroy(driver);
}

static void frames_cross_whole_or_not_at_all(void **state)
{
	AUTO_CLOSE wire = -1;
	struct driver *driver = driver_create(driver_open_card(&wire));
	struct driver_queue *received = &driver->ram->queues[0];
	char frame[NET_HEADER + 61] = { [NET_HEADER] = 'x' };

	driver_offer(driver, 0, &(struct vring_desc){ DRIVER_DATA, sizeof(frame) - 1, WRITE, 0 },
		     1);
	assert_int_equal(write(wire, frame, sizeof(frame)), sizeof(frame));
	assert_true(virtio_serve(driver->device));
	assert_int_equal(received->completed, 0);
	assert_int_equal(write(wire, frame, sizeof(frame) - 1), sizeof(frame) - 1);
	assert_false(virtio_serve(driver->device));
	assert_int_equal(received->used[0].len, sizeof(frame) - 1);
	assert_int_equal(driver->ram->data[NET_HEADER], 'x');

	driver_offer(driver, 1, &(struct vring_desc){ DRIVER_DATA, 40, 0, 0 }, 1);
	assert_int_equal(read(wire, frame, sizeof(frame)), 40);
	driver_offer(driver, 1, &(struct vring_desc){ DRIVER_DATA, 100000, 0, 0 }, 1);
	assert_true(is_stopped(driver));
	assert_int_equal(read(wire, frame, sizeof(frame)), -1);
	driver_destroy(driver);
}

static struct driver *disk_by_pci(void)
{
	struct driver *driver = driver_create(driver_open_disk(4 * SECTOR));

	driver_reboot(driver);
	driver_start_by_pci(driver);
	return driver;
}

static void by_pci_a_read_of_the_causes_lowers_the_line(void **state)
{
	struct driver *driver = disk_by_pci();

	assert_int_equal(driver_bar_read(driver, VIRTIO_PCI_CONFIG_AT, 4), 4);
	assert_int_equal(request(driver, VIRTIO_BLK_T_IN, 0, SECTOR), VIRTIO_BLK_S_OK);
	assert_true(driver->device->irq.level);
	assert_int_equal(driver_bar_read(driver, VIRTIO_PCI_CAUSES_AT, 1), 1);
	assert_false(driver->device->irq.level);
	provoke(driver, &faults[0]);
	assert_int_equal(driver_bar_read(driver, VIRTIO_PCI_CAUSES_AT, 1), VIRTIO_PCI_ISR_CONFIG);
	driver_destroy(driver);
}

static void a_bar_is_sized_and_answers_only_where_it_may(void **state)
{
	struct driver *driver = disk_by_pci();

	driver_config_write(driver, PCI_BASE_ADDRESS_0, 4, UINT32_MAX);
	assert_int_equal(driver_config_read(driver, PCI_BASE_ADDRESS_0, 4), 0xfffff000);
	assert_int_equal(driver->bar, 0);
	driver_config_write(driver, PCI_BASE_ADDRESS_0, 4, DRIVER_BAR + PCI_BAR_SIZE);
	assert_int_equal(driver_bar_read(driver, VIRTIO_PCI_COMMON_NUMQ, 2), UINT64_MAX);
	assert_int_equal(driver_bar_read(driver, PCI_BAR_SIZE + VIRTIO_PCI_COMMON_NUMQ, 2), 1);
	driver_config_write(driver, PCI_COMMAND, 2, PCI_COMMAND_MASTER);
	assert_int_equal(driver->bar, 0);
	driver_config_write(driver, PCI_VENDOR_ID, 4, 0);
	assert_int_equal(driver_config_read(driver, PCI_VENDOR_ID, 4), 0x10421af4);
	assert_int_equal(driver_config_read(driver, PCI_CFG_SPACE_SIZE - 1, 4), UINT64_MAX);
	assert_int_equal(driver_config_read(driver, DRIVER_SLOT, 4), UINT64_MAX);
	driver_destroy(driver);
}

static void without_bus_mastering_no_memory_is_written(void **state)
{
	struct driver *driver = disk_by_pci();

	driver_config_write(driver, PCI_COMMAND, 2, PCI_COMMAND_MEMORY);
	assert_int_equal(request(driver, VIRTIO_BLK_T_IN, 0, SECTOR), 0xff);
	driver_destroy(driver);
}

static void the_first_driver_keeps_the_device(void **state)
{
	struct driver *driver = driver_create(driver_open_disk(SECTOR));
	uint64_t capability = driver_config_read(driver, PCI_CAPABILITY_LIST, 1);
	uint64_t type_at = capability + offsetof(struct virtio_pci_cap, cfg_type);

	assert_int_equal(driver_config_read(driver, type_at, 1), 0);
	driver_config_write(driver, PCI_BASE_ADDRESS_0, 4, DRIVER_BAR);
	driver_config_write(driver, PCI_COMMAND, 2, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER);
	driver_bar_write(driver, VIRTIO_PCI_COMMON_STATUS, 1, 0);
	driver_config_write(driver, PCI_COMMAND, 2, 0);
	assert_int_equal(request(driver, VIRTIO_BLK_T_IN, 0, SECTOR), VIRTIO_BLK_S_OK);

	/* Listing the bus takes nothing. */
	driver_reboot(driver);
	for (uint64_t at = 0; at < PCI_CFG_SPACE_SIZE; at += 4)
		driver_config_read(driver, at, 4);
	assert_int_equal(driver_read(driver, VIRTIO_MMIO_DEVICE_ID), VIRTIO_ID_BLOCK);

	driver_reboot(driver);
	assert_int_equal(driver_config_read(driver, type_at, 1), VIRTIO_PCI_CAP_COMMON_CFG);
	assert_int_equal(driver_read(driver, VIRTIO_MMIO_DEVICE_ID), 0);
	driver_start_by_pci(driver);
	driver_write(driver, VIRTIO_MMIO_STATUS, 0);
	assert_int_equal(request(driver, VIRTIO_BLK_T_IN, 0, SECTOR), VIRTIO_BLK_S_OK);
	driver_destroy(driver);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(disk_keeps_what_is_written),
		cmocka_unit_test(disk_refuses_what_lies_beyond_it),
		cmocka_unit_test(a_disk_has_one_writer_or_many_readers),
		cmocka_unit_test(qcow2_and_user_networking_are_left_to_qemu),
		cmocka_unit_test(a_bad_chain_stops_the_device_until_its_reset),
		cmocka_unit_test(a_guest_cannot_fill_the_log),
		cmocka_unit_test(a_bad_queue_stops_the_device),
		cmocka_unit_test(frames_cross_whole_or_not_at_all),
		cmocka_unit_test(by_pci_a_read_of_the_causes_lowers_the_line),
		cmocka_unit_test(a_bar_is_sized_and_answers_only_where_it_may),
		cmocka_unit_test(without_bus_mastering_no_memory_is_written),
		cmocka_unit_test(the_first_driver_keeps_the_device),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
