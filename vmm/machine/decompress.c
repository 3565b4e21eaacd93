#include "vmm/machine/decompress.h"

#include <bzlib.h>
#include <endian.h>
#include <lz4.h>
#include <lz4frame.h>
#include <lzma.h>
#include <lzo/lzo1x.h>
#include <zstd.h>
#define ZLIB_CONST
#include <zlib.h>

#include "arch/boot.h"
#include "vmm/base/error.h"

#define STEP (1U << 20)
#define GZIP_WINDOW_BITS (16 + MAX_WBITS)
#define LZ4_LEGACY_BLOCK (8 << 20)

#define LZOP_VERSION_AT 9
#define LZOP_OLDEST_VERSION 0x940
#define LZOP_FLAGS_AT 17
#define LZOP_NAME_AT 33
#define LZOP_LARGEST_BLOCK (64U << 20)
/* Each of these flags puts a checksum before every block: Adler-32, or CRC-32. */
#define LZOP_SUMS_OF_PLAIN 0x101
#define LZOP_SUMS_OF_PACKED 0x202
#define LZOP_ADLER_OF_PLAIN 0x1
#define LZOP_EXTRAS 0x840 /* a filter, or a longer header */

enum progress {
	MORE,
	FINISHED,
	CUT_SHORT,
	CORRUPT,
	TOO_LARGE,
};

struct job {
	const uint8_t *from;
	size_t size;
	struct buffer *to;
	size_t limit;
};

static void *next_room(const struct job *job)
{
	return job->to->size < job->limit ? buffer_room(job->to, STEP) : NULL;
}

/* A decoder that leaves room unused, and has not finished, has run out of input. */
static enum progress account(const struct job *job, size_t unused, bool finished, bool failed)
{
	job->to->size += STEP - unused;
	if (finished)
		return FINISHED;
	if (failed)
		return CORRUPT;
	return unused ? CUT_SHORT : MORE;
}

static enum progress run_gzip(const struct job *job)
{
	z_stream stream = { .next_in = job->from, .avail_in = job->size };
	enum progress progress = MORE;

	if (inflateInit2(&stream, GZIP_WINDOW_BITS) != Z_OK)
		return TOO_LARGE;
	while (progress == MORE && (stream.next_out = next_room(job))) {
		stream.avail_out = STEP;

		int code = inflate(&stream, Z_NO_FLUSH);

		progress = account(job, stream.avail_out, code == Z_STREAM_END,
				   code != Z_OK && code != Z_BUF_ERROR);
	}
	inflateEnd(&stream);
	return progress == MORE ? TOO_LARGE : progress;
}

static enum progress run_zstd(const struct job *job)
{
	ZSTD_DStream *stream = ZSTD_createDStream();
	ZSTD_inBuffer in = { job->from, job->size, 0 };
	ZSTD_outBuffer out = { .size = STEP };
	enum progress progress = MORE;

	while (stream && progress == MORE && (out.dst = next_room(job))) {
		out.pos = 0;

		size_t code = ZSTD_decompressStream(stream, &out, &in);

		progress = account(job, STEP - out.pos, !code, ZSTD_isError(code));
	}
	ZSTD_freeDStream(stream);
	return progress == MORE ? TOO_LARGE : progress;
}

static enum progress run_lzma(const struct job *job)
{
	lzma_stream stream = { .next_in = job->from, .avail_in = job->size };
	enum progress progress = MORE;

	if (lzma_auto_decoder(&stream, job->limit, 0) != LZMA_OK)
		return TOO_LARGE;
	while (progress == MORE && (stream.next_out = next_room(job))) {
		stream.avail_out = STEP;

		lzma_ret code = lzma_code(&stream, LZMA_RUN);

		progress = account(job, stream.avail_out, code == LZMA_STREAM_END,
				   code != LZMA_OK && code != LZMA_BUF_ERROR);
	}
	lzma_end(&stream);
	return progress == MORE ? TOO_LARGE : progress;
}

static enum progress run_bzip2(const struct job *job)
{
	bz_stream stream = { .next_in = (char *)job->from, .avail_in = job->size };
	enum progress progress = MORE;

	if (BZ2_bzDecompressInit(&stream, 0, 0) != BZ_OK)
		return TOO_LARGE;
	while (progress == MORE && (stream.next_out = next_room(job))) {
		stream.avail_out = STEP;

		int code = BZ2_bzDecompress(&stream);

		progress = account(job, stream.avail_out, code == BZ_STREAM_END, code != BZ_OK);
	}
	BZ2_bzDecompressEnd(&stream);
	return progress == MORE ? TOO_LARGE : progress;
}

static enum progress run_lz4(const struct job *job)
{
	enum progress progress = MORE;
	LZ4F_dctx *stream;
	void *room;

	if (LZ4F_isError(LZ4F_createDecompressionContext(&stream, LZ4F_VERSION)))
		return TOO_LARGE;
	for (size_t at = 0; progress == MORE && (room = next_room(job));) {
		size_t made = STEP, taken = job->size - at;
		size_t code = LZ4F_decompress(stream, room, &made, job->from + at, &taken, NULL);

		at += taken;
		progress = account(job, STEP - made, !code, LZ4F_isError(code));
	}
	LZ4F_freeDecompressionContext(stream);
	return progress == MORE ? TOO_LARGE : progress;
}

/* The kernel's own choice. It has no end mark but a short block, or the total that Kbuild appends.
 */
static enum progress run_legacy_lz4(const struct job *job)
{
	size_t start = job->to->size;

	for (size_t at = sizeof(uint32_t); job->to->size < job->limit;) {
		uint64_t packed = boot_field(job->from, job->size, at, sizeof(uint32_t));
		char *room = buffer_room(job->to, LZ4_LEGACY_BLOCK);

		if (job->to->size > start && (at == job->size || packed == job->to->size - start))
			return FINISHED;
		at += sizeof(uint32_t);
		if (at + packed > job->size)
			return CUT_SHORT;
		if (!room)
			break;

		int made = LZ4_decompress_safe((const char *)job->from + at, room, (int)packed,
					       LZ4_LEGACY_BLOCK);

		if (made < 0)
			return CORRUPT;
		at += packed;
		job->to->size += made;
		if (made < LZ4_LEGACY_BLOCK)
			return FINISHED;
	}
	return TOO_LARGE;
}

static uint32_t big_endian_at(const struct job *job, size_t at)
{
	return be32toh(boot_field(job->from, job->size, at, sizeof(uint32_t)));
}

/* Its size, its packed size, checksums and the bytes, which are plain if that is no longer. */
static enum progress run_lzop_block(const struct job *job, uint32_t flags, size_t *at)
{
	uint32_t size = big_endian_at(job, *at), packed = big_endian_at(job, *at + 4);
	uint32_t sums = flags & (LZOP_SUMS_OF_PLAIN | (packed < size ? LZOP_SUMS_OF_PACKED : 0));
	size_t start = *at + sizeof(uint32_t) * (2 + __builtin_popcount(sums));
	lzo_uint made = size;

	if (!size && *at + sizeof(size) <= job->size)
		return FINISHED;
	if (start + packed > job->size)
		return CUT_SHORT;
	if (size > LZOP_LARGEST_BLOCK || packed > size)
		return CORRUPT;

	uint8_t *room = job->to->size < job->limit ? (uint8_t *)buffer_room(job->to, size) : NULL;

	if (!room)
		return TOO_LARGE;
	if (packed == size)
		memcpy(room, job->from + start, size);
	else if (lzo1x_decompress_safe(job->from + start, packed, room, &made, NULL) ||
		 made != size)
		return CORRUPT;
	if (flags & LZOP_ADLER_OF_PLAIN && adler32(1, room, size) != big_endian_at(job, *at + 8))
		return CORRUPT;
	job->to->size += size;
	*at = start + packed;
	return MORE;
}

static enum progress run_lzop(const struct job *job)
{
	uint32_t flags = big_endian_at(job, LZOP_FLAGS_AT);
	size_t name_size = boot_field(job->from, job->size, LZOP_NAME_AT, 1);
	size_t at = LZOP_NAME_AT + 1 + name_size + sizeof(uint32_t);
	enum progress progress = MORE;

	if (at > job->size)
		return CUT_SHORT;
	if (big_endian_at(job, LZOP_VERSION_AT) >> 16 < LZOP_OLDEST_VERSION || flags & LZOP_EXTRAS)
		return CORRUPT;
	while (progress == MORE)
		progress = run_lzop_block(job, flags, &at);
	return progress;
}

static const struct format {
	const char *name;
	char magic[5];
	uint8_t length;
	enum progress (*run)(const struct job *job);
} formats[] = {
	{ "gzip", "\x1f\x8b\x08", 3, run_gzip },
	{ "zstd", "\x28\xb5\x2f\xfd", 4, run_zstd },
	{ "xz", "\3757zX", 4, run_lzma },
	{ "lzma", "\x5d\0\0", 3, run_lzma },
	{ "bzip2", "BZh", 3, run_bzip2 },
	{ "lz4", "\x04\x22\x4d\x18", 4, run_lz4 },
	{ "lz4", "\x02\x21\x4c\x18", 4, run_legacy_lz4 },
	{ "lzo", "\x89LZO", 4, run_lzop },
};

static const struct format *find_format(const uint8_t *bytes, size_t size)
{
	for (size_t i = 0; i < ARRAY_SIZE(formats); i++) {
		size_t length = formats[i].length;

		if (size >= length && !memcmp(bytes, formats[i].magic, length))
			return &formats[i];
	}
	return NULL;
}

const char *decompress_format(const uint8_t *bytes, size_t size)
{
	const struct format *format = find_format(bytes, size);

	return format ? format->name : NULL;
}

int decompress(const uint8_t *bytes, size_t size, struct buffer *to, size_t limit)
{
	const struct format *format = find_format(bytes, size);

	if (!format)
		return error_of(ERROR_UNSUPPORTED,
				"it is compressed with an unknown method: unpack it first");
	switch (format->run(&(struct job){ bytes, size, to, limit })) {
	case FINISHED:
		return 0;
	case CUT_SHORT:
		return error_set("its %s data is truncated: copy or download it again",
				 format->name);
	case CORRUPT:
		return error_set("its %s data is corrupt: copy or download it again", format->name);
	default:
		return error_set("it does not unpack into %zu MiB: is it the right file?",
				 limit >> 20);
	}
}
