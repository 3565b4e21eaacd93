#include "vmm/machine/qemu/ram.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "vmm/base/error.h"
#include "vmm/base/file.h"
#include "vmm/base/hash.h"
#include "vmm/machine/qemu/proc.h"

#define STABLE_TRIES 8
#define ANSWERS_SHIFT 7

static void free_table(struct ram_table *table)
{
	free(table->pieces);
	free(table->ranges);
	free((void *)table->mapped);
	free(table);
}

static int fill_table(struct ram_table *table, struct guest_ram *ram,
		      const struct ram_layout *layout)
{
	table->pieces = allocate(layout->count, sizeof(*table->pieces));
	table->ranges = allocate(layout->count, sizeof(*table->ranges));
	table->mapped = (char **)allocate(layout->count, sizeof(*table->mapped));
	if (!table->pieces || !table->ranges || !table->mapped)
		return -1;
	for (; table->count < layout->count; table->count++) {
		const struct ram_piece *piece = &layout->items[table->count];
		char **mapped = &table->mapped[table->count];

		table->pieces[table->count] = *piece;
		table->ranges[table->count] = (struct machine_ram){ piece->start, piece->size };
		if (backings_map(&ram->backings, piece->host, piece->size, mapped))
			return -1;
		if (!*mapped && ram->process < 0) {
			errno = EACCES;
			return proc_explain(ram->backings.pid, "reach the guest's memory in");
		}
	}
	return 0;
}

static bool are_equal(const struct ram_table *first, const struct ram_table *second)
{
	size_t count = first->count;

	return second && second->count == count &&
	       !memcmp(first->pieces, second->pieces, count * sizeof(*first->pieces)) &&
	       !memcmp((void *)first->mapped, (void *)second->mapped, count * sizeof(char *));
}

int ram_set_layout(struct guest_ram *ram, const struct ram_layout *layout)
{
	struct ram_table *table = allocate(1, sizeof(*table));

	if (!table)
		return -1;
	if (fill_table(table, ram, layout)) {
		free_table(table);
		return -1;
	}
	table->previous = ram->table;
	if (are_equal(table, table->previous))
		free_table(table);
	else
		ram->table = table;
	backings_release_unused(&ram->backings);
	return 0;
}

int ram_open(struct guest_ram *ram, const struct ram_layout *layout, pid_t pid, bool writable)
{
	/* Opened even if all is shared now: the keeper may lack the right to do that later. */
	*ram = (struct guest_ram){ .backings = { .pid = pid, .writable = writable },
				   .process = proc_open(pid, writable ? O_RDWR : O_RDONLY, "mem"),
				   .writable = writable };
	return ram_set_layout(ram, layout);
}

void ram_close(struct guest_ram *ram)
{
	for (struct ram_table *table = ram->table, *previous; table; table = previous) {
		previous = table->previous;
		free_table(table);
	}
	backings_close(&ram->backings);
	file_close(&ram->process);
	*ram = (struct guest_ram){ .process = -1 };
}

bool ram_is_all_mapped(const struct guest_ram *ram)
{
	const struct ram_table *table = ram->table;

	for (size_t i = 0; i < table->count; i++) {
		if (!table->mapped[i])
			return false;
	}
	return true;
}

/* Where an address lies, and how many bytes follow it there: none if it is not RAM. */
struct place {
	char *mapped;
	uint64_t host;
	uint64_t size;
};

static struct place locate(const struct ram_table *table, gpa_t address)
{
	for (size_t i = 0; i < table->count; i++) {
		const struct ram_piece *piece = &table->pieces[i];
		uint64_t offset = address.value - piece->start.value;

		if (offset < piece->size)
			return (struct place){
				.mapped = table->mapped[i] ? table->mapped[i] + offset : NULL,
				.host = piece->host + offset,
				.size = piece->size - offset,
			};
	}
	return (struct place){ 0 };
}

uint64_t ram_host_address(const struct guest_ram *ram, gpa_t address)
{
	return locate(ram->table, address).host;
}

void *ram_map(const struct guest_ram *ram, gpa_t address, size_t size)
{
	struct place place = locate(ram->table, address);

	return size <= place.size ? place.mapped : NULL;
}

static bool covers(const struct ram_table *table, gpa_t address, size_t size)
{
	for (uint64_t done = 0, step; done < size; done += step) {
		step = locate(table, gpa_add(address, done)).size;
		if (!step)
			return false;
	}
	return true;
}

static const struct ram_table *table_with(const struct guest_ram *ram, gpa_t address, size_t size)
{
	const struct ram_table *table = ram->table;

	if (covers(table, address, size))
		return table;
	if (ram->on_miss)
		ram->on_miss(ram->context);
	table = ram->table;
	if (covers(table, address, size))
		return table;
	error_set("%zu bytes at guest-physical 0x%" PRIx64 " are not in RAM", size, address.value);
	return NULL;
}

static _Thread_local struct read_ahead *reading_ahead;

void ram_begin_hit(const struct guest_ram *ram, struct read_ahead *ahead)
{
	ahead->pid = ram->backings.pid;
	reading_ahead = ahead;
}

void ram_end_hit(void)
{
	read_ahead_end_hit(reading_ahead);
	reading_ahead = NULL;
}

static ssize_t move_piece(const struct guest_ram *ram, struct place place, char *bytes,
			  bool writing)
{
	if (reading_ahead && (writing || place.mapped))
		read_ahead_drop(reading_ahead);
	else if (reading_ahead &&
		 read_ahead_get(reading_ahead, place.host, bytes, place.size, now_ns()))
		return (ssize_t)place.size;
	if (!place.mapped)
		return writing ? pwrite(ram->process, bytes, place.size, (off_t)place.host) :
				 pread(ram->process, bytes, place.size, (off_t)place.host);
	memcpy(writing ? place.mapped : bytes, writing ? bytes : place.mapped, place.size);
	return (ssize_t)place.size;
}

static int move(const struct guest_ram *ram, gpa_t address, char *bytes, size_t size, bool writing)
{
	const struct ram_table *table = table_with(ram, address, size);

	if (!table)
		return -1;
	for (size_t done = 0; done < size;) {
		struct place place = locate(table, gpa_add(address, done));

		place.size = MIN(place.size, size - done);

		ssize_t moved = move_piece(ram, place, bytes + done, writing);

		if (!moved)
			return error_of(ERROR_GUEST_GONE, "the guest's QEMU has ended");
		if (moved < 0)
			return error_errno("cannot reach guest-physical 0x%" PRIx64 " in QEMU",
					   address.value + done);
		done += moved;
	}
	return 0;
}

/*
 * The kernel does not promise to copy a word in one piece, so ask until two answers agree. The
 * first may be an old one: page tables and most pointers are read far more often than they change.
 */
static int read_word(const struct guest_ram *ram, gpa_t address, char *to, size_t size)
{
	static _Thread_local struct answer {
		uint64_t address;
		size_t size;
		char bytes[sizeof(uint64_t)];
	} answers[1 << ANSWERS_SHIFT];
	struct answer *last = &answers[hash_to_bits(address.value, ANSWERS_SHIFT)];

	for (int i = 0; i <= STABLE_TRIES; i++) {
		if (move(ram, address, to, size, false))
			return -1;
		if (last->address == address.value && last->size == size &&
		    !memcmp(to, last->bytes, size))
			break;
		*last = (struct answer){ .address = address.value, .size = size };
		memcpy(last->bytes, to, size);
	}
	return 0;
}

int ram_read(const struct guest_ram *ram, gpa_t address, void *to, size_t size)
{
	bool is_word = (size == 4 || size == 8) && address.value % size == 0;
	int result =
		is_word ? read_word(ram, address, to, size) : move(ram, address, to, size, false);

	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	return result;
}

int ram_glance(const struct guest_ram *ram, gpa_t address, void *to, size_t size)
{
	return move(ram, address, to, size, false);
}

int ram_write(const struct guest_ram *ram, gpa_t address, const void *from, size_t size)
{
	if (!ram->writable)
		return error_of(ERROR_DENIED, "this guest was opened only for reading");
	__atomic_thread_fence(__ATOMIC_RELEASE);
	return move(ram, address, (char *)from, size, true);
}

void ram_erase(const struct guest_ram *ram, gpa_t from)
{
	const struct ram_table *table = ram->table;

	for (size_t i = 0; i < table->count; i++) {
		struct place place =
			locate(table, GPA(MAX(from.value, table->pieces[i].start.value)));

		if (place.mapped)
			madvise(place.mapped, place.size, MADV_REMOVE);
	}
}
