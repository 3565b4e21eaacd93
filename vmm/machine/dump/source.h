/* A dump's file, in the form that libkdumpfile takes: one that can be read at any offset. */
#pragma once

#include "vmm/base/util.h"

enum dump_format {
	DUMP_ELF,
	DUMP_KDUMP, /* makedumpfile's compressed format, which QEMU writes too */
};

struct dump_source {
	int fd; /* the caller closes it, also after a failure */
	uint64_t size;
	enum dump_format format;
	bool ended_early; /* it came as a stream whose end was missing */
};

/*
 * What comes through a pipe, gzip or the flattened format is copied to a nameless file first.
 * An error says what the file is, if it is no dump.
 */
int dump_source_open(struct dump_source *source, const char *path);

/* Fails, as for a truncated header, unless the file has these bytes. */
int dump_source_need(const struct dump_source *source, uint64_t offset, uint64_t size);
int dump_source_read(const struct dump_source *source, uint64_t offset, void *to, size_t size);
