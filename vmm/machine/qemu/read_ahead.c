#include "vmm/machine/qemu/read_ahead.h"

#include <string.h>

#include "vmm/base/hash.h"

static struct read_guess *guess_after(struct read_ahead *ahead, struct read_trail trail)
{
	uint64_t key = trail.earlier * HASH_MULTIPLIER + trail.last;

	return &ahead->guesses[hash_to_bits(key, READ_AHEAD_GUESSES_SHIFT)];
}

static struct read_trail extend(struct read_trail trail, struct iovec piece)
{
	return (struct read_trail){ trail.last, (uintptr_t)piece.iov_base };
}

static bool are_same(struct iovec first, struct iovec second)
{
	return first.iov_base == second.iov_base && first.iov_len == second.iov_len;
}

static void learn(struct read_ahead *ahead, struct iovec piece)
{
	struct read_guess *guess = guess_after(ahead, ahead->trail);

	*guess = (struct read_guess){ piece, are_same(guess->piece, piece) };
	ahead->trail = extend(ahead->trail, piece);
}

/* Reads this piece and those that have followed it twice running. One alone is cheaper by pread().
 */
static void read_from(struct read_ahead *ahead, struct iovec piece)
{
	struct read_trail trail = ahead->trail;
	struct iovec room = { ahead->bytes, 0 };
	size_t count = 0;

	while (count < READ_AHEAD_PIECES && piece.iov_len &&
	       piece.iov_len <= READ_AHEAD_BYTES - room.iov_len) {
		const struct read_guess *guess = guess_after(ahead, trail);

		ahead->pieces[count++] = piece;
		room.iov_len += piece.iov_len;
		piece = guess->is_repeated ? guess->piece : (struct iovec){ 0 };
		trail = extend(trail, piece);
	}
	ahead->count = ahead->next = ahead->offset = 0;
	if (count > 1 && process_vm_readv(ahead->pid, &room, 1, ahead->pieces, count, 0) ==
				 (ssize_t)room.iov_len)
		ahead->count = count;
}

bool read_ahead_get(struct read_ahead *ahead, uint64_t address, void *to, size_t size, uint64_t now)
{
	const struct iovec piece = { (void *)address, size };

	learn(ahead, piece);
	if (ahead->next >= ahead->count || !are_same(ahead->pieces[ahead->next], piece) ||
	    now - ahead->read_at > READ_AHEAD_NS) {
		ahead->read_at = now;
		read_from(ahead, piece);
	}
	if (!ahead->count)
		return false;
	memcpy(to, ahead->bytes + ahead->offset, size);
	ahead->offset += size;
	ahead->next++;
	return true;
}

void read_ahead_end_hit(struct read_ahead *ahead)
{
	learn(ahead, (struct iovec){ 0 });
	ahead->trail = (struct read_trail){ 0 };
	read_ahead_drop(ahead);
}
