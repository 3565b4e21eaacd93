/* The compression formats that kernels are shipped in: all that Kbuild can make. */
#pragma once

#include "vmm/base/buffer.h"

/* The name of the format that the bytes start with; NULL if none. */
const char *decompress_format(const uint8_t *bytes, size_t size);

/* Appends the contents of the first stream. Whatever follows the stream is ignored. */
int decompress(const uint8_t *bytes, size_t size, struct buffer *to, size_t limit);
